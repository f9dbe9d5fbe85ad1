//! The links between members, and from clients to members, and what can go wrong on them.
//!
//! Every connection passes through [`Fabric::relay`]: in a proxy between real processes, and inside
//! the dialling side otherwise. A link that is cut holds its bytes back, as TCP would.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use paddock_platform::{Gate, Listener, Network, Reader, Stream, Writer};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;

const CHUNK_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Member(usize),
    Client(u64),
}

/// One direction between two nodes.
#[derive(Default)]
pub struct Link {
    pub gate: Gate,
    pub delay: Mutex<Duration>,
    /// Closes the connections that were dialled in this direction.
    pub reset: Notify,
    /// Closes each new one, so that the other end seems to be gone.
    pub refuses: Mutex<bool>,
    /// One for each connection, so that one can stall while the others flow.
    connections: Mutex<Vec<Weak<Gate>>>,
}

type Links = BTreeMap<(Node, Node), Arc<Link>>;

#[derive(Clone, Default)]
pub struct Fabric(Arc<Mutex<Links>>);

impl Fabric {
    pub fn link(&self, from: Node, to: Node) -> Arc<Link> {
        self.0.lock().entry((from, to)).or_default().clone()
    }

    /// Carries bytes both ways, until the link is reset or either way ends. Like some real proxies, it
    /// has no half-closed state.
    pub async fn relay(self, (from, dialler): (Node, Stream), (to, listener): (Node, Stream)) {
        let (out, back) = (self.link(from, to), self.link(to, from));
        if *out.refuses.lock() {
            return;
        }
        tokio::select! {
            biased;
            () = out.reset.notified() => {}
            _ = out.carry(dialler.reader, listener.writer) => {}
            _ = back.carry(listener.reader, dialler.writer) => {}
        }
    }

    /// The network as `from` sees it, where `members` says whose each address is.
    pub fn network(
        &self,
        from: Node,
        inner: Arc<dyn Network>,
        members: BTreeMap<SocketAddr, usize>,
    ) -> Arc<dyn Network> {
        Arc::new(Relayed { fabric: self.clone(), from, inner, members })
    }
}

impl Link {
    /// The gate of each connection that is open now.
    pub fn connections(&self) -> Vec<Arc<Gate>> {
        self.connections.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn add_connection(&self) -> Arc<Gate> {
        let gate = Arc::default();
        let mut connections = self.connections.lock();
        connections.retain(|open| open.strong_count() > 0);
        connections.push(Arc::downgrade(&gate));
        gate
    }

    async fn carry(&self, mut reader: Reader, mut writer: Writer) -> io::Result<()> {
        let own_gate = self.add_connection();
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        loop {
            chunk.clear();
            // The end of the stream has to cross the link too.
            let read = reader.read_buf(&mut chunk).await;
            let delay = *self.delay.lock();
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            own_gate.hold(std::future::ready(())).await;
            self.gate.hold(std::future::ready(())).await;
            if read? == 0 {
                return Ok(());
            }
            writer.write_all(&chunk).await?;
        }
    }
}

struct Relayed {
    fabric: Fabric,
    from: Node,
    inner: Arc<dyn Network>,
    members: BTreeMap<SocketAddr, usize>,
}

impl Network for Relayed {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        self.inner.resolve(address)
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move {
            let to =
                Node::Member(*self.members.get(&address).ok_or(io::ErrorKind::HostUnreachable)?);
            let remote = self.inner.connect(address).await?;
            // A pipe for each direction, so that each half ends by itself, as a socket's does.
            let [(near_out, far_in), (far_out, near_in)] =
                [(); 2].map(|()| tokio::io::duplex(4 * CHUNK_BYTES));
            let [near, far] =
                [(near_in, near_out), (far_in, far_out)].map(|(reader, writer)| Stream {
                    reader: Box::new(reader),
                    writer: Box::new(writer),
                    peer: address,
                    reserve_left_percent: 100,
                });
            tokio::spawn(self.fabric.clone().relay((self.from, far), (to, remote)));
            Ok(near)
        })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        self.inner.listen(address)
    }
}
