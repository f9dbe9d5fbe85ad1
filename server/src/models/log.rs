//! A Raft log, together with the real [`State`] that applying it gives.
//!
//! The logs of one search form a tree, in which each is applied once and is never freed. So a
//! model's state can hold a leader's log, the committed log and each member's state as one pointer
//! each.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use paddock_proto::request::{Contend, Create, CreateFlags, Numbered, Owned, Write};
use paddock_proto::{Acl, Encode, OpCode, Password, SessionId, Zxid};
use parking_lot::Mutex;

use super::checker::fingerprint;
use crate::raft::{Leadership, LogId, Origin, Progress, Succession};
use crate::service::locks::LockWrite;
use crate::state::{Arrival, Caller, Command, Outcome, State, Verdict};

#[derive(Clone, Copy)]
pub struct Log(&'static Applied);

pub struct Applied {
    pub last: Position,
    /// What the last entry holds, and what applying it did.
    pub payload: Payload,
    pub outcome: Outcome,
    pub state: State,
    /// The last leadership that has an entry.
    pub succession: Succession,
    shorter: Option<Log>,
    longer: Mutex<HashMap<(u64, Payload), Log>>,
    fingerprint: u64,
}

/// An entry's term and index, which compare as a [`LogId`] does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Payload {
    /// A leadership's first entry.
    Blank,
    Open {
        server: u64,
        timeout_ms: u32,
    },
    Resume {
        server: u64,
        timeout_ms: u32,
        previous: Caller,
        ticket: u64,
    },
    Write {
        caller: Caller,
        request: Vec<u8>,
    },
    Expiry {
        session: SessionId,
        decided_in: u64,
    },
}

/// A session with a znode in the lock's queue.
#[derive(Clone, Copy, Hash)]
pub struct Contender {
    pub caller: Caller,
    pub path: &'static str,
    pub czxid: Zxid,
}

pub fn leadership(term: u64) -> Leadership {
    Leadership { term, node_id: Default::default() }
}

/// A numbered write as the client sends it, less its xid.
pub fn numbered(number: u64, write: &Write<'_>) -> Vec<u8> {
    let mut request = (OpCode::NUMBERED, Numbered { number, acknowledged: 0 }).to_bytes();
    write.encode(&mut request);
    request
}

/// The write that joins a mutex's queue.
pub fn contend(prefix: &str) -> Write<'_> {
    let flags = CreateFlags::EPHEMERAL_SEQUENTIAL;
    let node = Create { path: prefix.into(), data: None, acl: Acl::open(), flags };
    Write::Contend(Contend { node, permits: 1 })
}

impl Log {
    /// A log that holds only the first entry of term 1.
    pub fn new() -> Self {
        Self::build(None, 1, Payload::Blank)
    }

    /// Appends the entries by which a new session joins the lock's queue.
    pub fn add_contender(&mut self, server: u64, timeout_ms: u32) -> Contender {
        self.append(self.last.term, Payload::Open { server, timeout_ms });
        let Verdict::Attached(caller) = self.outcome.verdict else { panic!("a session opens") };
        let request = numbered(1, &contend("/lock/lock-"));
        let write = LockWrite::of(&request);
        self.append(self.last.term, Payload::Write { caller, request });
        let watch = write.turn_watch(self.outcome.answer_bytes()).expect("a contender is made");
        Contender { caller, path: watch.node.path.into_owned().leak(), czxid: watch.node.czxid }
    }

    pub fn append(&mut self, term: u64, payload: Payload) {
        let mut longer = self.0.longer.lock();
        let build = |(_, payload): &(u64, Payload)| Self::build(Some(*self), term, payload.clone());
        *self = *longer.entry((term, payload)).or_insert_with_key(build);
    }

    /// The part of this log that ends at `index`.
    pub fn through(mut self, index: u64) -> Self {
        assert!(index <= self.last.index);
        while self.last.index > index {
            self = self.shorter.expect("only the first entry has none before it");
        }
        self
    }

    fn build(shorter: Option<Self>, term: u64, payload: Payload) -> Self {
        let last = Position { term, index: shorter.map_or(0, |log| log.last.index + 1) };
        let previous = shorter.map(|log| log.last.log_id());
        let succession = Succession::begun_by(last.log_id(), previous);
        let succession = succession.or(shorter.map(|log| log.succession));
        let mut state = State::default();
        if let Some(shorter) = shorter {
            shorter.replay(&mut state);
        }
        Self(Box::leak(Box::new(Applied {
            last,
            outcome: apply(&mut state, last, &payload),
            state,
            succession: succession.expect("the first entry begins a succession"),
            fingerprint: fingerprint((shorter, term, &payload)),
            payload,
            shorter,
            longer: Mutex::default(),
        })))
    }

    fn replay(self, state: &mut State) {
        if let Some(shorter) = self.shorter {
            shorter.replay(state);
        }
        apply(state, self.last, &self.payload);
    }
}

fn apply(state: &mut State, at: Position, payload: &Payload) -> Outcome {
    let arrival = |server| Arrival { server, identities: Vec::new() };
    let mut outcome = Outcome::default();
    let command = match *payload {
        Payload::Blank => return outcome,
        Payload::Open { server, timeout_ms } => {
            let password = Password::default();
            Command::OpenSession { ticket: 0, timeout_ms, arrival: arrival(server), password }
        }
        Payload::Resume { server, timeout_ms, previous, ticket } => {
            Command::ResumeSession { ticket, timeout_ms, arrival: arrival(server), previous }
        }
        Payload::Write { caller, ref request } => Command::Write { caller, request },
        Payload::Expiry { session, decided_in } => {
            let origin = Origin::Leader(leadership(decided_in));
            if !Progress::default().accept_batch(origin, at.log_id()) {
                return outcome;
            }
            Command::ExpireSession(session)
        }
    };
    state.apply(&command, 0, &mut outcome);
    outcome
}

impl Position {
    fn log_id(self) -> LogId {
        LogId::new(leadership(self.term), self.index)
    }
}

impl Contender {
    pub fn node(&self) -> Owned<'static> {
        Owned { path: self.path.into(), czxid: self.czxid }
    }

    /// Whether the tree gives this contender the lock.
    pub fn has_turn(&self, state: &State) -> bool {
        let tree = state.tree();
        tree.find(self.path).is_some_and(|node| tree.has_turn(node, 1))
    }
}

impl Deref for Log {
    type Target = Applied;

    fn deref(&self) -> &Applied {
        self.0
    }
}

impl Hash for Log {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.fingerprint);
    }
}
