//! What an operator asks of a member, on its client port and without a session.
//!
//! Each end sends [`GREETING`], the caller first. It then sends one frame that holds a [`Call`] in JSON. The answer is a frame
//! that holds a `Result` of the request's own type and a [`Refusal`]. A backup follows its answer,
//! which is its length, as bare bytes.

use serde::{Deserialize, Serialize};

use crate::{SessionId, Zxid};

/// No handshake is as long as these bytes say.
pub const GREETING: &[u8; 4] = b"padm";

/// One request, and the administrator's credential if the caller has it.
#[derive(Serialize, Deserialize)]
pub struct Call {
    /// The credential.
    pub token: Option<String>,
    /// The request.
    pub request: Request,
}

/// What can be asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// It is answered with a [`ClusterStatus`].
    Status {
        /// Whether every member should hash its state, to see that they agree.
        compares_digests: bool,
    },
    /// It is answered with a list of [`SessionInfo`].
    Sessions,
    /// It needs the credential, and is answered with nothing.
    Manage(Order),
    /// It needs the credential.
    Backup,
}

/// A change to the cluster's members. Each names a server by its number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Admits a running server that has no data, or this cluster's.
    Add {
        /// Its number.
        server: u64,
        /// Where it listens for the other members. Without one, their configuration must say.
        address: Option<String>,
        /// Whether it stays without a vote. Otherwise it gets one when it has caught up.
        is_observer: bool,
    },
    /// Takes a server out.
    Remove(u64),
    /// Gives an observer a vote.
    Promote(u64),
    /// Makes this voter the leader, or else the most up-to-date one.
    TransferLeadership(Option<u64>),
}

/// Why a request was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Refusal {
    #[error("this needs the administrator's credential, and it is missing or wrong")]
    NotAuthorized,
    #[error("the member is out of touch with a leader that has a quorum; nothing was changed")]
    NoQuorum,
    #[error("{0}; nothing was changed")]
    Impossible(String),
    #[error("the change was not confirmed, and may yet take effect: {0}")]
    Unconfirmed(String),
}

/// What a member is to its cluster.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// The only member.
    Standalone,
    /// The leader, in touch with a quorum.
    Leader,
    /// A follower, in touch with the leader.
    Follower,
    /// A member without a vote, in touch with the leader.
    Observer,
}

/// What one member holds at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// `None` while it is out of touch with a leader that has a quorum.
    pub role: Option<Role>,
    /// Why it is not ready, if it is not. Once it is, the next member may be stopped.
    pub unready: Option<String>,
    /// How much longer the cluster serves nobody, while it waits for an earlier cluster's leases.
    pub closed_for_ms: Option<u64>,
    /// It rises with each election.
    pub term: u64,
    /// The version of the rules that it applies. Release 0.1.0 does not say, and reads as zero.
    #[serde(default)]
    pub cluster_version: u32,
    /// The last write that it has applied.
    pub zxid: Zxid,
    /// The nodes in the tree, counting the four that are always there.
    pub nodes: usize,
    /// Those of them that are ephemeral.
    pub ephemerals: usize,
    /// The tree's size, as its limit counts it.
    pub tree_bytes: usize,
    /// That limit.
    pub max_tree_bytes: usize,
    /// The sessions in the whole cluster.
    pub sessions: usize,
    /// This member's clients.
    pub connections: usize,
    /// Their watches.
    pub watches: usize,
    /// Their requests that have no answer yet.
    pub outstanding: usize,
    /// The replies that it has sent.
    pub replies: u64,
    /// How long those took, all together, in microseconds.
    pub latency_micros: u64,
    /// The watch events that it has sent.
    pub events: u64,
}

/// The whole cluster, as one member can see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// The number of the member that was asked.
    pub asked: u64,
    /// By number. A server that lost its disk is there twice, until it has replaced its old self.
    pub members: Vec<MemberStatus>,
    /// Whether the members that gave a digest hold the same state. `None` if none did.
    pub digests_agree: Option<bool>,
}

/// One member of a [`ClusterStatus`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberStatus {
    /// Its number.
    pub id: u64,
    /// Where it listens for the other members. A single node does not.
    pub address: Option<String>,
    /// Whether it counts towards a quorum.
    pub votes: bool,
    /// Whether it is meant to stay without a vote. One that is not, and has none, is catching up.
    pub is_observer: bool,
    /// How many writes it is behind the foremost member. `None` if it did not answer.
    pub lag: Option<u64>,
    /// Whether its digest is the one that most members have. `None` if it gave none.
    pub digest_agrees: Option<bool>,
    /// `None` if it did not answer.
    pub status: Option<Status>,
}

impl MemberStatus {
    /// Whether it answered, and said that it is ready.
    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.role.is_some() && status.unready.is_none())
    }
}

impl ClusterStatus {
    /// The member that leads, if one does.
    pub fn leader(&self) -> Option<u64> {
        let leads = |status: &&Status| matches!(status.role, Some(Role::Leader | Role::Standalone));
        let leaders = self
            .members
            .iter()
            .filter_map(|one| Some((one.status.as_ref().filter(leads)?.term, one.id)));
        leaders.max().map(|(_, id)| id)
    }
}

/// One session. Without the credential, only those whose ephemeral nodes anyone may read are listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionInfo {
    /// Its id.
    pub id: SessionId,
    /// How many ephemeral nodes it has. Without the credential, only those that anyone may read count.
    pub ephemerals: usize,
    /// Its timeout, which takes the credential to see.
    pub timeout_ms: Option<u64>,
    /// Its client's address and names, as `scheme:name`, which take the credential to see.
    pub identities: Vec<String>,
}
