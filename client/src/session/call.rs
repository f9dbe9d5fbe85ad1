//! The two ends of one call: the session's and the caller's. [`calls`](super::calls) says how a
//! call travels.

use bytes::Bytes;
use paddock_proto::ErrorCode;
use tokio::sync::oneshot;

use super::effect::Effect;
use super::request::{Request, RequestKind};
use crate::error::{Error, Outcome};

/// What the server said: the body of its reply, or its error code.
pub type Answer = Result<Bytes, ErrorCode>;

/// Who a call is made for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A caller wants the call, and withdraws it by going away before it is sent.
    Caller,
    /// The session needs the call, as it does a lock's release, even if nobody waits for the
    /// answer.
    Session,
}

/// The session's end of a call.
pub struct Call {
    /// Ids rise in the order in which calls are queued. A call that jumps the queue has id zero.
    pub id: u64,
    pub request: Request,
    /// A write gets its number when it is first sent. Other calls never have one.
    pub number: Option<u64>,
    pub effect: Effect,
    origin: Origin,
    caller: Option<oneshot::Sender<Result<Answer, Error>>>,
}

/// The caller's end of a call.
pub struct Pending {
    pub(super) id: u64,
    pub(super) is_write: bool,
    pub(super) origin: Origin,
    pub(super) result: oneshot::Receiver<Result<Answer, Error>>,
}

impl Call {
    pub fn new(id: u64, request: Request, effect: Effect, origin: Origin) -> (Self, Pending) {
        let (caller, result) = oneshot::channel();
        let pending = Pending { id, is_write: request.is_write(), origin, result };
        (Self { id, request, number: None, effect, origin, caller: Some(caller) }, pending)
    }

    /// A call of the session's own that jumps the queue, and that nobody waits for.
    pub fn unqueued(request: Request, effect: Effect) -> Self {
        Self { id: 0, request, number: None, effect, origin: Origin::Session, caller: None }
    }

    /// The bytes that the call counts for against the limits. That is at least its request's
    /// length, and for a write at least the length of its recorded reply.
    pub fn weight(&self) -> usize {
        match self.request.kind {
            RequestKind::Write { reply_bound } => reply_bound,
            _ => self.request.bytes.len() + size_of::<Self>(),
        }
    }

    /// Whether the call is a write that has been sent, so that a server may have applied it.
    pub fn is_sent_write(&self) -> bool {
        self.number.is_some()
    }

    /// Whether the call can be dropped because its caller has gone. A write that has been sent
    /// never can: if the server had missed it, the gap in the numbers would void every later write.
    pub fn is_withdrawn(&self) -> bool {
        let has_caller_gone = self.caller.as_ref().is_some_and(oneshot::Sender::is_closed);
        has_caller_gone && self.origin == Origin::Caller && !self.is_sent_write()
    }

    /// Gives the result to the caller, if it still waits.
    pub fn finish(self, result: Result<Answer, Error>) {
        if let Some(caller) = self.caller {
            _ = caller.send(result);
        }
    }
}

impl Pending {
    /// Waits for the call's result. Cancel safe.
    pub async fn result(&mut self) -> Result<Answer, Error> {
        (&mut self.result).await.unwrap_or(Err(Error::SessionEnded(Outcome::Unknown)))
    }
}
