//! What an operator asks of a member, on its client port and without a session.
//!
//! Each end sends [`GREETING`], the caller first. The caller then sends one frame that holds a
//! [`Call`] in JSON. The answer is a frame that holds a `Result` in JSON, with either the type that
//! the [`Request`] names or a [`Refusal`]. The answer to a backup is its length, and the backup
//! follows as bare bytes.

use serde::{Deserialize, Serialize};

use crate::{SessionId, Zxid};

/// The first bytes of an operator's connection. Read as a frame's length they are far too large for
/// a handshake, so the two cannot be confused.
pub const GREETING: &[u8; 4] = b"padm";

/// One request, and the administrator's credential if the caller has it.
#[derive(Serialize, Deserialize)]
pub struct Call {
    /// The administrator's credential.
    pub token: Option<String>,
    /// What the operator asks for.
    pub request: Request,
}

/// The output leaves out the credential.
impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Call").field("request", &self.request).finish_non_exhaustive()
    }
}

/// What an operator can ask for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Asks for a [`ClusterStatus`].
    Status {
        /// Whether every member should compute its state hash, to check that they agree.
        compares_digests: bool,
    },
    /// Asks for a list of [`SessionInfo`].
    Sessions,
    /// Changes the membership or the leader. This needs the credential, and the answer is empty.
    Manage(Order),
    /// Asks for a backup. This needs the credential.
    Backup,
}

/// A membership change or a transfer of leadership. Servers are named by their numbers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Order {
    /// Adds a running server. Its data directory must be empty or belong to this cluster.
    Add {
        /// The server's number.
        server: u64,
        /// Where the server listens for the other members. If this is absent, their configuration
        /// must list the server.
        address: Option<String>,
        /// Whether the server stays a learner for good. Otherwise it becomes a voter once it has
        /// caught up.
        is_observer: bool,
    },
    /// Removes a member.
    Remove(u64),
    /// Makes an observer a voter.
    Promote(u64),
    /// Makes this voter the leader. If none is named, the most up-to-date voter is chosen.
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

/// A member's role in its cluster.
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
    /// A learner, which is a member without a vote, in touch with the leader.
    Observer,
}

/// What one member reports about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The member's role, or `None` while it is out of touch with a leader that has a quorum.
    pub role: Option<Role>,
    /// Why the member is not ready, if it is not. In a rolling restart, the next member may be
    /// stopped once this one is ready.
    pub unready: Option<String>,
    /// How much longer the cluster serves nobody, while it waits for an earlier cluster's leases.
    pub closed_for_ms: Option<u64>,
    /// The Raft term, which rises with each election.
    pub term: u64,
    /// The cluster version in force. Release 0.1.0 does not report one, which reads as zero.
    #[serde(default)]
    pub cluster_version: u32,
    /// The zxid of the last write that the member has applied.
    pub zxid: Zxid,
    /// The number of znodes, including the four reserved ones.
    pub nodes: usize,
    /// The number of ephemeral znodes.
    pub ephemerals: usize,
    /// The size of the tree, as counted against `max_tree_bytes`.
    pub tree_bytes: usize,
    /// The limit on the size of the tree.
    pub max_tree_bytes: usize,
    /// The number of sessions in the whole cluster.
    pub sessions: usize,
    /// The number of clients that are connected to this member.
    pub connections: usize,
    /// The number of watches that those clients have set.
    pub watches: usize,
    /// The number of their requests that have no reply yet.
    pub outstanding: usize,
    /// The number of replies that the member has sent.
    pub replies: u64,
    /// The sum of the latencies of those replies, in microseconds.
    pub latency_micros: u64,
    /// The number of watch events that the member has sent.
    pub events: u64,
    /// What is wrong with the member, though it may be ready. Release 0.1.0 reports nothing here.
    #[serde(default)]
    pub problems: Vec<Problem>,
}

/// Something that a member finds wrong, and that an operator may want to put right.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// One of `slow_disk`, `far_peer`, `lagging_follower` and `voters_differ`. Later releases may
    /// add more.
    pub kind: String,
    /// The other server that the problem is about, if there is one.
    pub server: Option<u64>,
    /// What is wrong, with its figures.
    pub message: String,
}

/// The whole cluster, as one member can see it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// The number of the member that was asked.
    pub asked: u64,
    /// The members, sorted by number. A server that lost its disk is listed twice until it has
    /// replaced its old self.
    pub members: Vec<MemberStatus>,
    /// Whether all the state hashes that were reported are equal, or `None` if none was reported.
    pub digests_agree: Option<bool>,
}

/// One member of a [`ClusterStatus`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemberStatus {
    /// The member's number.
    pub id: u64,
    /// Where the member listens for the other members. A standalone server has no such address.
    pub address: Option<String>,
    /// Whether the member is a voter, and so counts towards a quorum.
    pub votes: bool,
    /// Whether the member is meant to stay a learner. Any other learner is still catching up.
    pub is_observer: bool,
    /// How many zxids the member is behind the most advanced one, or `None` if it did not answer.
    pub lag: Option<u64>,
    /// Whether the member's state hash is the most common one, or `None` if it reported none.
    pub digest_agrees: Option<bool>,
    /// The member's own report, or `None` if it did not answer.
    pub status: Option<Status>,
}

impl MemberStatus {
    /// Whether the member answered and said that it is ready.
    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.role.is_some() && status.unready.is_none())
    }
}

impl ClusterStatus {
    /// The number of the leader, if there is one. If two members claim to lead, the one with the
    /// higher term does.
    pub fn leader(&self) -> Option<u64> {
        let claims = self.members.iter().filter_map(|member| {
            let status = member.status.as_ref()?;
            let leads = matches!(status.role, Some(Role::Leader | Role::Standalone));
            leads.then_some((status.term, member.id))
        });
        claims.max().map(|(_, id)| id)
    }
}

/// One session. A caller without the credential is shown only the sessions that have an ephemeral
/// node that anyone may read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SessionInfo {
    /// The session's id.
    pub id: SessionId,
    /// The number of its ephemeral nodes. Without the credential, only those that anyone may read
    /// count.
    pub ephemerals: usize,
    /// The session's timeout. It is shown only to a caller with the credential.
    pub timeout_ms: Option<u64>,
    /// The client's address and user names, as `scheme:name`. They are shown only to a caller with
    /// the credential.
    pub identities: Vec<String>,
}
