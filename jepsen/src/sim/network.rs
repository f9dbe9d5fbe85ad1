//! A machine's place on the simulation's network in memory. That delivers at once, and the
//! [fabric](crate::fabric) adds the latency and the faults.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use paddock_platform::{Listener, MemoryNetwork, Network, Stream};

pub struct Interface {
    pub network: MemoryNetwork,
    pub ip: IpAddr,
}

impl Network for Interface {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async { Ok(vec![address.parse().map_err(io::Error::other)?]) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move { self.network.connect(self.ip, address) })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        Box::pin(async move { self.network.listen(SocketAddr::new(self.ip, address.port())) })
    }
}
