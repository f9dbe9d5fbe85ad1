//! openraft's types, filled in for Paddock.

use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use serde::{Deserialize, Serialize};

use super::batch::{Leadership, Proposal};
use super::runtime::ScopedRuntime;
use crate::storage::MemberId;

openraft::declare_raft_types!(
    pub Types:
        D = Proposal,
        R = (),
        NodeId = MemberId,
        Node = MemberInfo,
        LeaderId = Leadership,
        AsyncRuntime = ScopedRuntime,
);

pub type Entry = EntryOf<Types>;

/// An entry's leadership and index. Ids compare by leadership first.
pub type LogId = LogIdOf<Types>;

/// The leadership that a member supports. The vote is `committed` once that candidate has won.
pub type Vote = VoteOf<Types>;

pub type SnapshotMeta = SnapshotMetaOf<Types>;

/// What the membership records about one member, besides whether it votes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberInfo {
    /// An observer stays a learner for good. Any other learner gets a vote once it has caught up.
    pub is_observer: bool,
    /// Where the member listens for its peers. Only a member that joined after the bootstrap needs
    /// this, since the first members all list each other in their configurations.
    pub address: Option<String>,
}
