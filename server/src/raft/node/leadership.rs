//! Who leads, as far as this member knows, and how it campaigns or transfers its leadership.

use std::io;
use std::time::Duration;

use futures_util::future::join;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics, ServerState};
use paddock_platform::planted_bug;
use paddock_proto::admin::Role;
use parking_lot::MutexGuard;
use tokio::time::{Instant, timeout};

use super::RaftNode;
use crate::raft::batch::Leadership;
use crate::raft::election_timer::{ElectionTimer, LEADER_LEASE, Slowness};
use crate::raft::openraft_config::PROPOSALS_TAKEN_FOR;
use crate::raft::types::{Types, Vote};
use crate::storage::MemberId;

// These limits are for a fast cluster. Each use adds the time that `Timing` has measured.

/// How long a proposal is held back for a quorum to answer the leader.
const QUORUM_WITHIN: Duration = Duration::from_millis(200);

/// How long a leader waits for its successor to take over.
const TRANSFER_WITHIN: Duration = Duration::from_secs(1);

impl RaftNode {
    pub fn term(&self) -> u64 {
        self.read_metrics(|metrics| metrics.current_term)
    }

    /// The last leader that this member has heard of, which may have been deposed since.
    pub fn leader(&self) -> Option<MemberId> {
        let vote = self.read_metrics(|metrics| metrics.vote);
        vote.committed.then_some(vote.leader_id.node_id)
    }

    /// This member's role, or `None` while it is out of touch with a leader that has a quorum.
    pub fn role(&self) -> Option<Role> {
        if self.leadership_with_quorum().is_some() {
            let members = self.read_metrics(|metrics| metrics.membership_config.nodes().count());
            return Some(if members == 1 { Role::Standalone } else { Role::Leader });
        }
        // A member whose own disk holds it back has no more time than any other.
        let limit = 2 * (LEADER_LEASE + self.timing.commit_time());
        let has_leader =
            self.election_timer().leader_heard_at().is_some_and(|at| at.elapsed() < limit);
        if !has_leader || self.followed_vote().is_none() {
            return None;
        }
        let votes = self.raft.voter_ids().any(|voter| voter == self.id);
        Some(if votes { Role::Follower } else { Role::Observer })
    }

    /// This member's leadership, if it leads and a quorum has answered it lately. A leader that is
    /// cut off never steps down, so only its followers' answers can tell.
    pub fn leadership_with_quorum(&self) -> Option<Leadership> {
        let limit = LEADER_LEASE + self.timing.commit_time();
        self.read_metrics(|metrics| {
            self.leads_quorum(metrics, limit).then_some(metrics.vote.leader_id)
        })
    }

    /// The vote of this member's leader, unless that is this member itself.
    pub(in crate::raft) fn followed_vote(&self) -> Option<Vote> {
        self.log.vote().filter(|vote| vote.committed && vote.leader_id.node_id != self.id)
    }

    /// The timer, brought up to date.
    pub(in crate::raft) fn election_timer(&self) -> MutexGuard<'_, ElectionTimer> {
        let mut timer = self.election_timer.lock();
        let now = Instant::now();
        // The log shows a vote during its fsync, which the metrics do only afterwards.
        if let Some(vote) = self.log.vote() {
            timer.see_vote(vote, now);
        }
        let contact =
            self.read_metrics(|metrics| metrics.last_leader_contact.or(metrics.last_quorum_acked));
        if let Some(at) = contact {
            timer.hear_leader(now - at.elapsed());
        }
        timer
    }

    pub(in crate::raft) fn slowness(&self) -> Slowness {
        Slowness { round_trip: self.timing.exchange_time(), election: self.timing.election_time() }
    }

    /// Waits until some leader is known.
    pub async fn known_leader(&self) -> Leadership {
        self.until_vote(|vote| vote.committed).await.leader_id
    }

    /// Waits until this member no longer follows `leader`.
    pub async fn until_leader_changes(&self, leader: Leadership) {
        self.until_vote(|vote| *vote != Vote { leader_id: leader, committed: true }).await;
    }

    /// Waits until this member leads and a quorum has answered it lately, and fails if that takes
    /// long. Raft drops the proposals of a leader that is new or was paused until then, and only a
    /// timeout would show their sender.
    pub(super) async fn until_proposals_are_taken(&self) -> io::Result<()> {
        let takes_them = |metrics: &_| self.leads_quorum(metrics, PROPOSALS_TAKEN_FOR);
        if !self.read_metrics(takes_them) {
            let limit = QUORUM_WITHIN + self.timing.commit_time();
            let mut metrics = self.raft.metrics();
            timeout(limit, metrics.wait_until(takes_them)).await?.map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// Whether this member leads, and a quorum has answered a message that it sent `within` this
    /// time.
    fn leads_quorum(&self, metrics: &RaftMetrics<Types>, within: Duration) -> bool {
        let is_only_voter = metrics.membership_config.voter_ids().eq([self.id]);
        let has_quorum =
            is_only_voter || metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < within);
        planted_bug!(OldLeadersExpiry => let has_quorum = true);
        metrics.state == ServerState::Leader && has_quorum
    }

    /// Starts an election at once, in a new term.
    pub async fn campaign(&self) -> io::Result<()> {
        self.raft.trigger().elect(false).await.map_err(io::Error::other)
    }

    /// If this member leads, makes the most up-to-date voter that it can reach the leader. Returns
    /// whether another has taken over.
    pub async fn transfer_leadership(&self) -> bool {
        match self.membership().best_successor(None) {
            Some(successor) => {
                self.transfer_leadership_to(successor).await.is_some_and(|leader| leader != self.id)
            }
            None => false,
        }
    }

    /// Returns the next leader, if there is one in time. If the successor is too slow, that is
    /// another member, or this one again.
    pub async fn transfer_leadership_to(&self, successor: MemberId) -> Option<MemberId> {
        let own = self.leadership_with_quorum()?;
        self.raft.trigger().transfer_leader(successor).await.ok()?;
        let next = self.until_vote(|vote| vote.committed && vote.leader_id > own);
        let listener = self.transfer_listener.transfer_begun(own, successor);
        let limit = TRANSFER_WITHIN + self.timing.slowest_election_time();
        let (next, _) = join(timeout(limit, next), timeout(limit, listener)).await;
        Some(next.ok()?.leader_id.node_id)
    }

    /// Makes this member follow `leader`, as a heartbeat of that one would.
    #[cfg(test)]
    pub async fn follow(&self, leader: Leadership) {
        let heartbeat = openraft::raft::AppendEntriesRequest {
            vote: Vote { leader_id: leader, committed: true },
            prev_log_id: None,
            entries: Vec::new(),
            leader_commit: None,
        };
        self.raft.append_entries(heartbeat).await.unwrap().unwrap();
    }

    pub(super) async fn until_vote(&self, is_wanted: impl Fn(&Vote) -> bool + Send) -> Vote {
        let mut votes = self.raft.watch_vote_progress();
        match votes.wait_until(move |vote| vote.as_ref().is_some_and(&is_wanted)).await {
            Ok(Some(vote)) => vote,
            // Raft has stopped, which ends the member and every caller with it.
            _ => std::future::pending().await,
        }
    }
}
