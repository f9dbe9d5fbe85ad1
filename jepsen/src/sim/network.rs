//! turmoil's TCP, as the platform's network.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use paddock_platform::{Listener, Network, Stream};
use turmoil::net::{TcpListener, TcpStream};

pub struct SimulatedNetwork;

impl Network for SimulatedNetwork {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async { Ok(vec![address.parse().map_err(io::Error::other)?]) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move { Ok(split(TcpStream::connect(address).await?, address)) })
    }

    /// turmoil binds only the wildcard address.
    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        Box::pin(async move {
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
        Box::pin(async { self.socket.accept().await.map(|(socket, peer)| split(socket, peer)) })
    }

    fn address(&self) -> SocketAddr {
        self.address
    }
}

fn split(socket: TcpStream, peer: SocketAddr) -> Stream {
    let (reader, writer) = socket.into_split();
    Stream { reader: Box::new(reader), writer: Box::new(writer), peer, reserve_left_percent: 100 }
}
