//! The requests that a client sends.
//!
//! After the handshake, each frame holds a [`RequestHeader`] and then the body for its opcode.
//!
//! - A [`Write`] goes through the Raft log, and may come inside an [`Envelope`] that numbers it.
//! - A [`Read`] is answered by one member, from its own copy of the state.
//! - The other requests concern the connection. A ping has no body, a sync has a path, and an auth
//!   request has a [`Credential`].

mod envelope;
mod operations;
mod read;
mod write;

use std::borrow::Cow;

pub use envelope::{Envelope, Numbered};
pub use read::{
    AddWatch, Lookup, MultiRead, Read, SelectWatches, SetWatches, SetWatches2, WatchMode,
    WatchTurn, WatchType,
};
pub use write::{
    ANY_VERSION, Add, Contend, ContendUnfair, Create, CreateFlags, CreateTtl, CreateWithParents,
    DeclareWait, MAX_RESERVED_TOKENS, MAX_TTL_MS, Multi, Owned, SetAcl, SetData, TakeJob,
    Versioned, Write,
};

use crate::wire::records;
use crate::{OpCode, Xid};

records! {
    /// The start of every request.
    #[derive(Copy)]
    pub struct RequestHeader {
        /// The client's number for the request, which the reply repeats.
        pub xid: Xid,
        /// The operation whose body follows.
        pub opcode: OpCode,
    }

    /// Proof of an identity. The identity lasts as long as the connection.
    pub struct Credential<'a> {
        /// An unused field, which is always zero.
        pub kind: i32,
        /// The authentication scheme, such as `digest`.
        pub scheme: Cow<'a, str>,
        /// The proof itself. For `digest` it is `user:password`.
        pub secret: Option<&'a [u8]>,
    }
}
