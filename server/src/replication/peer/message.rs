//! What members say to each other.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest,
    VoteRequest,
};
use paddock_proto::admin::Order;
use paddock_proto::{ClusterId, SessionId};
use serde::{Deserialize, Serialize};

use super::key::Claim;
use crate::ServerId;
use crate::replication::Turn;
use crate::replication::state_file::Seed;
use crate::replication::types::{Batch, LogId, SnapshotMeta, Types, Vote};
use crate::replication::watermarks::Seen;
use crate::state::ClusterVersion;
use crate::storage::{MemberId, Watermark};

/// The versions of the members' protocol that this build speaks. A release must keep the newest one
/// of the release before it, so that upgrades can roll.
pub const PROTOCOLS: RangeInclusive<u32> = 2..=2;

/// Later versions only add fields at the end, so that every release can read it.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// The newest protocol that the caller speaks. The callee chooses the highest that both have.
    pub protocol: u32,
    pub cluster: Option<ClusterId>,
    pub from: MemberId,
    /// Whom the caller wants.
    pub server: ServerId,
    /// The rest of that member's id. A caller without it gets an introduction and nothing more.
    pub disk: Option<u64>,
    pub oldest_protocol: u32,
    pub claim: Option<Claim>,
    pub standing: Standing,
}

/// What each end tells the other of itself in the handshake.
#[derive(Clone, Serialize, Deserialize)]
pub struct Standing {
    pub max_cluster_version: ClusterVersion,
    pub watermark: Watermark,
    /// How far it has seen the other members come.
    pub seen: Seen,
    /// The longest lease that these servers may have granted, if it knows that they have served.
    pub longest_lease: Option<Duration>,
}

/// An introduction, or why the caller is turned away.
pub type Welcome = Result<Introduction, String>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Introduction {
    /// The protocol that this connection speaks from here on.
    pub protocol: u32,
    pub standing: Standing,
    pub member: MemberId,
    pub cluster: Option<ClusterId>,
    pub has_log: bool,
    pub seed: Option<Seed>,
    /// The servers in its configuration, and those of them that do not vote.
    pub servers: BTreeSet<ServerId>,
    pub observers: BTreeSet<ServerId>,
}

impl Introduction {
    /// Says why the server cannot join this cluster, if it cannot.
    pub fn check_can_join(
        &self,
        cluster: Option<ClusterId>,
        version: ClusterVersion,
    ) -> Result<(), String> {
        let has_other_data =
            if self.has_log { self.cluster != cluster } else { self.seed.is_some() };
        if has_other_data {
            return Err(
                "has data from another cluster; empty its data directory to let it join".into()
            );
        }
        if self.standing.max_cluster_version < version {
            return Err(format!(
                "cannot follow cluster version {version}; upgrade it to let it join"
            ));
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Heartbeat(AppendEntriesRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// From here on, the connection carries a stream of entries and an [`Appended`] for each part.
    Replicate,
    /// The file follows in chunks, and then an empty one.
    Snapshot(Vote, SnapshotMeta),
    /// It is answered with the member's seed, in chunks likewise.
    Seed,
    /// A follower's batch. It has no answer: the follower sees it applied, or sends it again.
    Append(Batch),
    /// The leader's part of a barrier.
    Confirm(Vec<SessionId>),
    /// It has no answer.
    Turn(Turn),
    Status,
    /// The digest of the state at this audit.
    Digest(u64),
    /// An operator's order for the leader, and the membership under which it was taken.
    Manage(Order, Option<LogId>),
}

/// openraft's [`AppendResult`], which has no serde form of its own.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum Appended {
    UpTo(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(matched) => Self::UpTo(matched),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::UpTo(matched) => Ok(matched),
            Appended::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}
