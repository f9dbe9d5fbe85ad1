//! The membership as plain data, so that decisions about it are pure and need no openraft.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;

use super::types::{LogId, MemberInfo};
use crate::ServerId;
use crate::storage::MemberId;

/// A member that lacks fewer entries than this has caught up. Each entry is a whole batch and few
/// are in flight, so such a member would add no delay as a voter.
pub const CAUGHT_UP_WITHIN_ENTRIES: u64 = 64;

/// The latest membership in one member's log, at one moment. It need not be committed.
#[derive(Clone, Debug, Default)]
pub struct Membership {
    /// The member whose view this is.
    pub own_id: MemberId,
    /// The entry that made this membership.
    pub version: Option<LogId>,
    /// Whether that entry has been applied.
    pub is_applied: bool,
    /// The voters and the learners.
    pub members: BTreeMap<MemberId, MemberInfo>,
    /// The one set of voters, or during joint consensus the old set and then the new.
    pub voter_sets: Vec<BTreeSet<MemberId>>,
    /// Only a leader knows this, and elsewhere it is empty.
    pub replication: Replication,
}

/// How a leader's followers and learners are doing.
#[derive(Clone, Debug, Default)]
pub struct Replication {
    /// The index after the leader's last entry.
    pub log_length: u64,
    /// How much of that log each member is known to have.
    pub matched_lengths: BTreeMap<MemberId, u64>,
    /// The members that have answered within an election timeout.
    pub in_touch: BTreeSet<MemberId>,
}

impl Membership {
    /// Every member that votes, in the old set or the new.
    pub fn voters(&self) -> BTreeSet<MemberId> {
        self.voter_sets.iter().flatten().copied().collect()
    }

    pub fn ids(&self) -> impl Iterator<Item = MemberId> {
        self.members.keys().copied()
    }

    pub fn servers(&self) -> BTreeSet<ServerId> {
        self.ids().map(|member| member.server).collect()
    }

    /// The servers that vote, or will once they have caught up.
    pub fn participants(&self) -> BTreeSet<ServerId> {
        let participants = self.members.iter().filter(|(_, info)| !info.is_observer);
        participants.map(|(member, _)| member.server).collect()
    }

    pub fn contains(&self, member: MemberId) -> bool {
        self.members.contains_key(&member)
    }

    /// The members that are this server. There are two while one with a new disk replaces its old
    /// self.
    pub fn members_of(&self, server: ServerId) -> BTreeSet<MemberId> {
        self.ids().filter(|member| member.server == server).collect()
    }

    /// The set of voters that joint consensus leads to, if the cluster is in joint consensus.
    pub fn joint_target(&self) -> Option<&BTreeSet<MemberId>> {
        self.voter_sets.last().filter(|_| self.voter_sets.len() > 1)
    }

    /// Whether the last change has yet to be applied, or has reached only joint consensus.
    pub fn is_changing(&self) -> bool {
        !self.is_applied || self.joint_target().is_some()
    }

    pub fn is_in_touch(&self, member: MemberId) -> bool {
        member == self.own_id || self.replication.in_touch.contains(&member)
    }

    /// Whether hung disks keep this leader from committing, while another member might commit
    /// without them. A follower whose disk hangs still answers, so the leader keeps its quorum.
    pub fn should_give_way(&self, has_hung_disk: impl Fn(MemberId) -> bool) -> bool {
        let helps = |voter| self.is_in_touch(voter) && !has_hung_disk(voter);
        let is_held_up = self.is_quorum(|voter| self.is_in_touch(voter)) && !self.is_quorum(helps);
        // Voters that this leader cannot reach hold an election without being told to.
        let has_sound_follower =
            self.voters().into_iter().any(|voter| voter != self.own_id && helps(voter));
        is_held_up && has_sound_follower && self.is_quorum(|voter| !has_hung_disk(voter))
    }

    /// Whether the members that `counts` picks are a majority of each set of voters.
    fn is_quorum(&self, counts: impl Fn(MemberId) -> bool) -> bool {
        let count = |voters: &BTreeSet<_>| voters.iter().filter(|voter| counts(**voter)).count();
        self.voter_sets.iter().all(|voters| count(voters) > voters.len() / 2)
    }

    /// How many of the leader's entries the member lacks.
    pub fn lag(&self, member: MemberId) -> u64 {
        let matched = self.replication.matched_lengths.get(&member).copied().unwrap_or(0);
        self.replication.log_length.saturating_sub(matched)
    }

    pub fn has_caught_up(&self, member: MemberId) -> bool {
        // However short the log is, a member that has none of it has not caught up.
        let max_lag = CAUGHT_UP_WITHIN_ENTRIES.min(self.replication.log_length);
        self.is_in_touch(member) && self.lag(member) < max_lag
    }

    /// The most up-to-date other voter that is in touch. With `wanted`, only that server is
    /// considered.
    pub fn best_successor(&self, wanted: Option<ServerId>) -> Option<MemberId> {
        self.voters()
            .into_iter()
            .filter(|voter| *voter != self.own_id && self.is_in_touch(*voter))
            .filter(|voter| wanted.is_none_or(|server| voter.server == server))
            .min_by_key(|voter| self.lag(*voter))
    }
}

/// One membership change. Any change to the voters goes through joint consensus.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MembershipChange {
    /// Adds a learner, and removes the learners that it replaces.
    AddLearner {
        member: MemberId,
        info: MemberInfo,
        replaces: BTreeSet<MemberId>,
    },
    /// Makes exactly these members the voters. A voter that is left out leaves the cluster.
    SetVoters(BTreeSet<MemberId>),
    /// Gives a learner a vote, and new info.
    Promote {
        member: MemberId,
        info: MemberInfo,
    },
    UpdateInfo {
        member: MemberId,
        info: MemberInfo,
    },
    /// Removes members, whether they vote or not.
    Remove {
        members: BTreeSet<MemberId>,
        remaining_voters: BTreeSet<MemberId>,
    },
}

impl From<MembershipChange> for ChangeMembers<MemberId, MemberInfo> {
    fn from(change: MembershipChange) -> Self {
        let set_info = |member, info| Self::SetNodes([(member, info)].into());
        match change {
            MembershipChange::AddLearner { member, info, replaces } => {
                Self::Batch(vec![Self::RemoveNodes(replaces), set_info(member, info)])
            }
            MembershipChange::SetVoters(voters) => Self::ReplaceAllVoters(voters),
            MembershipChange::Promote { member, info } => {
                Self::Batch(vec![set_info(member, info), Self::AddVoterIds([member].into())])
            }
            MembershipChange::UpdateInfo { member, info } => set_info(member, info),
            MembershipChange::Remove { members, remaining_voters } => Self::Batch(vec![
                Self::ReplaceAllVoters(remaining_voters),
                Self::RemoveNodes(members),
            ]),
        }
    }
}
