//! What locks need to know about a connection's writes while those are on their way through the
//! log.
//!
//! A *queueing write* is a numbered write that only joins a lock's queue or hands a lock off. Many
//! tasks share one session, so a busy connection nearly always has some of these unanswered. They
//! are not work that was done under a lock, so they need not stop a hand-off, as any other
//! unanswered request does.

use std::borrow::Cow;

use paddock_proto::request::{Envelope, Owned, WatchTurn, Write};
use paddock_proto::{Decode, ErrorCode, OpCode, Stat, lock_names};

/// A hand-off looks through at most this many unanswered requests, and is declined if there are
/// more.
const MAX_QUEUEING_WRITES: usize = 256;

/// What one write means for locks. Most writes mean nothing, which is the default.
#[derive(Clone, Copy, Default)]
pub struct LockWrite {
    /// The write's number, if it is a queueing write.
    queueing_number: Option<u64>,
    /// The lock's permits, if the write makes a contender.
    permits: Option<u32>,
}

impl LockWrite {
    /// Looks at a write's frame, less its xid. A malformed write is dealt with when it is applied.
    pub fn of(request: &[u8]) -> Self {
        let Ok(envelope) = Envelope::open(request) else { return Self::default() };
        let queueing_number = envelope.numbered.map(|numbered| numbered.number);
        match envelope.opcode() {
            Some(OpCode::HAND_OFF) => Self { queueing_number, permits: None },
            Some(OpCode::CONTEND) => match Write::from_bytes(envelope.write) {
                Ok(Write::Contend(contend)) => {
                    Self { queueing_number, permits: Some(contend.permits) }
                }
                _ => Self { queueing_number, permits: None },
            },
            Some(OpCode::CONTEND_UNFAIR) => Self { queueing_number, permits: Some(0) },
            Some(OpCode::TAKE_JOB) => Self { queueing_number: None, permits: Some(0) },
            _ => Self::default(),
        }
    }

    pub fn queueing_number(&self) -> Option<u64> {
        self.queueing_number
    }

    pub fn is_queueing(&self) -> bool {
        self.queueing_number.is_some()
    }

    /// The turn watch to set, if this write made a contender. `answer` is what applying the write
    /// gave. Setting the watch along with the reply saves the client a round trip.
    pub fn turn_watch<'a>(&self, mut answer: &'a [u8]) -> Option<WatchTurn<'a>> {
        let permits = self.permits?;
        ErrorCode::check(i32::decode(&mut answer).ok()?).ok()?;
        // This can fail if the client has repeated the number of a different write.
        let (path, stat) = <(Cow<str>, Stat)>::from_bytes(answer).ok()?;
        let permits = lock_names::permits_to_watch(&path, permits);
        Some(WatchTurn { node: Owned { path, czxid: stat.czxid }, permits })
    }
}

/// A connection's unanswered requests, as far as they bear on a hand-off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unanswered {
    Nothing,
    /// Only queueing writes, whose numbers run from `first` to `last` without a gap.
    Queueing {
        first: u64,
        last: u64,
    },
    /// Something that may be work under the lock.
    Other,
}

impl Unanswered {
    /// Sums up requests, oldest first. Each is given as its number if it is a queueing write.
    pub fn of(requests: impl ExactSizeIterator<Item = Option<u64>>) -> Self {
        if requests.len() > MAX_QUEUEING_WRITES {
            return Self::Other;
        }
        let mut so_far = Self::Nothing;
        for request in requests {
            so_far = match (so_far, request) {
                (Self::Nothing, Some(number)) => Self::Queueing { first: number, last: number },
                (Self::Queueing { first, last }, Some(number))
                    if last.checked_add(1) == Some(number) =>
                {
                    Self::Queueing { first, last: number }
                }
                _ => return Self::Other,
            };
        }
        so_far
    }

    /// The number that the session's next write must have, given the next that the state expects.
    /// It is `None` unless these requests account for every number in between, and are harmless.
    pub fn next_number(self, next_to_apply: u64) -> Option<u64> {
        match self {
            Self::Nothing => Some(next_to_apply),
            Self::Queueing { first, last } if first == next_to_apply => Some(last + 1),
            Self::Queueing { .. } | Self::Other => None,
        }
    }
}
