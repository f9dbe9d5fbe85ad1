//! Client connections: the handshake, the order of requests, watches and four-letter words.
//!
//! Each connection has a task that moves bytes (`socket`) and a queue that keeps its requests in
//! order (`pipeline`). Writes are answered from the apply loop (`dispatch`), under the state's write
//! lock. That gives ZooKeeper's two promises about watches: an event is queued before any reply that
//! shows its change, and after the reply that set its watch.
//!
//! Locks are taken in this order: the state, one pipeline, and then any one of the rest.

mod buffers;
mod dispatch;
mod hand_off;
mod handshake;
mod operator;
mod outbox;
mod pipeline;
mod reads;
mod rounds;
mod socket;
mod traffic;
mod turns;
mod watches;
mod words;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use foldhash::HashMap;
use paddock_platform::{Acceptor, Listener, Moment, Platform, Tasks};
use paddock_proto::SessionId;
use paddock_proto::admin::Status;
use parking_lot::Mutex;

use crate::Config;
use crate::accept::{Room, accept_all};
use crate::replication::{Host, Replica, Replicated, Turn};
use crate::state::Caller;
pub use dispatch::Dispatcher;
use handshake::Arrivals;
use pipeline::Connection;
use rounds::Rounds;
use traffic::Traffic;
use watches::Watches;

pub struct Service {
    pub replicated: Arc<Replicated>,
    pub rounds: Rounds,
    connections: Mutex<HashMap<SessionId, Arc<Connection>>>,
    watches: Mutex<Watches>,
    /// Hints that came before the state that they are about.
    early_turns: Mutex<Vec<Turn>>,
    arrivals: Mutex<Arrivals>,
    traffic: Mutex<Traffic>,
    /// How many sockets each address has open.
    sockets: Mutex<HashMap<IpAddr, usize>>,
    /// The sum of what each connection has buffered.
    buffered_bytes: AtomicUsize,
    /// Each backup takes a file as large as the tree, so they take turns.
    backup_turn: tokio::sync::Mutex<()>,
    started: Moment,
    pub config: Config,
    platform: Platform,
}

impl Service {
    pub fn new(config: Config, replicated: Arc<Replicated>) -> Self {
        Self {
            replicated,
            rounds: Rounds::default(),
            connections: Mutex::default(),
            watches: Watches::new(&config).into(),
            early_turns: Mutex::default(),
            arrivals: Mutex::default(),
            traffic: Mutex::default(),
            sockets: Mutex::default(),
            buffered_bytes: AtomicUsize::default(),
            backup_turn: tokio::sync::Mutex::default(),
            started: config.platform.clock.now(),
            platform: config.platform.clone(),
            config,
        }
    }

    pub async fn serve(
        self: Arc<Self>,
        replica: Arc<Replica>,
        listener: Arc<dyn Listener>,
        tls: Option<Acceptor>,
        tasks: Tasks,
    ) {
        let room = Room { connections: self.config.max_connections, leaves_percent: 100 };
        accept_all(&*listener, room, &tasks, |stream, newcomer| {
            self.clone().serve_socket(replica.clone(), stream, newcomer, tls.clone())
        })
        .await;
    }

    fn connection(&self, caller: Caller) -> Option<Arc<Connection>> {
        self.connections.lock().get(&caller.session).filter(|found| found.caller == caller).cloned()
    }

    fn all_connections(&self) -> Vec<Arc<Connection>> {
        let mut connections: Vec<_> = self.connections.lock().values().cloned().collect();
        connections.sort_unstable_by_key(|connection| connection.caller);
        connections
    }

    fn close_all_connections(&self) {
        self.all_connections().iter().for_each(|connection| connection.close());
    }
}

impl Host for Service {
    fn load(&self) -> Status {
        let (connections, traffic) = (self.all_connections(), self.traffic.lock().clone());
        let outstanding = connections.iter().map(|one| one.pipeline.lock().unanswered()).sum();
        Status {
            connections: connections.len(),
            watches: self.watches.lock().len(),
            outstanding,
            replies: traffic.replies,
            latency_micros: traffic.total.as_micros() as u64,
            events: traffic.events,
            ..Status::default()
        }
    }

    fn is_serving(&self) -> bool {
        self.rounds.is_serving()
    }

    fn hear(&self, turn: Turn) {
        self.hear_turn(turn);
    }
}

/// A connection that the service knows. Dropping it closes the connection and ends its watches.
struct Attached {
    service: Arc<Service>,
    connection: Arc<Connection>,
}

impl Drop for Attached {
    fn drop(&mut self) {
        let caller = self.connection.caller;
        self.connection.close();
        self.service.count_buffered(&self.connection, 0);
        self.service.watches.lock().forget(caller);
        let mut connections = self.service.connections.lock();
        if connections.get(&caller.session).is_some_and(|current| current.caller == caller) {
            connections.remove(&caller.session);
        }
    }
}
