//! Spaces out the closes of sessions that have many ephemeral znodes, across the whole cluster.
//!
//! A close deletes its znodes in one step, and every later write waits for it. Each member's
//! proposer lets only one such close into the log at a time, but those of all members would add up.
//! So a member proposes a costly close only when the leader permits it, and the leader's
//! [session tracker](super::session_tracker) counts it together with the costly expiries.
//!
//! A close is its connection's last command, so it overtakes nothing by waiting here. It outlasts
//! the connection, since a client may leave without awaiting the reply.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::rare_branch;
use paddock_proto::Encode;
use paddock_proto::request::Write;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::session_tracker::SessionTracker;
use crate::raft::{Linger, Peers, RaftNode, Replicated, Request};
use crate::state::{Caller, Command};

/// A close that takes no more [work](crate::state::work) than this needs no permit.
const MAX_UNPERMITTED_WORK: usize = 8 << 20;

const RETRY_AFTER: Duration = Duration::from_millis(20);

pub struct Closes {
    node: Arc<RaftNode>,
    replicated: Arc<Replicated>,
    peers: Arc<Peers>,
    session_tracker: Arc<Mutex<SessionTracker>>,
    /// The oldest is first. A session has at most one.
    waiting: Mutex<VecDeque<Close>>,
    has_waiting: Notify,
}

pub struct Close {
    pub caller: Caller,
    pub work: usize,
}

impl Closes {
    pub fn new(
        node: Arc<RaftNode>,
        replicated: Arc<Replicated>,
        peers: Arc<Peers>,
        session_tracker: Arc<Mutex<SessionTracker>>,
    ) -> Self {
        let (waiting, has_waiting) = Default::default();
        Self { node, replicated, peers, session_tracker, waiting, has_waiting }
    }

    /// Proposes a close, or queues it if it is costly. A session that has reconnected and closes
    /// again keeps its place.
    pub fn submit(&self, close: Close) {
        rare_branch!(CostlyClose => let close = Close { work: 8 * MAX_UNPERMITTED_WORK, ..close });
        if close.work <= MAX_UNPERMITTED_WORK {
            return self.propose(close);
        }
        let mut waiting = self.waiting.lock();
        match waiting.iter_mut().find(|earlier| earlier.caller.session == close.caller.session) {
            Some(earlier) => *earlier = close,
            None => waiting.push_back(close),
        }
        self.has_waiting.notify_one();
    }

    pub(super) async fn run(&self) -> io::Result<Infallible> {
        loop {
            let Some(work) = self.waiting.lock().front().map(|close| close.work) else {
                self.has_waiting.notified().await;
                continue;
            };
            while !self.ask_for_permit(work).await {
                sleep(RETRY_AFTER).await;
            }
            let oldest = self.waiting.lock().pop_front();
            self.propose(oldest.expect("only this task removes closes"));
        }
    }

    fn propose(&self, Close { caller, work }: Close) {
        let command = Command::Write { caller, request: &Write::CloseSession(()).to_bytes() };
        self.replicated.proposer.submit_with(Linger::Never, &command, work);
    }

    async fn ask_for_permit(&self, work: usize) -> bool {
        let leader = self.node.known_leader().await.node_id;
        if leader == self.node.id() {
            return self.session_tracker.lock().permit_close(work);
        }
        let limit = self.node.timing.answer_limit();
        self.peers.call(leader, &Request::PermitClose(work), limit).await.unwrap_or(false)
    }
}
