//! Client connections: the handshake, the order of requests, watches and four-letter words.
//!
//! Each connection has a task that moves bytes (`socket`) and a queue that keeps its requests in
//! order (`pipeline`). Writes are answered from the apply loop (`dispatch`), under the state's write
//! lock. That gives ZooKeeper's two promises about watches: an event is queued before any reply that
//! shows its change, and after the reply that set its watch.
//!
//! Locks are taken in this order: the state, one pipeline, and then any one of the rest.

mod dispatch;
mod handshake;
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

use foldhash::HashMap;
use paddock_platform::{Listener, Moment, Platform, Tasks};
use paddock_proto::SessionId;
use parking_lot::Mutex;

use crate::Config;
use crate::accept::accept_all;
use crate::replication::{Replica, Replicated};
use crate::state::Caller;
pub use dispatch::Dispatcher;
use handshake::Arrivals;
use pipeline::Connection;
use rounds::Rounds;
use traffic::Traffic;
use watches::Watches;

const MAX_CONNECTIONS: usize = 65_536;

pub struct Service {
    pub replicated: Arc<Replicated>,
    pub rounds: Rounds,
    connections: Mutex<HashMap<SessionId, Arc<Connection>>>,
    watches: Mutex<Watches>,
    arrivals: Mutex<Arrivals>,
    traffic: Mutex<Traffic>,
    /// How many sockets each address has open.
    sockets: Mutex<HashMap<IpAddr, usize>>,
    started: Moment,
    config: Config,
    platform: Platform,
}

impl Service {
    pub fn new(config: Config, replicated: Arc<Replicated>) -> Self {
        Self {
            replicated,
            rounds: Rounds::default(),
            connections: Mutex::default(),
            watches: Mutex::default(),
            arrivals: Mutex::default(),
            traffic: Mutex::default(),
            sockets: Mutex::default(),
            started: config.platform.clock.now(),
            platform: config.platform.clone(),
            config,
        }
    }

    pub async fn serve(
        self: Arc<Self>,
        replica: Arc<Replica>,
        listener: Arc<dyn Listener>,
        tasks: Tasks,
    ) {
        accept_all(&*listener, MAX_CONNECTIONS, &tasks, |stream| {
            self.clone().serve_socket(replica.clone(), stream)
        })
        .await;
    }

    pub fn watch_count(&self) -> usize {
        self.watches.lock().len()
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

/// A connection that the service knows. Dropping it closes the connection and ends its watches.
struct Attached {
    service: Arc<Service>,
    connection: Arc<Connection>,
}

impl Drop for Attached {
    fn drop(&mut self) {
        let caller = self.connection.caller;
        self.connection.close();
        self.service.watches.lock().forget(caller);
        let mut connections = self.service.connections.lock();
        if connections.get(&caller.session).is_some_and(|current| current.caller == caller) {
            connections.remove(&caller.session);
        }
    }
}
