//! A request that is encoded and ready to queue. Callers encode before they lock the session, so
//! that the lock is held only briefly.

use std::borrow::Cow;
use std::slice;

use paddock_proto::request::{Multi, Numbered, Read, Write};
use paddock_proto::{Encode, Extensions, MAX_REQUEST_BYTES, OpCode, Xid};

use crate::error::Error;

/// The most that a frame holds in front of [`Request::bytes`].
const ENVELOPE_BYTES: usize = size_of::<Xid>() + size_of::<OpCode>() + size_of::<Numbered>();

pub struct Request {
    /// The opcode and the body.
    pub(super) bytes: Vec<u8>,
    pub(super) kind: RequestKind,
    /// The version of the extensions that a server must have to be sent this request.
    pub(super) needs: Extensions,
}

/// How a request is sent, and whether it is sent again after a reconnect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestKind {
    /// A write is numbered, so that the server can recognise a repeat.
    Write {
        /// The most room that the recorded reply can take in the session's reply window.
        reply_bound: usize,
    },
    /// A linearizable read goes behind a sync, each time that it is sent.
    LinearizableRead,
    /// A local read, a sync or a close does no harm if it is repeated.
    Repeatable,
    /// The request concerns only the connection that it was made for, and is dropped with it.
    ThisConnectionOnly,
}

/// How fresh a read must be.
#[derive(Clone, Copy)]
pub enum Consistency {
    /// The read sees every write that finished before it began.
    Linearizable,
    /// The read sees whatever the connected member has applied.
    Local,
}

impl Request {
    pub fn write(write: &Write<'_>) -> Self {
        let steps = match write {
            Write::Multi(Multi(steps)) => steps,
            single => slice::from_ref(single),
        };
        let needs = steps.iter().map(|step| step.opcode().needs()).max().unwrap_or_default();
        let bytes = write.to_bytes();
        let reply_bound = write.reply_bound(bytes.len());
        Self { bytes, kind: RequestKind::Write { reply_bound }, needs }
    }

    pub fn read(read: &Read<'_>, consistency: Consistency) -> Self {
        let kind = match consistency {
            Consistency::Linearizable => RequestKind::LinearizableRead,
            Consistency::Local => RequestKind::Repeatable,
        };
        Self { bytes: read.to_bytes(), kind, needs: read.opcode().needs() }
    }

    pub fn sync() -> Self {
        let bytes = (OpCode::SYNC, Cow::from("/")).to_bytes();
        Self { bytes, kind: RequestKind::Repeatable, needs: Extensions::NONE }
    }

    pub(super) fn close() -> Self {
        let bytes = Write::CloseSession(()).to_bytes();
        Self { bytes, kind: RequestKind::Repeatable, needs: Extensions::NONE }
    }

    /// Keeps the request from being sent again on the next connection.
    pub(super) fn for_this_connection(self) -> Self {
        Self { kind: RequestKind::ThisConnectionOnly, ..self }
    }

    pub(super) fn is_write(&self) -> bool {
        matches!(self.kind, RequestKind::Write { .. })
    }

    /// A server closes a connection that sends it a frame over the limit, and the client would send
    /// the same frame again on the next one. So such a request must never be queued.
    pub(super) fn check_length(&self) -> Result<(), Error> {
        let length = self.bytes.len() + ENVELOPE_BYTES;
        if length <= MAX_REQUEST_BYTES { Ok(()) } else { Err(Error::TooLarge(length)) }
    }
}
