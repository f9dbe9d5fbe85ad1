//! The server's reasons for refusing a request.

use crate::wire::numbered_enums;
use crate::{Encode, Malformed};

numbered_enums! {
    /// Why the server refused a request. A refused write has changed nothing.
    #[derive(thiserror::Error)]
    #[non_exhaustive]
    #[expect(missing_docs, reason = "each variant's message describes it")]
    pub enum ErrorCode {
        #[error("the server failed")]
        System = -1,
        #[error("an earlier step of the transaction failed")]
        RuntimeInconsistency = -2,
        #[error("the server could not decode the request")]
        Marshalling = -5,
        #[error("the server does not implement the operation")]
        Unimplemented = -6,
        #[error("the node is reserved, its parent is out of sequence numbers, or an argument is bad")]
        BadArguments = -8,
        #[error("the node or its parent does not exist")]
        NoNode = -101,
        #[error("the node's ACL does not allow it")]
        NoAuth = -102,
        #[error("the node has another version")]
        BadVersion = -103,
        #[error("an ephemeral node cannot have children")]
        NoChildrenForEphemerals = -108,
        #[error("the node already exists")]
        NodeExists = -110,
        #[error("the node has children")]
        NotEmpty = -111,
        #[error("the session has expired")]
        SessionExpired = -112,
        #[error("the ACL is empty or malformed")]
        InvalidAcl = -114,
        #[error("the credential was not accepted")]
        AuthFailed = -115,
        #[error("the session has moved to another connection")]
        SessionMoved = -118,
        #[error("the server is read-only")]
        NotReadOnly = -119,
        #[error("there is no such watch")]
        NoWatcher = -121,
        #[error("the members cannot be changed through `reconfig`")]
        ReconfigDisabled = -123,
        #[error("the server takes only clients that show a certificate, on its TLS port")]
        AuthRequired = -124,
        #[error("the tree, the watches or the session's ephemeral nodes are at their limit")]
        QuotaExceeded = -125,
        #[error("the server is overloaded")]
        Throttled = -127,
        /// A fence failed. This code and the ones below are Paddock's own, and answer only its
        /// extensions.
        #[error("the lock's node is gone or belongs to someone else")]
        Fenced = -1001,
        /// A contender disagreed with those in the queue about the number of permits.
        #[error("the contenders that are there already have another number of permits")]
        OtherPermits = -1002,
        /// An add found data that is not a counter.
        #[error("the node does not hold a whole number")]
        NotANumber = -1003,
        /// An add would have overflowed.
        #[error("the sum is out of range")]
        OutOfRange = -1004,
    }
}

impl ErrorCode {
    /// Appends the part of a reply that follows its zxid: either zero and the body, or the error
    /// code.
    #[doc(hidden)]
    pub fn answer(result: Result<impl Encode, Self>, out: &mut Vec<u8>) {
        match result {
            Ok(body) => (0, body).encode(out),
            Err(code) => code.encode(out),
        }
    }

    /// Interprets the error code of a reply. Zero is success, and an unknown code reads as
    /// `System`.
    pub fn check(code: i32) -> Result<(), Self> {
        if code == 0 { Ok(()) } else { Err(Self::from_repr(code).unwrap_or(Self::System)) }
    }
}

impl From<Malformed> for ErrorCode {
    fn from(_: Malformed) -> Self {
        Self::Marshalling
    }
}
