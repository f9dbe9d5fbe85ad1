//! TCP proxies that add latency between members, but do not limit throughput.
//!
//! Each port on which a member listens for the others has a proxy at the same port of [`PROXY_IP`].
//! The proxies use threads of their own, because tokio's timers count whole milliseconds. Each
//! direction of a connection has one thread that reads and one that writes, so a delay never holds
//! up the next read.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use paddock_testkit::{Ensemble, PeerPorts};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub const MEMBER_IP: &str = "127.0.0.1";
pub const PROXY_IP: &str = "127.0.0.2";

/// Where the sender's address begins, in the first message to ZooKeeper's election port.
const ELECTION_ADDRESS_OFFSET: usize = 20;

const MAX_CHUNK_BYTES: usize = 256 << 10;

/// When this many chunks are on their way, the proxy stops reading.
const MAX_CHUNKS_IN_FLIGHT: usize = 256;

struct Chunk {
    due: Instant,
    bytes: Vec<u8>,
}

/// The proxies of one cluster. Dropping them closes their ports.
pub struct SlowLinks {
    round_trip: RoundTrip,
    acceptors: JoinSet<io::Result<()>>,
}

/// The round trip in microseconds, which all the threads of a cluster's proxies share.
type RoundTrip = Arc<AtomicU64>;

/// The proxy of one port.
#[derive(Clone)]
struct Proxy {
    port: u16,
    is_for_elections: bool,
    round_trip: RoundTrip,
}

impl SlowLinks {
    pub async fn start(ensemble: &Ensemble, round_trip: Duration) -> io::Result<Self> {
        let mut links = Self { round_trip: RoundTrip::default(), acceptors: JoinSet::new() };
        links.set_round_trip(round_trip);
        for PeerPorts { quorum, election } in ensemble.peer_ports() {
            for port in [quorum, election] {
                let listener = TcpListener::bind((PROXY_IP, port)).await?;
                let round_trip = links.round_trip.clone();
                let proxy = Proxy { port, is_for_elections: port == election, round_trip };
                links.acceptors.spawn(proxy.accept(listener));
            }
        }
        Ok(links)
    }

    /// This applies to open connections too.
    pub fn set_round_trip(&self, round_trip: Duration) {
        self.round_trip.store(round_trip.as_micros() as u64, Ordering::Relaxed);
    }
}

impl Proxy {
    async fn accept(self, listener: TcpListener) -> io::Result<()> {
        loop {
            let dialler = listener.accept().await?.0.into_std()?;
            dialler.set_nonblocking(false)?;
            let proxy = self.clone();
            // If the member is down, the dialler sees its connection closed, and tries again.
            thread::spawn(move || proxy.relay(dialler).ok());
        }
    }

    fn relay(self, dialler: TcpStream) -> io::Result<()> {
        // TCP's handshake takes a round trip, and so does a refusal.
        thread::sleep(self.round_trip());
        let acceptor = TcpStream::connect((MEMBER_IP, self.port))?;
        self.clone().carry(dialler.try_clone()?, acceptor.try_clone()?)?;
        self.carry(acceptor, dialler)
    }

    /// Starts the two threads for one direction.
    fn carry(self, from: TcpStream, to: TcpStream) -> io::Result<()> {
        to.set_nodelay(true)?;
        let (sender, receiver) = sync_channel(MAX_CHUNKS_IN_FLIGHT);
        thread::spawn(move || self.read_chunks(from, &sender));
        thread::spawn(move || write_chunks_when_due(receiver, to));
        Ok(())
    }

    /// The last chunk is empty, so that the end of the connection is delayed too.
    fn read_chunks(&self, mut from: TcpStream, chunks: &SyncSender<Chunk>) {
        let mut buffer = vec![0; MAX_CHUNK_BYTES];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let due = Instant::now() + self.round_trip() / 2;
            let mut bytes = buffer[..length].to_vec();
            if self.is_for_elections {
                translate_election_address(&mut bytes);
            }
            if chunks.send(Chunk { due, bytes }).is_err() || length == 0 {
                return;
            }
        }
    }

    fn round_trip(&self) -> Duration {
        Duration::from_micros(self.round_trip.load(Ordering::Relaxed))
    }
}

/// A ZooKeeper that is dialled by a lower id hangs up, and dials the address that the caller gave
/// for itself. That connection would bypass the proxies, so the address is replaced, as by a NAT.
fn translate_election_address(message: &mut [u8]) {
    let ip = message.get_mut(ELECTION_ADDRESS_OFFSET..ELECTION_ADDRESS_OFFSET + PROXY_IP.len());
    if let Some(ip) = ip
        && ip == MEMBER_IP.as_bytes()
    {
        ip.copy_from_slice(PROXY_IP.as_bytes());
    }
}

fn write_chunks_when_due(chunks: Receiver<Chunk>, mut to: TcpStream) {
    for Chunk { due, bytes } in chunks {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        if to.write_all(&bytes).is_err() {
            break;
        }
    }
    // This ends the opposite direction too. It fails only if the connection is closed already.
    to.shutdown(Shutdown::Both).ok();
}
