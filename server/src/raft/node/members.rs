//! Reading and changing the membership.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use openraft::{ChangeMembers, Instant as _, LogIdOptionExt, Precondition, RaftMetrics};
use paddock_platform::rare_branch;
use tokio::time::timeout;

use super::RaftNode;
use crate::raft::election_timer::LEADER_LEASE;
use crate::raft::membership::{Membership, MembershipChange, Replication};
use crate::raft::timing::Timing;
use crate::raft::types::{LogId, MemberInfo, Types};
use crate::storage::MemberId;

/// How long a fast cluster has to commit a membership change, which may still commit afterwards.
const CHANGE_WITHIN: Duration = Duration::from_secs(5);

impl RaftNode {
    pub fn membership(&self) -> Membership {
        self.read_metrics(|metrics| {
            let stored = &metrics.membership_config;
            Membership {
                version: *stored.log_id(),
                is_applied: *stored.log_id() <= metrics.last_applied,
                replication: replication_in(metrics, &self.timing),
                ..self.view_of(stored.membership())
            }
        })
    }

    /// The membership that the log held at the start. [`RaftNode::membership`] may not show it yet.
    pub async fn stored_membership(&self) -> io::Result<Membership> {
        let stored = self.raft.with_raft_state(|state| state.membership_state.effective().clone());
        let stored = stored.await.map_err(io::Error::other)?;
        Ok(self.view_of(stored.membership()))
    }

    /// The members and voters alone, with nothing about the log.
    fn view_of(&self, membership: &openraft::Membership<MemberId, MemberInfo>) -> Membership {
        Membership {
            own_id: self.id,
            members: membership.nodes().map(|(member, info)| (*member, info.clone())).collect(),
            voter_sets: membership.get_joint_config().clone(),
            ..Membership::default()
        }
    }

    /// Whether a committed membership makes this member a voter, or an observer that needs no vote.
    /// During joint consensus a replaced voter still counts, so the member must be in both sets.
    pub fn is_voter_or_observer(&self) -> bool {
        let added_at = *self.added_at.lock();
        self.read_metrics(|metrics| {
            let is_outdated = *metrics.committed_membership_config.log_id() < added_at;
            let committed = metrics.committed_membership_config.membership();
            let votes = committed.get_joint_config().iter().all(|set| set.contains(&self.id));
            !is_outdated
                && committed.get_node(&self.id).is_some_and(|info| info.is_observer || votes)
        })
    }

    /// Notes the committed entry that has added this member again. The member may not have heard
    /// of its removal, and must not count on the vote that an earlier membership gave it.
    pub fn note_addition(&self, entry: LogId) {
        let mut added_at = self.added_at.lock();
        *added_at = added_at.max(Some(entry));
    }

    /// Makes a change that was decided on the basis of `seen`, and returns its last entry. It fails
    /// if the membership has changed since, if this member does not lead, or if the change is not
    /// committed in time.
    pub async fn change_membership(
        &self,
        seen: &Membership,
        change: MembershipChange,
    ) -> io::Result<LogId> {
        rare_branch!(DelayMembershipChange.await);
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: seen.version };
        let keeps_old_voters_as_learners = false;
        let change = ChangeMembers::from(change);
        let changing =
            self.raft.change_membership_if(change, keeps_old_voters_as_learners, [unchanged]);
        // Joint consensus takes two commits.
        let committed = timeout(CHANGE_WITHIN + 2 * self.timing.commit_time(), changing)
            .await?
            .map_err(io::Error::other)?;

        let membership = self.membership();
        let voters = membership.voters();
        let learners = &BTreeSet::from_iter(membership.ids()) - &voters;
        let list = |members: &BTreeSet<MemberId>| {
            Vec::from_iter(members.iter().map(MemberId::to_string)).join(" ")
        };
        tracing::info!(
            "the voters are now [{}], and the other members [{}]",
            list(&voters),
            list(&learners)
        );
        Ok(committed.log_id)
    }
}

fn replication_in(metrics: &RaftMetrics<Types>, timing: &Timing) -> Replication {
    // The time is that of the request, and the next one leaves only when the answer has come.
    let limit_for = |member| LEADER_LEASE + 2 * timing.round_trip(member).unwrap_or_default();
    let matched = metrics.replication.iter().flatten();
    let answers = metrics.heartbeat.iter().flatten();
    Replication {
        log_length: metrics.last_log_index.map_or(0, |last| last + 1),
        matched_lengths: matched.map(|(member, last)| (*member, last.next_index())).collect(),
        in_touch: answers
            .filter(|(member, asked)| asked.is_some_and(|at| at.elapsed() < limit_for(**member)))
            .map(|(member, _)| *member)
            .collect(),
    }
}
