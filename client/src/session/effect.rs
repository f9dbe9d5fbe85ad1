//! What the session itself does with a call's answer.

use paddock_proto::request::Owned;

use super::claim::ClaimId;
use super::watches::WatchKey;

/// What a call means to the session's own state.
///
/// The session applies the effect as it reads the answer, whether or not a caller still waits. That
/// keeps the effect in order with the events on the connection, and makes cancelling a caller safe.
pub enum Effect {
    /// The answer matters only to the caller.
    None,
    /// The call is a read that sets this watch.
    ArmWatch {
        key: WatchKey,
        /// Whether the read is an `exists`, which sets its watch on a missing znode too.
        watches_absence: bool,
    },
    /// The call creates this claim's znode. The answer has the znode and its standing.
    CreateClaim(ClaimId),
    /// The call sets this znode's turn watch again. The answer is its standing, which is for
    /// whichever claim has the znode by then.
    WatchTurn(Owned<'static>),
    /// The call is a multi that replaces this claim's znode.
    Swap(ClaimId),
    /// The call is a write that may be sent only while all of these claims are held.
    Guarded(Vec<ClaimId>),
    /// The call deletes the znode of a claim that has ended.
    Release,
    /// The call closes the session.
    Close,
}

impl Effect {
    /// The claims that must be held when the call is first sent.
    pub fn guards(&self) -> &[ClaimId] {
        if let Self::Guarded(claims) = self { claims } else { &[] }
    }
}
