//! What a load generator is told.

use std::net::SocketAddr;
use std::time::Duration;

/// The size of a load. A row's name shows it as "connections × depth".
#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: usize,
    /// How many operations each connection keeps in flight.
    pub depth: usize,
    pub value_bytes: usize,
}

/// One measurement of one workload against one cluster.
pub struct Round<'a> {
    /// The members' client addresses.
    pub addresses: &'a [SocketAddr],
    /// A path that no other round has used. All this round's paths and keys begin with it.
    pub root: String,
    pub shape: Shape,
    pub time: Duration,
}

impl Round<'_> {
    /// An address for each connection, which spreads the connections evenly over the members.
    pub fn connection_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.iter().copied().cycle().take(self.shape.connections)
    }

    /// The path of a znode that only this connection uses.
    pub fn own_path(&self, connection: usize) -> String {
        format!("{}-{connection}", self.root)
    }

    pub fn value(&self) -> Vec<u8> {
        vec![b'x'; self.shape.value_bytes]
    }
}
