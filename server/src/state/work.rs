//! Estimates of the work that applying a command takes.
//!
//! The apply loop yields after a certain amount of work, and the proposer lets only so much into
//! the log at a time. The unit is the [throttle](crate::throttle)'s, which is about a nanosecond.
//! No result of a command depends on these numbers.

use paddock_proto::jobs::MAX_TAKEN_JOBS;
use paddock_proto::request::Envelope;
use paddock_proto::{Identity, OpCode, SessionId};

use super::command::Command;
use super::locks::MAX_SEARCH_STEPS;
use super::machine::State;
use super::outcome::Outcome;
use super::tree::Tree;

/// The work of a small command, and of each znode that a larger one touches.
pub const NODE: usize = 1 << 10;

/// A byte of data is copied a few times on its way.
const COPIED_BYTE: usize = 4;

/// A byte that may belong to the entries of an ACL, or to the steps of a multi.
const PARSED_BYTE: usize = 16;

/// Passing one contender or job in a queue.
pub const QUEUE_ENTRY: usize = 16;

/// Copying one pointer for a snapshot.
const POINTER: usize = 32;

/// What a session adds to the work of its writes.
#[derive(Clone, Copy, Default)]
pub struct SessionWork {
    /// The sum of [`of_identity`] over the session's identities.
    pub each_write: usize,
    /// See [`of_session_end`].
    pub close: usize,
}

impl SessionWork {
    /// The work as it stands after a command of the session's own.
    pub fn after(outcome: &Outcome, tree: &Tree, session: SessionId) -> Self {
        Self {
            each_write: COPIED_BYTE * outcome.identity_bytes,
            close: of_session_end(tree, session),
        }
    }
}

/// Any write may compare an identity with an ACL, or copy it into one.
pub fn of_identity(identity: &Identity) -> usize {
    COPIED_BYTE * identity.id.len()
}

/// The work of deleting a session's ephemeral znodes.
pub fn of_session_end(tree: &Tree, session: SessionId) -> usize {
    NODE * tree.ephemeral_weight(session)
}

/// The work of a client's write, as far as that can be told without decoding it.
pub fn of_write(request: &[u8], session: SessionWork) -> usize {
    let parsed = PARSED_BYTE * request.len();
    let own = match Envelope::open(request).ok().and_then(|envelope| envelope.opcode()) {
        Some(OpCode::SET_DATA) => COPIED_BYTE * request.len(),
        Some(OpCode::CLOSE_SESSION) => session.close,
        // Each step, and each parent that is created, has a slash of its own in the request.
        Some(
            OpCode::MULTI
            | OpCode::CREATE_WITH_PARENTS
            | OpCode::CREATE_TTL_WITH_PARENTS
            | OpCode::CONTEND
            | OpCode::CONTEND_UNFAIR,
        ) => parsed + NODE / 2 * request.iter().filter(|byte| **byte == b'/').count(),
        Some(OpCode::DECLARE_WAIT) => 2 * parsed + NODE / 4 * MAX_SEARCH_STEPS,
        Some(OpCode::TAKE_JOB) => parsed + QUEUE_ENTRY * MAX_TAKEN_JOBS,
        _ => parsed,
    };
    NODE.max(own) + session.each_write
}

/// The work of a close that follows so many bytes of unanswered requests. Those may still create
/// ephemeral znodes.
pub fn of_close_behind(unanswered_bytes: usize, session: SessionWork) -> usize {
    const SHORT_CREATE_BYTES: usize = 64;
    NODE + session.close + NODE * (unanswered_bytes / SHORT_CREATE_BYTES)
}

/// The work that a command is about to take, as far as that can be told beforehand.
pub fn of_next(command: &Command<'_>, state: &State) -> usize {
    match *command {
        Command::Write { caller, request } => {
            let close = of_session_end(&state.tree, caller.session);
            of_write(request, SessionWork { each_write: 0, close })
        }
        Command::ExpireSession(session) => NODE + of_session_end(&state.tree, session),
        // These visit every session, and the first also every waiter and page of znodes.
        Command::HashState(_) | Command::RaiseVersion(_) => {
            NODE + POINTER
                * (state.sessions.len() + state.lock_waiters() + state.tree.pages().len())
        }
        _ => NODE,
    }
}

/// The work that a command has taken, given what [`of_next`] had `expected`.
pub fn of_applied(expected: usize, outcome: &Outcome) -> usize {
    // A znode that comes or goes makes two changes.
    let changes = NODE / 2 * outcome.change_count() + QUEUE_ENTRY * outcome.contenders_counted;
    expected.max(changes) + COPIED_BYTE * outcome.identity_bytes + outcome.answer_bytes().len()
}
