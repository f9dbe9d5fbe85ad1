//! What the log holds.

use paddock_proto::{Identity, Password, SessionId, Zxid};
use serde::{Deserialize, Serialize};

use super::ClusterVersion;

/// A session, as used by one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub session: SessionId,
    /// The zxid at which the connection opened or resumed the session.
    pub connection: Zxid,
}

/// Where a connection is, and who it is known to be before it shows any credential.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Arrival {
    /// The number of the server that has it.
    pub server: u64,
    pub identities: Vec<Identity>,
}

/// One step of the state machine. A `ticket` lets the proposing member find the handshake that
/// waits for the step; the state ignores it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command<'a> {
    OpenSession {
        ticket: u64,
        timeout_ms: u32,
        arrival: Arrival,
        password: Password,
    },
    /// Moves a session to a new connection. It is void if `previous` no longer has the session, so
    /// a delayed resume cannot take the session back from a later one.
    ResumeSession {
        ticket: u64,
        timeout_ms: u32,
        arrival: Arrival,
        previous: Caller,
    },
    /// Adds an identity that the member has already derived, so no password reaches the log.
    Authenticate {
        caller: Caller,
        identity: Identity,
        /// Whether that member knows it as the super user's.
        is_super: bool,
    },
    Write {
        caller: Caller,
        /// The client's frame less its xid, not yet validated.
        #[serde(with = "serde_bytes")]
        request: &'a [u8],
    },
    ExpireSession(SessionId),
    /// Removes the containers that have been empty since `emptied_by` or before.
    SweepContainers {
        emptied_by: Zxid,
    },
    /// Removes the TTL nodes that were due at or before this wall-clock time.
    SweepTtlNodes {
        due_by_ms: i64,
    },
    /// Sets the data of `/zookeeper/config`.
    PublishMembers(&'a str),
    /// Opens the cluster to clients and sets the tree's limit. Only the first token counts.
    Charter {
        token: Password,
        max_tree_bytes: usize,
    },
    /// Changes nothing. Each member keeps its state as of this command, under this number, to compare.
    Audit(u64),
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

    /// Whether only the leader decides on it, so that no member forwards it.
    pub fn is_leaders_own(&self) -> bool {
        match self {
            Self::SweepContainers { .. }
            | Self::SweepTtlNodes { .. }
            | Self::PublishMembers(_)
            | Self::Charter { .. }
            | Self::RaiseVersion(_) => true,
            Self::OpenSession { .. }
            | Self::ResumeSession { .. }
            | Self::Authenticate { .. }
            | Self::Write { .. }
            | Self::ExpireSession(_)
            | Self::Audit(_) => false,
        }
    }

    /// The handshake that waits for this command.
    pub fn ticket(&self) -> Option<u64> {
        match self {
            Self::OpenSession { ticket, .. } | Self::ResumeSession { ticket, .. } => Some(*ticket),
            _ => None,
        }
    }
}
