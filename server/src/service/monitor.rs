//! What operators may see of a member's connections. Everything is copied out, so that no client
//! waits while a report is written.

use std::sync::Arc;
use std::time::Duration;

use paddock_proto::SessionId;
use paddock_proto::admin::Status;
use parking_lot::Mutex;

use super::connections::Connections;
use super::traffic::{Traffic, Usage};
use super::watches::Watches;

#[derive(Clone)]
pub struct Monitor {
    pub(super) connections: Arc<Connections>,
    pub(super) watches: Arc<Mutex<Watches>>,
    pub(super) traffic: Arc<Mutex<Traffic>>,
}

pub struct ConnectionReport {
    pub session: SessionId,
    pub timeout: Duration,
    pub unanswered: usize,
    pub usage: Usage,
}

pub struct WatchReport {
    pub session: SessionId,
    pub path: Arc<str>,
}

impl Monitor {
    /// The parts of a member's status that concern its connections.
    pub fn load(&self) -> Status {
        let connections = self.connections.all();
        let traffic = self.traffic();
        let outstanding = connections.iter().map(|connection| connection.lock().unanswered()).sum();
        Status {
            connections: connections.len(),
            watches: self.watches.lock().len(),
            outstanding,
            replies: traffic.replies,
            latency_micros: traffic.total_latency.as_micros() as u64,
            events: traffic.events,
            ..Status::default()
        }
    }

    /// What the member has sent to all its connections, past and present.
    pub fn traffic(&self) -> Traffic {
        self.traffic.lock().clone()
    }

    /// Every connection, in the order of their sessions.
    pub fn connections(&self) -> impl Iterator<Item = ConnectionReport> {
        self.connections.all().into_iter().map(|connection| {
            let locked = connection.lock();
            ConnectionReport {
                session: connection.caller.session,
                timeout: locked.lease.timeout(),
                unanswered: locked.unanswered(),
                usage: locked.usage.clone(),
            }
        })
    }

    /// Every watch, in no order.
    pub fn watches(&self) -> Vec<WatchReport> {
        let watches = self.watches.lock();
        let all = watches.all();
        all.map(|(caller, path)| WatchReport { session: caller.session, path: path.clone() })
            .collect()
    }

    pub fn waiting_syncs(&self) -> usize {
        let connections = self.connections.all();
        connections.iter().map(|connection| connection.lock().pipeline.waiting_syncs()).sum()
    }

    pub fn reset_member_traffic(&self) {
        *self.traffic.lock() = Traffic::default();
    }

    pub fn reset_connection_traffic(&self) {
        for connection in self.connections.all() {
            connection.lock().usage.traffic = Traffic::default();
        }
    }
}
