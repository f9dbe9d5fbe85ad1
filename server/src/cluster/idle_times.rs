//! Carries the sessions' idle times over a planned transfer of the leadership.
//!
//! Without them a successor gives every session a whole timeout, and frequent transfers would keep
//! a dead client's session for ever. They may be lost, which only makes expiries late. The [session
//! tracker](super::session_tracker) says why they never make one early.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use paddock_platform::{Clock, rare_branch, rare_state};
use parking_lot::Mutex;

use super::session_tracker::SessionTracker;
use crate::raft::{Leadership, Peers, Request, TransferListener};
use crate::storage::MemberId;

/// The transfer's own time limit usually ends the wait sooner.
const DELIVER_WITHIN: Duration = Duration::from_secs(10);

pub struct IdleTimeSender {
    pub session_tracker: Arc<Mutex<SessionTracker>>,
    pub peers: Arc<Peers>,
    pub clock: Arc<dyn Clock>,
}

impl IdleTimeSender {
    async fn send(&self, from: Leadership, to: MemberId) {
        let idle_times = {
            let mut session_tracker = self.session_tracker.lock();
            let Some(idle_times) = session_tracker.give_up(from, self.clock.now()) else { return };
            // If the transfer fails, this member may well be elected again.
            session_tracker.offer(idle_times.clone());
            idle_times
        };
        rare_state!(IdleTimesGivenUp);
        rare_branch!(DelayIdleTimes.await);
        let request = Request::IdleTimes(idle_times);
        if let Err(error) = self.peers.call::<()>(to, &request, DELIVER_WITHIN).await {
            tracing::debug!("server {} has not taken the idle times: {error}", to.server);
        }
    }
}

impl TransferListener for IdleTimeSender {
    fn transfer_begun(&self, from: Leadership, to: MemberId) -> BoxFuture<'_, ()> {
        Box::pin(self.send(from, to))
    }
}
