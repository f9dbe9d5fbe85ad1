//! Why a connection to the client port ends. Each message goes into the server's log, after the
//! client's address, so its "it" is the client.

use std::io;
use std::time::Duration;

use paddock_proto::Zxid;

use super::availability::Obstacle;
use crate::state::MAX_IDENTITIES;

#[derive(Debug, thiserror::Error)]
pub enum Ending {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it did not finish its handshake within {0:?}")]
    Slow(Duration),
    #[error("its first bytes are neither ZooKeeper's handshake nor a four-letter word")]
    NotAHandshake,
    #[error("its TLS handshake failed: {0}")]
    Tls(io::Error),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    BadFrame(#[from] BadFrame),
    #[error(transparent)]
    PassedLimit(#[from] Limit),
}

impl Ending {
    /// Whether an operator may have something to put right. The other endings are part of normal
    /// life.
    pub fn deserves_warning(&self) -> bool {
        use Rejection::*;
        match self {
            Self::NotAHandshake | Self::Tls(_) | Self::BadFrame(_) | Self::PassedLimit(_) => true,
            Self::Rejected(FromTheFuture(_) | NoCertificate | TooManySessions(_)) => true,
            Self::Rejected(Expired | NotServing(_) | ClusterClosed(_) | Overtaken) => false,
            Self::Io(_) | Self::Slow(_) => false,
        }
    }
}

/// Why a handshake gets no session.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("its session has expired, or its password is wrong")]
    Expired,
    #[error("it showed no certificate with a subject, and `enforce.auth.enabled` asks for one")]
    NoCertificate,
    #[error("the cluster has {0} sessions already")]
    TooManySessions(usize),
    #[error("this member serves no clients, because {0}")]
    NotServing(Obstacle),
    #[error("the cluster is closed for {0:?} more")]
    ClusterClosed(Duration),
    #[error("it has seen zxid {0}, which is later than any in this cluster")]
    FromTheFuture(Zxid),
    #[error(
        "its session ended or moved, or this member installed a snapshot, during the handshake"
    )]
    Overtaken,
}

/// A frame that cannot be a request.
#[derive(Debug, thiserror::Error)]
pub enum BadFrame {
    #[error("it sent a request of {length} bytes, and the limit for that request is {limit} bytes")]
    TooLong { length: usize, limit: usize },
    #[error("it sent a request that is too short to hold a header")]
    TooShort,
}

/// A limit that the member enforces by ending the connection. The session goes on.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Limit {
    #[error("it has asked for 64 MiB of replies and events, and not read them")]
    UnreadBytes,
    #[error("the member's buffers are at `maxBufferedBytes`, and it is among those that hold most")]
    MemberBuffers,
    #[error(
        "it had stalled within a request or a reply, while others waited for `maxBufferedBytes`"
    )]
    Stalled,
    #[error("the znodes that it read ahead of a write grew too much before that write was applied")]
    ReadsAhead,
    #[error("its watches would pass `maxWatches` or `maxWatchesPerConnection`")]
    Watches,
    #[error(
        "its numbered writes are out of order, or have overrun the replies that are kept for it"
    )]
    ReplyWindow,
    #[error(
        "its session timeout is too short for the time that the leader takes to confirm a session"
    )]
    RoundsTooSlow,
    #[error(
        "it sent a credential beyond the limit of {MAX_IDENTITIES} identities, among which its \
         address and any certificate count"
    )]
    Identities,
}
