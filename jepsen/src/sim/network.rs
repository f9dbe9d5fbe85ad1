//! turmoil's TCP, as the platform's network. It has latency of its own, and the fabric adds the
//! faults.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use paddock_platform::{Listener, Network, Stream};
use turmoil::net::{TcpListener, TcpStream};

/// How many messages a simulated socket buffers.
pub const TCP_CAPACITY: usize = 1 << 14;

pub struct SimulatedNetwork;

impl Network for SimulatedNetwork {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async { Ok(vec![address.parse().map_err(io::Error::other)?]) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move {
            let socket = TcpStream::connect(address).await?;
            Ok(into_stream(socket, address))
        })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        Box::pin(async move {
            // turmoil cannot bind a host's own address, so this binds the wildcard.
            let socket = TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await?;
            Ok(Arc::new(SimulatedListener { socket, address }) as _)
        })
    }
}

struct SimulatedListener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener for SimulatedListener {
    fn accept(&self) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async {
            let (socket, peer) = self.socket.accept().await?;
            Ok(into_stream(socket, peer))
        })
    }

    fn address(&self) -> SocketAddr {
        self.address
    }
}

fn into_stream(socket: TcpStream, peer: SocketAddr) -> Stream {
    let (reader, writer) = socket.into_split();
    Stream { reader: Box::new(reader), writer: Box::new(writer), peer, reserve_left_percent: 100 }
}
