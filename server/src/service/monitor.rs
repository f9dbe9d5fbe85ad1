//! What operators may see of a member's connections. Everything is copied out, so that no client
//! waits while a report is written.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use paddock_proto::SessionId;
use paddock_proto::admin::Status;
use parking_lot::Mutex;

use super::connections::Connections;
use super::traffic::{Traffic, Usage};
use super::watches::{self, Watches};
use crate::state::work;
use crate::throttle::{Pacer, Throttle};

#[derive(Clone)]
pub struct Monitor {
    pub(super) connections: Arc<Connections>,
    pub(super) watches: Arc<Mutex<Watches>>,
    pub(super) traffic: Arc<Mutex<Traffic>>,
    pub(super) throttle: Arc<Throttle>,
}

pub struct ConnectionReport {
    pub session: SessionId,
    pub timeout: Duration,
    pub unanswered: usize,
    pub usage: Usage,
}

impl Monitor {
    /// What a long report must go through.
    pub fn pacer(&self) -> Pacer<'_> {
        Pacer::new(&self.throttle)
    }

    /// Waits until the caller may ask for figures, which visits every connection a few times.
    pub async fn admit_summary(&self) {
        self.throttle.admit(work::NODE * self.connections.count()).await;
    }

    /// The parts of a member's status that concern its connections.
    pub fn load(&self) -> Status {
        let connections = self.connections.all();
        let traffic = self.traffic();
        let mut status = Status::default();
        status.connections = connections.len();
        status.outstanding =
            connections.iter().map(|connection| connection.lock().unanswered()).sum();
        status.watches = self.watches.lock().len();
        status.replies = traffic.replies;
        status.latency_micros = traffic.total_latency.as_micros() as u64;
        status.events = traffic.events;
        status
    }

    /// What the member has sent to all its connections, past and present.
    pub fn traffic(&self) -> Traffic {
        for connection in self.connections.all() {
            let unreported = mem::take(&mut connection.lock().unreported);
            self.traffic.lock().merge(&unreported);
        }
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

    /// Visits each watched path with the session of each watch on it, in the order of the sessions,
    /// for as long as `visit` returns true. Watches can come and go meanwhile.
    pub async fn for_each_watched_path(&self, mut visit: impl FnMut(&str, Vec<SessionId>) -> bool) {
        let report = |watches: &mut Watches, path: &Arc<str>| {
            let mut sessions = Vec::from_iter(watches.watchers(path).map(|caller| caller.session));
            sessions.sort();
            sessions.is_empty() || visit(path, sessions)
        };
        watches::walk(&self.watches, &mut self.pacer(), report).await;
    }

    pub fn waiting_syncs(&self) -> usize {
        let connections = self.connections.all();
        connections.iter().map(|connection| connection.lock().pipeline.waiting_syncs()).sum()
    }

    pub fn reset_member_traffic(&self) {
        for connection in self.connections.all() {
            connection.lock().unreported = Traffic::default();
        }
        *self.traffic.lock() = Traffic::default();
    }

    pub fn reset_connection_traffic(&self) {
        for connection in self.connections.all() {
            connection.lock().usage.traffic = Traffic::default();
        }
    }
}
