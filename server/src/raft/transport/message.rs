//! What members say to each other. Fields and variants are encoded by their position.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest,
    VoteRequest,
};
use paddock_proto::admin::Order;
use paddock_proto::{ClusterId, SessionId, Zxid};
use serde::{Deserialize, Serialize};

use super::key::KeyLocation;
use crate::ServerId;
use crate::raft::batch::{Batch, Leadership};
use crate::raft::state_file::BootstrapSummary;
use crate::raft::types::{LogId, SnapshotMeta, Types, Vote};
use crate::raft::watermarks::SeenWatermarks;
use crate::state::ClusterVersion;
use crate::storage::{MemberId, Watermark};

/// The versions of the members' protocol that this build speaks. A release must keep the newest one
/// of the release before it, so that upgrades can roll.
pub const PROTOCOLS: RangeInclusive<u32> = 2..=2;

/// The caller's first message. Later protocols only add fields at the end, so every release can
/// read it.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// The newest protocol that the caller speaks. The callee chooses the highest that both have.
    pub protocol: u32,
    pub cluster: Option<ClusterId>,
    pub from: MemberId,
    /// The server that the caller wants.
    pub to_server: ServerId,
    /// The rest of that member's id. A caller without it gets an introduction and nothing more.
    pub to_disk: Option<u64>,
    pub oldest_protocol: u32,
    pub key_location: Option<KeyLocation>,
    pub report: SelfReport,
}

/// The first message of a [tunnel](super::tunnel). The answer is a `Result<(), String>`.
#[derive(Serialize, Deserialize)]
pub struct TunnelHello {
    /// This is [`TUNNEL`], where a [`Hello`] has its protocol.
    pub marker: u32,
    pub from: ServerId,
    pub to_server: ServerId,
    pub key_location: Option<KeyLocation>,
}

/// No version of the members' protocol has this number.
pub const TUNNEL: u32 = 0;

/// What each end tells the other of itself in the handshake.
#[derive(Clone, Serialize, Deserialize)]
pub struct SelfReport {
    pub max_cluster_version: ClusterVersion,
    pub watermark: Watermark,
    pub seen: SeenWatermarks,
    /// The longest lease that these servers may have granted, if the sender knows that they have
    /// served.
    pub longest_lease: Option<Duration>,
    /// The cluster that the sender last learnt has been initialised.
    pub initialised_cluster: Option<ClusterId>,
}

/// The callee's answer to a [`Hello`]: who it is, or why it turns the caller away.
pub type HelloAnswer = Result<Introduction, String>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Introduction {
    /// The protocol that this link speaks from here on.
    pub protocol: u32,
    pub report: SelfReport,
    pub member: MemberId,
    pub cluster: Option<ClusterId>,
    pub has_log: bool,
    pub bootstrap_snapshot: Option<BootstrapSummary>,
    /// The servers in its configuration.
    pub servers: BTreeSet<ServerId>,
    /// Those of them that are configured as observers.
    pub observers: BTreeSet<ServerId>,
}

impl Introduction {
    /// Says why the server cannot join a cluster with this id and version, if it cannot.
    pub fn check_can_join(
        &self,
        cluster: Option<ClusterId>,
        version: ClusterVersion,
    ) -> Result<(), String> {
        let has_other_data =
            if self.has_log { self.cluster != cluster } else { self.bootstrap_snapshot.is_some() };
        if has_other_data {
            return Err(
                "has data from another cluster; empty its data directory to let it join".into()
            );
        }
        if self.report.max_cluster_version < version {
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
    Heartbeat {
        request: AppendEntriesRequest<Types>,
        /// It is false if the sender has lost its quorum, or its disk hangs.
        can_lead: bool,
    },
    TransferLeader(TransferLeaderRequest<Types>),
    /// From here on, the link carries a stream of AppendEntries, and an [`AppendAnswer`] for each.
    Replicate,
    /// The snapshot's file follows.
    InstallSnapshot(Vote, SnapshotMeta),
    /// The answer is the callee's bootstrap snapshot, as a file.
    FetchBootstrapSnapshot,
    /// A batch for the leader to append. It has no answer: the sender sees it applied, or sends it
    /// again.
    Propose(Batch),
    /// Asks the leader for a read index, and to renew the leases of these sessions.
    ReadIndex(Vec<SessionId>),
    /// A hint has no answer.
    HandOff(HandOffHint),
    Status,
    /// Asks for the hash of the state as of the command with this request id.
    StateHash(u64),
    /// An operator's order for the leader, and the version of the membership under which it was
    /// taken.
    Manage(Order, Option<LogId>),
    /// The callee answers at once, with a report on its disk.
    Probe,
    /// A leader sends these to its successor. The answer is empty.
    IdleTimes(IdleTimes),
    /// Asks the leader whether a session's close that takes so much work may be proposed.
    PermitClose(usize),
    /// Tells the callee which committed entry has added it again. The answer is empty.
    Added(LogId),
}

/// For how long each session had been silent when a leadership stopped confirming sessions.
#[derive(Clone, Serialize, Deserialize)]
pub struct IdleTimes {
    pub leadership: Leadership,
    pub idle_ms: Vec<(SessionId, u32)>,
}

/// Tells a member that one of its clients' contenders has its turn, ahead of the commit that will
/// show it.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(Clone, PartialEq, Hash))]
pub struct HandOffHint {
    /// The contender's znode.
    pub path: String,
    pub czxid: Zxid,
    /// The receiver may act on the hint only once it has applied this much.
    pub as_of: Zxid,
}

/// openraft's [`AppendResult`], which has no serde form of its own.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum AppendAnswer {
    MatchesUpTo(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for AppendAnswer {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(matched) => Self::MatchesUpTo(matched),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<AppendAnswer> for AppendResult<Types> {
    fn from(answer: AppendAnswer) -> Self {
        match answer {
            AppendAnswer::MatchesUpTo(matched) => Ok(matched),
            AppendAnswer::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            AppendAnswer::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}
