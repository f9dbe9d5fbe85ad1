//! The replicated state machine: the tree, the sessions and the rules that change them.
//!
//! [`State::apply`] depends on nothing but the state, the command and the time stamped on it, so
//! every member that applies the same log holds the same state. There is no I/O, clock, randomness
//! or async here. Session deadlines are the leader's business, and watches belong to connections.

pub mod acl;
mod acl_cache;
mod branches;
mod charter;
mod children;
mod command;
#[cfg(test)]
mod costs;
mod image;
mod implicit_parents;
mod interner;
mod node;
mod outcome;
mod pages;
pub mod public;
#[cfg(test)]
mod scripts;
mod seed;
mod session;
mod transaction;
mod tree;
mod version;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use paddock_platform::Bug;
use paddock_proto::request::{Numbered, Write};
use paddock_proto::{Decode, ErrorCode, EventKind, OpCode, SessionId, Zxid};

pub use acl_cache::AclCache;
pub use branches::Branches;
pub use charter::{Charter, Predecessors};
pub use command::{Arrival, Caller, Command};
pub use image::{Image, Loader, Record};
pub use node::{Kind, Meta, NodeId};
pub use outcome::{Change, Outcome, Verdict};
use session::Numbering;
pub use session::Session;
use transaction::Transaction;
pub use tree::{CONFIG_NODE, Tree};
pub use version::ClusterVersion;

#[derive(Default)]
pub struct State {
    zxid: Zxid,
    version: ClusterVersion,
    charter: Charter,
    predecessors: Predecessors,
    /// The longest timeout that any session has had since the cluster reached version 2.
    longest_timeout_ms: u32,
    tree: Tree,
    /// Shared with any [`Image`] until one of them changes.
    sessions: HashMap<SessionId, Arc<Session>>,
    /// What their recorded replies take, together.
    reply_bytes: usize,
}

