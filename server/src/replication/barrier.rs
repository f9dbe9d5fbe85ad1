//! The read barrier, which also carries signs of life to the leader.
//!
//! The leader first records the sessions, then confirms with a quorum that it still leads. The
//! asking member then applies the log as far as the leader had committed it. So afterwards:
//!
//! - its state holds every write that was acknowledged anywhere before the barrier began;
//! - a session that is still in that state, and was not refused, lasts at least its timeout from
//!   when the barrier began. This leader's deadline says so, a later leader starts with a whole
//!   timeout, and an earlier leader's expiry has been applied by now or is void.

use std::time::Duration;

use openraft::ReadPolicy;
use paddock_proto::SessionId;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Replica;
use super::peer::Request;

const RETRY_AFTER: Duration = Duration::from_millis(20);

/// Longer than the leader takes to give up on its quorum.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Confirmation {
    /// How many entries the asking member must have applied.
    entries: u64,
    expiring: Vec<SessionId>,
}

impl Replica {
    /// Passes a barrier, and returns those of `alive` that the leader has begun to expire. It keeps
    /// trying for as long as there is no leader with a quorum.
    pub async fn barrier(&self, alive: Vec<SessionId>) -> Vec<SessionId> {
        let confirmation = loop {
            let (leader, replaced) = self.leader().await;
            let ask = async {
                let answer = if leader.node_id == self.id {
                    self.confirm(&alive).await
                } else {
                    let request = Request::Confirm(alive.clone());
                    self.peers.call(leader.node_id, &request, ANSWER_WITHIN).await.ok().flatten()
                };
                if answer.is_none() {
                    sleep(RETRY_AFTER).await;
                }
                answer
            };
            tokio::select! {
                biased;
                answer = ask => if let Some(confirmation) = answer { break confirmation },
                () = replaced => {}
            }
        };
        let mut applied = self.replicated.applied.subscribe();
        applied.wait_for(|applied| *applied >= confirmation.entries).await.ok();
        confirmation.expiring
    }

    /// The leader's part. It gives nothing unless this member leads a quorum.
    pub(super) async fn confirm(&self, alive: &[SessionId]) -> Option<Confirmation> {
        let expiring = self.deadlines.lock().renew(alive, self.clock.now());
        let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        Some(Confirmation { entries: linearizer.read_log_id().index() + 1, expiring })
    }
}
