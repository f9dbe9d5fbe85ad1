//! Spaces out the closes of sessions that have many ephemeral znodes, across the whole cluster.
//!
//! A close deletes its znodes in one step, and every later write waits for it. Each member's
//! proposer lets only one such close into the log at a time, but those of all members would add up.
//! So a member proposes a costly close only when the leader permits it, and the leader's
//! [session tracker](super::session_tracker) counts it together with the costly expiries.
//!
//! A permit only steers when a close is proposed. Nothing about it bears on safety.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::session_tracker::SessionTracker;
use crate::raft::{Peers, RaftNode, Request};

/// A close that takes no more [work](crate::state::work) than this needs no permit.
pub const MAX_UNPERMITTED_WORK: usize = 8 << 20;

const RETRY_AFTER: Duration = Duration::from_millis(20);

pub struct ClosePermits {
    node: Arc<RaftNode>,
    peers: Arc<Peers>,
    session_tracker: Arc<Mutex<SessionTracker>>,
    /// This member's closes ask one at a time, oldest first.
    asking: tokio::sync::Mutex<()>,
}

impl ClosePermits {
    pub fn new(
        node: Arc<RaftNode>,
        peers: Arc<Peers>,
        session_tracker: Arc<Mutex<SessionTracker>>,
    ) -> Self {
        Self { node, peers, session_tracker, asking: tokio::sync::Mutex::default() }
    }

    /// Waits until a close that takes so much work may be proposed. Cancel safe.
    pub async fn until_permitted(&self, work: usize) {
        let _asking = self.asking.lock().await;
        while !self.ask(work).await {
            sleep(RETRY_AFTER).await;
        }
    }

    async fn ask(&self, work: usize) -> bool {
        let leader = self.node.known_leader().await.node_id;
        if leader == self.node.id() {
            return self.session_tracker.lock().permit_close(work);
        }
        let limit = self.node.timing.answer_limit();
        self.peers.call(leader, &Request::PermitClose(work), limit).await.unwrap_or(false)
    }
}