impl State {
    /// The last command applied.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    pub fn version(&self) -> ClusterVersion {
        self.version
    }

    pub fn predecessors(&self) -> &Predecessors {
        &self.predecessors
    }

    pub fn charter(&self) -> Charter {
        self.charter
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn session(&self, id: SessionId) -> Option<&Session> {
        self.sessions.get(&id).map(Arc::as_ref)
    }

    /// Every session, in no order.
    pub fn sessions(&self) -> impl ExactSizeIterator<Item = (SessionId, &Session)> {
        self.sessions.iter().map(|(id, session)| (*id, session.as_ref()))
    }

    /// Applies one command under the next zxid, and describes what it did in `outcome`.
    pub fn apply(&mut self, command: &Command<'_>, time_ms: i64, outcome: &mut Outcome) {
        self.zxid = if self.zxid == Zxid(0) { first_zxid(time_ms) } else { Zxid(self.zxid.0 + 1) };
        outcome.clear();
        outcome.verdict = self.decide(command, time_ms, outcome).unwrap_or(Verdict::Void);
    }

    fn decide(
        &mut self,
        command: &Command<'_>,
        time_ms: i64,
        out: &mut Outcome,
    ) -> Option<Verdict> {
        match *command {
            Command::OpenSession { timeout_ms, password, ref arrival, .. } => {
                // No zxid repeats, so neither does a session id.
                let caller = Caller { session: SessionId(self.zxid.0), connection: self.zxid };
                let mut session = Session::new(password);
                session.attach(caller.connection, timeout_ms, arrival);
                self.sessions.insert(caller.session, Arc::new(session));
                self.note_timeout(timeout_ms);
                Some(Verdict::Attached(caller))
            }
            Command::ResumeSession { previous, timeout_ms, ref arrival, .. } => {
                session_of(&mut self.sessions, previous)?.attach(self.zxid, timeout_ms, arrival);
                self.note_timeout(timeout_ms);
                Some(Verdict::Attached(Caller { connection: self.zxid, ..previous }))
            }
            Command::Authenticate { caller, ref identity, is_super } => {
                out.answer(
                    session_of(&mut self.sessions, caller)?.authenticate(identity, is_super),
                );
                Some(Verdict::Answered)
            }
            Command::Write { caller, request } => self.write(caller, request, time_ms, out),
            Command::ExpireSession(session) if Bug::ExpiryLeavesNodes.is_planted() => {
                self.sessions.remove(&session).map(|_| Verdict::Ended(session))
            }
            Command::ExpireSession(session) => self.end_session(session, out),
            Command::SweepContainers { emptied_by } => {
                let containers =
                    self.tree.empty_containers().take_while(|(at, _)| *at <= emptied_by);
                self.remove_all(Branches::to(containers.map(|(_, id)| id), &self.tree), out);
                Some(Verdict::Tended)
            }
            Command::SweepTtlNodes { due_by_ms } => {
                let due = self.tree.expiring().take_while(|(due, _)| *due <= due_by_ms);
                self.remove_all(Branches::to(due.map(|(_, id)| id), &self.tree), out);
                Some(Verdict::Tended)
            }
            Command::Charter { token, max_tree_bytes } => {
                let token = self.charter.token.or(Some(token));
                self.charter =
                    Charter { token, old_leases_ms: None, max_tree_bytes: Some(max_tree_bytes) };
                Some(Verdict::Tended)
            }
            Command::Audit(_) => Some(Verdict::Tended),
            Command::RaiseVersion(version) => {
                self.version = self.version.max(version);
                self.note_timeout(self.longest_live_timeout().as_millis() as u32);
                Some(Verdict::Tended)
            }
            Command::PublishMembers(text) => {
                let id = self.tree.find(CONFIG_NODE)?;
                self.tree.update(id, |node| {
                    node.set_data(Some(text.as_bytes()));
                    (node.meta.mzxid, node.meta.mtime) = (self.zxid, time_ms);
                });
                out.note(EventKind::DataChanged, CONFIG_NODE, &self.tree, id);
                Some(Verdict::Tended)
            }
        }
    }

    fn write(
        &mut self,
        caller: Caller,
        mut request: &[u8],
        time_ms: i64,
        outcome: &mut Outcome,
    ) -> Option<Verdict> {
        let session = session_of(&mut self.sessions, caller)?;
        let numbered = if let Ok((OpCode::NUMBERED, ())) = Decode::from_bytes(request) {
            let (_, numbered) = <(OpCode, Numbered)>::decode(&mut request).ok()?;
            match session.admit(numbered, &mut self.reply_bytes) {
                Numbering::Next => true,
                Numbering::Invalid => return Some(Verdict::OutsideWindow),
                Numbering::Repeat(_) if Bug::RepeatAppliedTwice.is_planted() => false,
                Numbering::Repeat(answer) => {
                    outcome.repeat(answer);
                    return Some(Verdict::Answered);
                }
            }
        } else {
            false
        };

        match Write::from_bytes(request) {
            Ok(Write::CloseSession(())) => {
                outcome.answer(Ok(()));
                return self.end_session(caller.session, outcome);
            }
            Ok(write) => Transaction {
                tree: &mut self.tree,
                version: self.version,
                max_tree_bytes: self.charter.max_tree_bytes.unwrap_or(usize::MAX),
                zxid: self.zxid,
                time_ms,
                session: caller.session,
                identities: session.identities(),
                outcome,
                expanded_bytes: 0,
                auth_bytes_left: transaction::auth_budget(request.len()),
                acl_cache: AclCache::default(),
                reported_to_exist: None,
            }
            .run(&write),
            Err(malformed) => outcome.answer::<()>(Err(ErrorCode::from(malformed))),
        }
        if numbered {
            session.record(outcome.answer_bytes(), &mut self.reply_bytes);
        }
        Some(Verdict::Answered)
    }

    fn note_timeout(&mut self, timeout_ms: u32) {
        if self.version >= ClusterVersion::V2 {
            self.longest_timeout_ms = self.longest_timeout_ms.max(timeout_ms);
        }
    }

    fn longest_live_timeout(&self) -> Duration {
        self.sessions.values().map(|session| session.timeout()).max().unwrap_or_default()
    }

    fn end_session(&mut self, session: SessionId, outcome: &mut Outcome) -> Option<Verdict> {
        self.reply_bytes -= self.sessions.remove(&session)?.reply_bytes();
        self.remove_all(Branches::to(self.tree.ephemerals(session), &self.tree), outcome);
        Some(Verdict::Ended(session))
    }

    fn remove_all(&mut self, branches: Branches, outcome: &mut Outcome) {
        branches.for_each_leaf(&self.tree, |leaf| outcome.deleted(leaf, &self.tree));
        self.tree.remove_leaves(&branches, self.zxid);
    }
}

/// The caller's session, unless it has ended or a newer connection has taken it over. Refusing the
/// old connection keeps its delayed writes from overtaking those of the new one.
fn session_of(
    sessions: &mut HashMap<SessionId, Arc<Session>>,
    caller: Caller,
) -> Option<&mut Session> {
    let session = sessions.get_mut(&caller.session)?;
    (session.connection() == caller.connection).then(|| Arc::make_mut(session))
}

/// A new cluster starts at 2^21 zxids for each second since 1970. That is above any earlier
/// cluster's, so fencing tokens keep rising after a wipe, and below 2^53, so JSON keeps them exact.
fn first_zxid(time_ms: i64) -> Zxid {
    Zxid(((time_ms.max(0) as u64).saturating_mul(1 << 21) / 1000).max(1))
}
