//! A network in memory, which delivers at once.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::sync::mpsc;

use crate::network::{Listener, Stream};

/// Memory addresses are in `100::/64`, whose traffic every real network discards (RFC 6666).
const MEMORY_PREFIX: u128 = 0x100 << 112;

/// A connection is refused while this many wait to be accepted.
const ACCEPT_BACKLOG: usize = 4096;

/// The buffer of each direction, which stands in for a socket's.
const PIPE_BYTES: usize = 64 << 10;

/// The network on which all memory addresses are. The whole process shares it, so that a connect
/// string is all that a client needs.
pub(crate) static PROCESS_NETWORK: LazyLock<MemoryNetwork> = LazyLock::new(MemoryNetwork::default);

/// Any free port of a new host in memory, which only this process can reach. No host is given out
/// twice, so a client of one test never meets the cluster of another.
pub fn new_memory_address() -> SocketAddr {
    static NEXT_HOST: AtomicU64 = AtomicU64::new(1);
    let host = NEXT_HOST.fetch_add(1, Ordering::Relaxed);
    (Ipv6Addr::from(MEMORY_PREFIX | u128::from(host)), 0).into()
}

/// Whether a `host:port` names a host from [`new_memory_address`].
pub fn is_memory_address(address: &str) -> bool {
    address.parse().is_ok_and(|address: SocketAddr| is_memory_ip(address.ip()))
}

pub(crate) fn is_memory_ip(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.to_bits() >> 64 == MEMORY_PREFIX >> 64)
}

/// The listening sockets of some hosts in memory. Clones are the same network.
#[derive(Clone, Debug, Default)]
pub struct MemoryNetwork(Arc<Mutex<Sockets>>);

#[derive(Debug, Default)]
struct Sockets {
    listeners: BTreeMap<SocketAddr, mpsc::Sender<Stream>>,
    last_dialling_port: u16,
}

impl MemoryNetwork {
    /// Connects from a host to a listener.
    pub fn connect(&self, from: IpAddr, to: SocketAddr) -> io::Result<Stream> {
        let mut sockets = self.0.lock();
        sockets.last_dialling_port = sockets.last_dialling_port.wrapping_add(1);
        let (dialled, accepted) = stream_pair((from, sockets.last_dialling_port).into(), to);
        let listener = sockets.listeners.get(&to).ok_or(ErrorKind::ConnectionRefused)?;
        listener.try_send(accepted).map_err(|_| ErrorKind::ConnectionRefused)?;
        Ok(dialled)
    }

    /// Listens on an address. Port 0 picks the host's lowest free port.
    pub fn listen(&self, wanted: SocketAddr) -> io::Result<Arc<dyn Listener>> {
        let listeners = &mut self.0.lock().listeners;
        let ports = if wanted.port() == 0 { 1..=u16::MAX } else { wanted.port()..=wanted.port() };
        let mut addresses = ports.map(|port| SocketAddr::new(wanted.ip(), port));
        let address = addresses
            .find(|address| !listeners.contains_key(address))
            .ok_or(ErrorKind::AddrInUse)?;
        let (listener, backlog) = mpsc::channel(ACCEPT_BACKLOG);
        listeners.insert(address, listener);
        Ok(Arc::new(MemoryListener { network: self.clone(), backlog: backlog.into(), address }))
    }
}

struct MemoryListener {
    network: MemoryNetwork,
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

impl Drop for MemoryListener {
    fn drop(&mut self) {
        self.network.0.lock().listeners.remove(&self.address);
    }
}

/// The streams of two ends that are connected in memory. Each direction has a pipe of its own, so
/// that dropping a writer ends that direction alone, as it does on a socket.
pub fn stream_pair(first: SocketAddr, second: SocketAddr) -> (Stream, Stream) {
    let stream = |reader: DuplexStream, writer: DuplexStream, peer| Stream {
        reader: Box::new(reader),
        writer: Box::new(writer),
        peer,
        reserve_left_percent: 100,
    };
    let (first_writer, second_reader) = tokio::io::duplex(PIPE_BYTES);
    let (second_writer, first_reader) = tokio::io::duplex(PIPE_BYTES);
    (stream(first_reader, first_writer, second), stream(second_reader, second_writer, first))
}
