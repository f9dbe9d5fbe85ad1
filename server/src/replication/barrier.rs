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
use tokio::time::{sleep, timeout};

use super::Replica;
use super::peer::Request;
use super::types::LogId;

const RETRY_AFTER: Duration = Duration::from_millis(20);

/// Longer than the leader takes to give up on its quorum.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Confirmation {
    /// What the asking member must have applied. Its index alone would not do: the entry may never be
    /// committed, and an earlier leader's entries may then stand at that index and beyond.
    applied: LogId,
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
        self.replicated.has_applied(confirmation.applied).await;
        confirmation.expiring
    }

    /// The leader's part. It gives nothing unless this member leads a quorum.
    pub(super) async fn confirm(&self, alive: &[SessionId]) -> Option<Confirmation> {
        let renew = || self.deadlines.lock().renew(alive, self.clock.now());
        renew();
        let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        let applied = *linearizer.read_log_id().log_id();
        // Until this leader has applied a resume, it judges that session by its old timeout.
        timeout(ANSWER_WITHIN, self.replicated.has_applied(applied)).await.ok()?;
        Some(Confirmation { applied, expiring: renew() })
    }
}
