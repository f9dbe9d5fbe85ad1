//! A network in memory. It delivers at once, and the [fabric](crate::fabric) adds the latency and
//! the faults.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use paddock_platform::{Listener, Network, Stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::fabric::stream_pair;

/// A connection is refused while this many wait to be accepted.
const ACCEPT_BACKLOG: usize = 4096;

/// The listening sockets of all hosts. Clones are the same network.
#[derive(Clone, Default)]
pub struct MemoryNetwork(Arc<Mutex<Sockets>>);

#[derive(Default)]
struct Sockets {
    listeners: BTreeMap<SocketAddr, mpsc::Sender<Stream>>,
    last_dialling_port: u16,
}

impl MemoryNetwork {
    /// The network as the host with this address uses it.
    pub fn attach(&self, ip: IpAddr) -> Arc<dyn Network> {
        Arc::new(Interface { network: self.clone(), ip })
    }
}

struct Interface {
    network: MemoryNetwork,
    ip: IpAddr,
}

impl Network for Interface {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async { Ok(vec![address.parse().map_err(io::Error::other)?]) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move {
            let mut sockets = self.network.0.lock();
            sockets.last_dialling_port = sockets.last_dialling_port.wrapping_add(1);
            let own_address = SocketAddr::new(self.ip, sockets.last_dialling_port);
            let (dialled, accepted) = stream_pair(own_address, address);
            let listener = sockets.listeners.get(&address).ok_or(ErrorKind::ConnectionRefused)?;
            listener.try_send(accepted).map_err(|_| ErrorKind::ConnectionRefused)?;
            Ok(dialled)
        })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        Box::pin(async move {
            let address = SocketAddr::new(self.ip, address.port());
            let listeners = &mut self.network.0.lock().listeners;
            if listeners.get(&address).is_some_and(|listener| !listener.is_closed()) {
                return Err(ErrorKind::AddrInUse.into());
            }
            let (listener, backlog) = mpsc::channel(ACCEPT_BACKLOG);
            listeners.insert(address, listener);
            Ok(Arc::new(MemoryListener { backlog: backlog.into(), address }) as _)
        })
    }
}

struct MemoryListener {
    backlog: tokio::sync::Mutex<mpsc::Receiver<Stream>>,
    address: SocketAddr,
}

impl Listener for MemoryListener {
    fn accept(&self) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async {
            Ok(self.backlog.lock().await.recv().await.ok_or(ErrorKind::NotConnected)?)
        })
    }

    fn address(&self) -> SocketAddr {
        self.address
    }
}
