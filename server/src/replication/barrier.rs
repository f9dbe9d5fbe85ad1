//! The read barrier (Raft's ReadIndex), which also renews sessions' leases.
//!
//! The asking member names the sessions that it has heard from. The leader confirms with a quorum that
//! it still leads, applies its log up to the read index, and judges each session. The asking member
//! then applies the log as far. So its state holds every write that was acknowledged anywhere before
//! the barrier began.
//!
//! # The lease
//!
//! **A session that a barrier confirms is not expired within its timeout from when that barrier
//! began.** Locks rest on this. An expiry is a log entry that counts only if the leadership that
//! decided on it also appended it, so there are four cases:
//!
//! 1. *An earlier leader decided on it.* The entry lies before the read index, or is never committed.
//!    The leader has applied that far when it judges, so it finds the session ended.
//! 2. *This leader decided on it before it judged.* Then the session is either marked as expiring or
//!    gone from the leader's state ([`deadlines`](super::deadlines), invariant 2). Both are read in one
//!    step, and neither is confirmed. The asking member's own state proves nothing here: the expiry
//!    may lie beyond the read index, and that member may be far behind.
//! 3. *This leader decides on it later.* Judging restarted the session's timeout (invariant 1).
//! 4. *A later leader decides on it.* A quorum still followed this one after the barrier began, so
//!    that one was elected later still, and gave the session a whole timeout (invariant 3).

use std::time::Duration;

use openraft::ReadPolicy;
use paddock_proto::SessionId;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::Replica;
use super::deadlines::Unconfirmed;
use super::peer::Request;
use super::types::LogId;

const RETRY_AFTER: Duration = Duration::from_millis(20);

/// Longer than the leader takes to give up on its quorum.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Confirmation {
    /// What the asking member must have applied. Its index alone would not do: the entry may never be
    /// committed, and an earlier leader's entries may then stand at that index and beyond.
    read_index: LogId,
    unconfirmed: Unconfirmed,
}

impl Replica {
    /// Passes a barrier, and returns those of `alive` that it does not confirm. It keeps trying for as
    /// long as there is no leader with a quorum.
    pub async fn barrier(&self, alive: Vec<SessionId>) -> Unconfirmed {
        // A single voter needs no other member to lead, but may be an old copy of one that has some.
        self.peers.is_cleared.wait().await;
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
        self.replicated.has_applied(confirmation.read_index).await;
        confirmation.unconfirmed
    }

    /// The leader's part. It gives nothing unless this member leads a quorum.
    pub(super) async fn confirm(&self, alive: &[SessionId]) -> Option<Confirmation> {
        // This promises nothing. It keeps the sessions from expiring while the quorum answers.
        self.deadlines.lock().touch(alive, self.clock.now());

        let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        let read_index = *linearizer.read_log_id().log_id();
        // Until then the leader misses earlier expiries, and judges a resumed session by its old timeout.
        timeout(ANSWER_WITHIN, self.replicated.has_applied(read_index)).await.ok()?;
        assert!(*self.replicated.applied.borrow() >= Some(read_index));

        let state = self.replicated.state.read();
        let mut deadlines = self.deadlines.lock();
        let unconfirmed = deadlines.confirm(alive, &state, self.clock.now());
        Some(Confirmation { read_index, unconfirmed })
    }
}
