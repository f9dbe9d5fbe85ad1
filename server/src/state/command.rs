//! The commands that the Raft log holds.

use paddock_proto::{Identity, Password, SessionId, Zxid};
use serde::{Deserialize, Serialize};

use super::version::ClusterVersion;

/// A session, as used by one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub session: SessionId,
    /// The connection, named by the zxid at which it opened or resumed the session.
    pub connection: Zxid,
}

/// What is known about a new connection before it shows any credential.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Arrival {
    /// The number of the server that accepted the connection.
    pub server: u64,
    /// The identities that come with the connection itself, such as its address or its certificate.
    pub identities: Vec<Identity>,
}

/// One step of the state machine.
///
/// The log stores variants and fields by position, so never reorder them, and add new variants at
/// the end. A `ticket` lets the proposing member find the handshake that waits for the command. The
/// state ignores it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command<'a> {
    /// Opens a session, whose id is this command's zxid.
    OpenSession { ticket: u64, timeout_ms: u32, arrival: Arrival, password: Password },
    /// Moves a session to a new connection. The command is void unless `previous` still has the
    /// session, so a delayed resume cannot take the session back from a later connection.
    ResumeSession { ticket: u64, timeout_ms: u32, arrival: Arrival, previous: Caller },
    /// Adds an identity to a connection. The proposing member has derived the identity from the
    /// credential, so no password reaches the log.
    Authenticate {
        caller: Caller,
        identity: Identity,
        /// Whether the proposing member's configuration names this identity as the super user.
        is_super: bool,
    },
    /// A client's write.
    Write {
        caller: Caller,
        /// The client's frame without its xid. It may be malformed.
        #[serde(with = "serde_bytes")]
        request: &'a [u8],
    },
    /// Ends a session that the leader has not heard from within its timeout.
    ExpireSession(SessionId),
    /// Reaps the containers that have been empty since the zxid `emptied_by` or longer. If they are
    /// many, it reaps only the first.
    ReapContainers { emptied_by: Zxid },
    /// Reaps the TTL znodes that were due at or before this wall-clock time. If they are many, it
    /// reaps only the first.
    ReapTtlNodes { due_by_ms: i64 },
    /// Sets the data of `/zookeeper/config`, from which clients read the list of members.
    PublishMembers(&'a str),
    /// Sets the cluster settings. The first such command initialises the cluster, which opens it to
    /// clients. Later ones change the tree's limit, and their `token` is ignored.
    SetSettings { token: Password, max_tree_bytes: usize },
    /// Changes nothing, but marks a place in the log. Each member keeps a snapshot as of this place
    /// under the given number, so that their state hashes can be compared.
    HashState(u64),
    /// Puts later commands under the rules of this version. It never lowers the version.
    RaiseVersion(ClusterVersion),
}

impl Command<'_> {
    /// The connection that waits for this command's answer.
    pub fn caller(&self) -> Option<Caller> {
        match self {
            Self::Authenticate { caller, .. } | Self::Write { caller, .. } => Some(*caller),
            _ => None,
        }
    }

    /// Whether only the leader decides on this command, so that no member forwards it.
    pub fn is_leaders_own(&self) -> bool {
        match self {
            Self::ReapContainers { .. }
            | Self::ReapTtlNodes { .. }
            | Self::PublishMembers(_)
            | Self::SetSettings { .. }
            | Self::RaiseVersion(_) => true,
            Self::OpenSession { .. }
            | Self::ResumeSession { .. }
            | Self::Authenticate { .. }
            | Self::Write { .. }
            // `LocalCluster` forces an expiry through any member. A timeout is never forwarded.
            | Self::ExpireSession(_)
            | Self::HashState(_) => false,
        }
    }

    /// The ticket of the handshake that waits for this command.
    pub fn ticket(&self) -> Option<u64> {
        match self {
            Self::OpenSession { ticket, .. } | Self::ResumeSession { ticket, .. } => Some(*ticket),
            _ => None,
        }
    }
}
