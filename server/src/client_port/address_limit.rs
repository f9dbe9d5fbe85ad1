//! The limit on how many connections one address may have open: ZooKeeper's `maxClientCnxns`.

use std::net::IpAddr;

use foldhash::HashMap;
use parking_lot::Mutex;

pub struct AddressLimit {
    max_connections: Option<usize>,
    /// How many connections each address has open. An address with none has no entry.
    open: Mutex<HashMap<IpAddr, usize>>,
}

/// One connection, which counts against its address until this is dropped.
pub struct Counted<'a> {
    limit: &'a AddressLimit,
    address: IpAddr,
}

impl AddressLimit {
    pub fn new(max_connections: Option<usize>) -> Self {
        Self { max_connections, open: Mutex::default() }
    }

    /// Counts a connection, unless its address has too many.
    pub fn count(&self, address: IpAddr) -> Option<Counted<'_>> {
        let mut open = self.open.lock();
        let count = open.get(&address).copied().unwrap_or(0);
        if self.max_connections.is_some_and(|max| count >= max) {
            return None;
        }
        open.insert(address, count + 1);
        Some(Counted { limit: self, address })
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let mut open = self.limit.open.lock();
        let count = open.get_mut(&self.address).expect("this connection was counted");
        *count -= 1;
        if *count == 0 {
            open.remove(&self.address);
        }
    }
}
