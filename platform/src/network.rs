//! TCP connections and name resolution.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use rustix::net::sockopt::set_ipv6_v6only;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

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
    /// How much is left, now that it is open, of the file descriptors that the process keeps in reserve.
    /// A member cannot go on without some for its files and its peers.
    pub reserve_left_percent: u64,
}

/// Writes some of `output`, and moves its position on. Cancel safe.
pub async fn send_some(writer: &mut Writer, output: &mut io::Cursor<Vec<u8>>) -> io::Result<()> {
    // tokio's `write_buf` would make a vectored write, which takes the kernel longer.
    let written = writer.write(&output.get_ref()[output.position() as usize..]).await?;
    output.set_position(output.position() + written as u64);
    Ok(())
}

/// The host in `host:port`, or in a bare host, without any brackets.
pub fn host_of(address: &str) -> &str {
    let host = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
    host.map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

/// Sockets and names.
pub trait Network: Send + Sync {
    /// The addresses of a `host:port`, looked up afresh.
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>>;

    /// Connects to one address.
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>>;

    /// Listens on one address. Port 0 picks a free port, and 0.0.0.0 takes IPv6 too if there is any.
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
                // Moving on would split one name between two servers.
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

    /// The address that it listens on.
    fn address(&self) -> SocketAddr;
}

/// The operating system's network.
#[derive(Debug)]
pub struct SystemNetwork;

/// Every client of a failed member reconnects at once, so the default of 128 is too short.
const ACCEPT_BACKLOG: u32 = 4096;

const RESERVED_DESCRIPTORS: u64 = 128;

impl Network for SystemNetwork {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move { Ok(tokio::net::lookup_host(address).await?.collect()) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move { split(TcpStream::connect(address).await?, address) })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        Box::pin(async move {
            let (socket, ip) = match TcpSocket::new_v6() {
                Ok(both) if address.ip().is_unspecified() => {
                    set_ipv6_v6only(&both, false)?;
                    (both, Ipv6Addr::UNSPECIFIED.into())
                }
                ipv6 if address.is_ipv6() => (ipv6?, address.ip()),
                _ => (TcpSocket::new_v4()?, address.ip()),
            };
            socket.set_reuseaddr(true)?;
            socket.bind(if ip == address.ip() { address } else { (ip, address.port()).into() })?;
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
            split(socket, peer)
        })
    }

    fn address(&self) -> SocketAddr {
        self.address
    }
}

fn split(socket: TcpStream, peer: SocketAddr) -> io::Result<Stream> {
    // Paddock batches its own writes, so Nagle's algorithm could only add delay.
    socket.set_nodelay(true)?;
    // The lowest free descriptor is the one handed out, so its number tells how many are in use.
    let limit = crate::process::descriptor_limit();
    let (left, reserve) =
        (limit.saturating_sub(socket.as_raw_fd() as u64 + 1), RESERVED_DESCRIPTORS.min(limit / 2));
    let reserve_left_percent = 100 * left.min(reserve) / reserve.max(1);
    let (reader, writer) = socket.into_split();
    Ok(Stream { reader: Box::new(reader), writer: Box::new(writer), peer, reserve_left_percent })
}
