//! ReadIndex, which makes a member's reads linearizable, and which also renews sessions' leases.
//!
//! One run of the protocol has four steps:
//!
//! 1. A member sends the leader the sessions that it has heard from.
//! 2. The leader notes the read index, and checks with a quorum that it still leads.
//! 3. The leader applies its log up to the read index. It then *confirms* each session that is
//!    still alive, which restarts that session's timeout in the [session
//!    tracker](super::session_tracker).
//! 4. The member applies its own log up to the read index. Its state then holds every write that
//!    was acknowledged anywhere before step 1.
//!
//! # The lease
//!
//! **A session that a ReadIndex confirms is not expired within its timeout from when that ReadIndex
//! began.** That time is the session's lease, and every lock rests on it. The member answers a ping
//! only after such a confirmation, so a client that gets the answer knows that its session lasts a
//! whole timeout from when it sent the ping. The argument needs clocks that run at about the same
//! rate, but never compares the readings of two clocks.
//!
//! A session that times out is ended by a log entry, which takes effect only if the leadership that
//! decided on it also appended it (`Progress::accept_batch`, in `raft`). So for any such expiry of
//! the session there are four cases:
//!
//! 1. *An earlier leader decided on it.* The entry lies before the read index, or is never
//!    committed. The leader has applied that far in step 3, so it finds the session ended and does
//!    not confirm it.
//! 2. *This leader decided on it before step 3.* Then the session is either marked as expiring or
//!    gone from the leader's state (the tracker's invariant 2). Step 3 looks at both under one pair
//!    of locks, and confirms neither. The asking member's own state proves nothing here: the expiry
//!    may lie beyond the read index, and that member may be far behind.
//! 3. *This leader decides on it after step 3.* Confirming restarted the timeout (invariant 1), and
//!    a session's timeout never shrinks, even when the session is resumed with a shorter one.
//! 4. *A later leader decides on it.* A quorum still followed this leader in step 2, so the later
//!    one was elected after the ReadIndex began. Either it counts the session's idle time from its
//!    election, or it goes on from its predecessor's count after a planned transfer. This leader
//!    had an entry committed before step 3, so no such chain of transfers can skip it, and it gave
//!    up its own count only after step 3 (invariant 3). Only lengths of time are passed on.
//!
//! An expiry that a test forces through `LocalCluster` is not a timeout, and respects no lease.

use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Clock, rare_branch};
use paddock_proto::SessionId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::session_tracker::{SessionTracker, Unconfirmed};
use crate::raft::{Leadership, LogId, Peers, RaftNode, Replicated, Request, RollbackGuard};
use crate::storage::MemberId;

const RETRY_AFTER: Duration = Duration::from_millis(20);

/// A leader that takes longer to apply its log gives no confirmation, and is asked again.
const APPLIED_WITHIN: Duration = Duration::from_secs(1);

pub struct ReadIndex {
    pub node: Arc<RaftNode>,
    pub replicated: Arc<Replicated>,
    pub peers: Arc<Peers>,
    pub rollback_guard: Arc<RollbackGuard>,
    /// It is locked after the state.
    pub session_tracker: Arc<Mutex<SessionTracker>>,
    pub clock: Arc<dyn Clock>,
}

/// The leader's answer.
#[derive(Serialize, Deserialize)]
pub struct Confirmation {
    /// What the asking member must have applied. An index alone would not do: this entry may never
    /// be committed, and an earlier leader's entries may then stand at that index and beyond.
    read_index: LogId,
    unconfirmed: Unconfirmed,
}

impl ReadIndex {
    /// Runs the protocol, and returns those of the `alive` sessions whose leases it has not
    /// renewed. It keeps trying for as long as there is no leader with a quorum. Cancel safe.
    pub async fn run(&self, alive: &[SessionId]) -> Unconfirmed {
        loop {
            if let Some(confirmation) = self.ask(self.leader_to_ask().await, alive).await {
                return self.apply(confirmation).await;
            }
        }
    }

    /// Waits until there is a leader for [`ReadIndex::ask`].
    pub async fn leader_to_ask(&self) -> Leadership {
        // A single voter needs no other member to lead, but may be an old copy from before others
        // joined.
        self.rollback_guard.until_cleared().await;
        self.node.known_leader().await
    }

    /// Steps 1 to 3 of [`ReadIndex::run`]. It gives nothing if the leader changes first.
    pub async fn ask(&self, leader: Leadership, alive: &[SessionId]) -> Option<Confirmation> {
        tokio::select! {
            biased;
            confirmation = self.ask_until_answered(leader.node_id, alive) => Some(confirmation),
            () = self.node.until_leader_changes(leader) => None,
        }
    }

    /// Step 4 of [`ReadIndex::run`].
    pub async fn apply(&self, confirmation: Confirmation) -> Unconfirmed {
        self.replicated.until_applied(confirmation.read_index).await;
        confirmation.unconfirmed
    }

    async fn ask_until_answered(&self, leader: MemberId, alive: &[SessionId]) -> Confirmation {
        loop {
            let answer = if leader == self.node.id() {
                self.confirm(alive).await
            } else {
                let request = Request::ReadIndex(alive.to_vec());
                let limit = self.node.timing.answer_limit();
                self.peers.call(leader, &request, limit).await.unwrap_or(None)
            };
            match answer {
                Some(confirmation) => return confirmation,
                None => sleep(RETRY_AFTER).await,
            }
        }
    }

    /// The leader's part, which is steps 2 and 3. It gives nothing unless this member leads a
    /// quorum, and has not begun to transfer its leadership.
    pub async fn confirm(&self, alive: &[SessionId]) -> Option<Confirmation> {
        // This touch promises nothing. It keeps the sessions from expiring while the quorum
        // answers.
        self.session_tracker.lock().touch(alive, self.clock.now());

        let read_index = self.node.read_index().await?;
        rare_branch!(DelayConfirmation.await);
        // Until the leader has applied this far, it may miss an earlier leader's expiry, or judge a
        // resumed session by its old timeout.
        timeout(APPLIED_WITHIN, self.replicated.until_applied(read_index)).await.ok()?;
        assert!(self.replicated.last_applied() >= Some(read_index));
        // The wait also ends at an entry of a later leader. This leadership may then have no entry
        // in the log, and so nothing would tell later leaders that it has confirmed a session.
        let leadership = self.replicated.succession_of(read_index.leader_id)?.leadership;

        let state = self.replicated.state.read();
        let mut session_tracker = self.session_tracker.lock();
        let unconfirmed = session_tracker.confirm(leadership, alive, &state, self.clock.now())?;
        Some(Confirmation { read_index, unconfirmed })
    }
}
