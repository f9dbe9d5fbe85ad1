//! The links between members, and between clients and members, which the nemesis can break.
//!
//! Jepsen partitions a network with iptables. Here every connection passes through
//! [`Fabric::relay`] instead, which needs no root and works in simulation too. Between real members
//! the relay runs in a proxy, and otherwise inside the side that dials. A link that is cut holds
//! its bytes back and delivers them when it heals, as TCP would.

use std::collections::BTreeMap;
use std::future::ready;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use paddock_platform::{Gate, Listener, Network, Reader, Stream, Writer, stream_pair};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

const CHUNK_BYTES: usize = 16 << 10;

/// How many chunks of one connection can be on their way at once, as in TCP's window.
const CHUNKS_IN_FLIGHT: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Endpoint {
    Member(usize),
    /// A workload's process, by its id.
    Client(u64),
}

/// A member is shown by its server id, as in its own log.
impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Member(member) => write!(out, "server {}", member + 1),
            Self::Client(process) => write!(out, "process {process}"),
        }
    }
}

/// From one endpoint to another.
pub type Direction = (Endpoint, Endpoint);

/// Every link of a run. Clones share the links.
#[derive(Clone, Default)]
pub struct Fabric {
    links: Arc<Mutex<BTreeMap<Direction, Arc<Link>>>>,
    jitter: Option<Jitter>,
}

/// The latency of a healthy link, where the network under the fabric has none. Each call draws one.
pub type Jitter = Arc<dyn Fn() -> Duration + Send + Sync>;

impl Fabric {
    pub fn with_jitter(jitter: Jitter) -> Self {
        Self { jitter: Some(jitter), ..Self::default() }
    }

    pub fn link(&self, direction: Direction) -> Arc<Link> {
        let new = || Arc::new(Link { jitter: self.jitter.clone(), ..Link::default() });
        self.links.lock().entry(direction).or_insert_with(new).clone()
    }

    /// Carries the bytes of a connection that was dialled in this direction, until the link is
    /// reset or either side closes. Like some real proxies, the relay has no half-closed state.
    pub async fn relay(self, (from, to): Direction, dialler: Stream, acceptor: Stream) {
        let outward = self.link((from, to));
        let backward = self.link((to, from));
        if *outward.refuses_connections.lock() {
            return;
        }
        tokio::select! {
            biased;
            () = outward.reset.notified() => {}
            _ = outward.carry(dialler.reader, acceptor.writer) => {}
            _ = backward.carry(acceptor.reader, dialler.writer) => {}
        }
    }

    /// Wraps the network of `from`, so that its connections go through this fabric. It can reach
    /// only `member_addresses`, which are in the order of the members.
    pub fn network(
        &self,
        from: Endpoint,
        inner: Arc<dyn Network>,
        member_addresses: Vec<SocketAddr>,
    ) -> Arc<dyn Network> {
        Arc::new(RelayedNetwork { fabric: self.clone(), from, inner, member_addresses })
    }
}

/// One [`Direction`], which all the connections between its endpoints share.
#[derive(Default)]
pub struct Link {
    /// The link is cut while this gate is shut.
    pub gate: Gate,
    delay: Mutex<Duration>,
    latency: Mutex<Duration>,
    jitter: Option<Jitter>,
    reset: Notify,
    refuses_connections: Mutex<bool>,
    connection_gates: Mutex<Vec<Weak<Gate>>>,
}

impl Link {
    /// Makes each chunk take this long to arrive. Many can be on their way at once.
    pub fn set_latency(&self, latency: Duration) {
        *self.latency.lock() = latency;
    }

    pub fn latency(&self) -> Duration {
        *self.latency.lock()
    }

    /// Holds each chunk for this long before the next is read, so the link also carries little.
    pub fn set_delay(&self, delay: Duration) {
        *self.delay.lock() = delay;
    }

    /// Closes the connections that were dialled in this direction. Bytes that were held back are
    /// lost.
    pub fn reset_connections(&self) {
        self.reset.notify_waiters();
    }

    /// Closes every connection that is dialled in this direction, old or new, so that the other end
    /// seems to be gone.
    pub fn refuse_connections(&self) {
        *self.refuses_connections.lock() = true;
        self.reset_connections();
    }

    pub fn accept_connections(&self) {
        *self.refuses_connections.lock() = false;
    }

    /// A gate for each open connection, with which one can be stalled while the others flow.
    pub fn connection_gates(&self) -> Vec<Arc<Gate>> {
        self.connection_gates.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn draw_jitter(&self) -> Duration {
        self.jitter.as_ref().map_or(Duration::ZERO, |jitter| jitter())
    }

    fn add_connection_gate(&self) -> Arc<Gate> {
        let gate = Arc::default();
        let mut gates = self.connection_gates.lock();
        gates.retain(|gate| gate.strong_count() > 0);
        gates.push(Arc::downgrade(&gate));
        gate
    }

    /// Ends when everything that `reader` had has been delivered, or `writer` fails.
    async fn carry(&self, reader: Reader, mut writer: Writer) -> io::Result<()> {
        let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let deliver = async {
            while let Some(Chunk { arrival, bytes }) = in_flight.recv().await {
                if Instant::now() < arrival {
                    sleep_until(arrival).await;
                }
                writer.write_all(&bytes).await?;
            }
            Ok(())
        };
        tokio::try_join!(biased; self.send(reader, sender).map(Ok), deliver).map(drop)
    }

    /// Puts what `reader` has on its way. The last chunk is empty, so the end takes its time too.
    async fn send(&self, mut reader: Reader, in_flight: mpsc::Sender<Chunk>) {
        let connection_gate = self.add_connection_gate();
        let mut buffer = Vec::with_capacity(CHUNK_BYTES);
        loop {
            buffer.clear();
            // The result is looked at only after the gates, because an error or the end of the
            // stream cannot cross a cut link either.
            let bytes_read = reader.read_buf(&mut buffer).await;
            let delay = *self.delay.lock();
            if !delay.is_zero() {
                sleep(delay).await;
            }
            connection_gate.hold(ready(())).await;
            self.gate.hold(ready(())).await;
            let arrival = Instant::now() + self.latency() + self.draw_jitter();
            let is_sent = in_flight.send(Chunk { arrival, bytes: buffer.clone() }).await.is_ok();
            if !is_sent || !matches!(bytes_read, Ok(1..)) {
                return;
            }
        }
    }
}

struct Chunk {
    arrival: Instant,
    bytes: Vec<u8>,
}

struct RelayedNetwork {
    fabric: Fabric,
    from: Endpoint,
    inner: Arc<dyn Network>,
    member_addresses: Vec<SocketAddr>,
}

impl Network for RelayedNetwork {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        self.inner.resolve(address)
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move {
            let member = self.member_addresses.iter().position(|known| *known == address);
            let to = Endpoint::Member(member.ok_or(io::ErrorKind::HostUnreachable)?);
            if let Some(jitter) = &self.fabric.jitter {
                // Both a handshake and a refusal take a round trip.
                sleep(jitter() + jitter()).await;
            }
            let remote = self.inner.connect(address).await?;
            let (caller_end, relay_end) = stream_pair(address, address);
            tokio::spawn(self.fabric.clone().relay((self.from, to), relay_end, remote));
            Ok(caller_end)
        })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        self.inner.listen(address)
    }
}
