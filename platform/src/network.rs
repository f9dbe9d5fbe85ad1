//! TCP connections and name resolution.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::tcp::OwnedWriteHalf;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::memory::{PROCESS_NETWORK, is_memory_ip};
use crate::os::reserve_left_percent;
use crate::prompt_writer::PromptWriter;

/// The receiving half of a [`Stream`].
pub type Reader = Box<dyn AsyncRead + Send + Sync + Unpin>;
/// The sending half of a [`Stream`].
pub type Writer = Box<dyn AsyncWrite + Send + Sync + Unpin>;

/// An open connection.
pub struct Stream {
    /// Bytes from the other end.
    pub reader: Reader,
    /// Bytes to the other end.
    pub writer: Writer,
    /// The other end's address.
    pub peer: SocketAddr,
    /// The share of the process's reserve of file descriptors that was still free when this stream
    /// opened. A server turns callers away as the reserve runs out, because it cannot go on without
    /// descriptors for its files and its peers.
    pub reserve_left_percent: u64,
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("peer", &self.peer).finish_non_exhaustive()
    }
}

/// Writes some of `output`, and advances its position past what was written. Cancel safe.
pub async fn send_some(writer: &mut Writer, output: &mut io::Cursor<Vec<u8>>) -> io::Result<()> {
    // tokio's `write_buf` would make a vectored write, which takes the kernel longer.
    let written = writer.write(&output.get_ref()[output.position() as usize..]).await?;
    output.set_position(output.position() + written as u64);
    Ok(())
}

/// Sockets and name resolution.
pub trait Network: Send + Sync {
    /// Looks up the addresses of a `host:port`. Nothing is cached, so a host may move.
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>>;

    /// Connects to one address.
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>>;

    /// Listens on one address. Port 0 picks a free port, and 0.0.0.0 takes IPv6 too if there is
    /// any.
    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>>;
}

impl dyn Network {
    /// Resolves a `host:port` and connects to the first of its addresses that answers.
    pub async fn dial(&self, address: &str) -> io::Result<Stream> {
        self.first_that_works(address, |address| self.connect(address)).await
    }

    /// Resolves a `host:port` and listens on the first of its addresses that is this machine's.
    pub async fn bind(&self, address: &str) -> io::Result<Arc<dyn Listener>> {
        self.first_that_works(address, |address| self.listen(address)).await
    }

    async fn first_that_works<'a, T>(
        &'a self,
        address: &str,
        attempt: impl Fn(SocketAddr) -> BoxFuture<'a, io::Result<T>>,
    ) -> io::Result<T> {
        let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
        for address in self.resolve(address).await? {
            match attempt(address).await {
                Ok(done) => return Ok(done),
                // Another server already listens under this name. Binding the name's next address
                // would split its callers between the two servers.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// A listening socket.
pub trait Listener: Send + Sync {
    /// Waits for the next connection. Cancel safe.
    fn accept(&self) -> BoxFuture<'_, io::Result<Stream>>;

    /// The address on which this socket listens.
    fn address(&self) -> SocketAddr;
}

/// The operating system's network, and beside it this process's
/// [memory addresses](crate::new_memory_address).
#[derive(Debug)]
pub struct SystemNetwork;

/// Every client of a failed member reconnects at once, so the default of 128 is too short.
const ACCEPT_BACKLOG: u32 = 4096;

impl Network for SystemNetwork {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move { Ok(tokio::net::lookup_host(address).await?.collect()) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move {
            if is_memory_ip(address.ip()) {
                return PROCESS_NETWORK.connect(Ipv4Addr::LOCALHOST.into(), address);
            }
            into_stream(TcpStream::connect(address).await?, address, |half| Box::new(half))
        })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        Box::pin(async move {
            if is_memory_ip(address.ip()) {
                return PROCESS_NETWORK.listen(address);
            }
            let (socket, bind_to) = match TcpSocket::new_v6() {
                // "Every interface" includes IPv6, on a machine that has it.
                Ok(dual_stack) if address.ip().is_unspecified() => {
                    SockRef::from(&dual_stack).set_only_v6(false)?;
                    (dual_stack, (Ipv6Addr::UNSPECIFIED, address.port()).into())
                }
                ipv6 if address.is_ipv6() => (ipv6?, address),
                _ => (TcpSocket::new_v4()?, address),
            };
            socket.set_reuseaddr(true)?;
            socket.bind(bind_to)?;
            let socket = socket.listen(ACCEPT_BACKLOG)?;
            let address = (address.ip(), socket.local_addr()?.port()).into();
            Ok(Arc::new(SystemListener { address, socket }) as _)
        })
    }
}

struct SystemListener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener for SystemListener {
    fn accept(&self) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async {
            let (socket, peer) = self.socket.accept().await?;
            into_stream(socket, peer, |half| Box::new(PromptWriter::new(half)))
        })
    }

    fn address(&self) -> SocketAddr {
        self.address
    }
}

fn into_stream(
    socket: TcpStream,
    peer: SocketAddr,
    wrap: fn(OwnedWriteHalf) -> Writer,
) -> io::Result<Stream> {
    // Paddock batches its own writes, so Nagle's algorithm could only add delay.
    socket.set_nodelay(true)?;
    let reserve_left_percent = reserve_left_percent(&socket);
    let (reader, writer) = socket.into_split();
    Ok(Stream { reader: Box::new(reader), writer: wrap(writer), peer, reserve_left_percent })
}
