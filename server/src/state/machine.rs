//! The state, and what each [`Command`] does to it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{planted_bug, rare_state};
use paddock_proto::request::{Envelope, Write};
use paddock_proto::{Decode, ErrorCode, OpCode, Password, SessionId, Zxid};

use super::branches::Branches;
use super::command::{Arrival, Caller, Command};
use super::locks::unfair::UnfairLocks;
use super::locks::{Cause, LockCounts, Locks};
use super::outcome::{Outcome, Verdict};
use super::session::{Numbering, Session};
use super::settings::{ClusterSettings, Predecessors};
use super::snapshot::{ExtendedHead, StateSnapshot};
use super::tree::{CONFIG_NODE, Kind, NodeId, Tree};
use super::version::ClusterVersion;
use super::writes;

/// How many zxids a second of wall-clock time stands for in [`first_zxid`].
const ZXIDS_PER_SECOND: u64 = 1 << 21;

/// From cluster version 2 on, one command reaps znodes of about this [weight](Tree::weight) at
/// most.
pub const MAX_REAPED_WEIGHT: usize = 20_000;

/// Everything that is replicated.
#[derive(Default)]
pub struct State {
    pub(super) zxid: Zxid,
    pub(super) version: ClusterVersion,
    pub(super) settings: ClusterSettings,
    pub(super) predecessors: Predecessors,
    /// The longest timeout that any session has had since the cluster reached version 2. A cluster
    /// that replaces this one waits that long for the old leases to lapse.
    pub(super) longest_timeout_ms: u32,
    pub(super) tree: Tree,
    pub(super) locks: Locks,
    /// A session is shared with any snapshot that is being written, and is copied when it changes.
    pub(super) sessions: BTreeMap<SessionId, Arc<Session>>,
    /// The sum of every session's [`Session::reply_bytes`].
    pub(super) all_reply_bytes: usize,
}

impl State {
    /// The zxid of the last command that was applied.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    pub fn version(&self) -> ClusterVersion {
        self.version
    }

    pub fn predecessors(&self) -> &Predecessors {
        &self.predecessors
    }

    /// The cluster settings.
    pub fn settings(&self) -> ClusterSettings {
        self.settings
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn lock_counts(&self) -> LockCounts {
        self.locks.counts()
    }

    /// How many contenders wait for their turn.
    pub fn lock_waiters(&self) -> usize {
        self.locks.waiter_count()
    }

    pub fn session(&self, id: SessionId) -> Option<&Session> {
        self.sessions.get(&id).map(Arc::as_ref)
    }

    /// Every session, in the order of their ids.
    pub fn sessions(&self) -> impl ExactSizeIterator<Item = (SessionId, &Session)> {
        self.sessions.iter().map(|(id, session)| (*id, session.as_ref()))
    }

    /// The ids of the sessions that were opened after this one, in order.
    pub fn session_ids_after(&self, id: SessionId) -> impl Iterator<Item = SessionId> {
        self.sessions.range((Bound::Excluded(id), Bound::Unbounded)).map(|(id, _)| *id)
    }

    /// Takes a snapshot. This copies one pointer for each session, waiter and page of znodes.
    pub fn snapshot(&self) -> StateSnapshot {
        StateSnapshot {
            zxid: self.zxid,
            settings: self.settings,
            extended_head: ExtendedHead {
                version: self.version,
                predecessors: self.predecessors.clone(),
                longest_timeout_ms: self.longest_timeout_ms,
            },
            pages: self.tree.pages().clone(),
            sessions: self.sessions.iter().map(|(id, session)| (*id, session.clone())).collect(),
            waiters: self.locks.store(),
        }
    }

    /// Applies one command under the next zxid, and describes what it did in `outcome`.
    pub fn apply(&mut self, command: &Command<'_>, time_ms: i64, outcome: &mut Outcome) {
        self.zxid = if self.zxid == Zxid(0) { first_zxid(time_ms) } else { Zxid(self.zxid.0 + 1) };
        outcome.clear();
        outcome.verdict = self.execute(command, time_ms, outcome);
        self.zxid.0 += u64::from(outcome.reserved_zxids);
        if !outcome.lock_changes.is_empty() && self.version >= ClusterVersion::V2 {
            self.locks.follow(&mut self.tree, outcome, cause_of(command), time_ms);
        }
    }

    fn execute(&mut self, command: &Command<'_>, time_ms: i64, outcome: &mut Outcome) -> Verdict {
        match *command {
            Command::Write { caller, request } => self.write(caller, request, time_ms, outcome),
            Command::OpenSession { timeout_ms, password, ref arrival, .. } => {
                self.open_session(password, timeout_ms, arrival)
            }
            Command::ResumeSession { previous, timeout_ms, ref arrival, .. } => {
                self.resume_session(previous, timeout_ms, arrival)
            }
            Command::Authenticate { caller, ref identity, is_super } => {
                let Some(session) = session_of(&mut self.sessions, caller) else {
                    return Verdict::Void;
                };
                outcome.answer(if is_super {
                    session.add_super_user(identity)
                } else {
                    session.add_identity(identity)
                });
                outcome.identity_bytes = session.identity_bytes();
                Verdict::Answered
            }
            Command::ExpireSession(id) => {
                planted_bug!(ExpiryLeavesNodes =>
                    return self.sessions.remove(&id).map_or(Verdict::Void, |_| Verdict::Ended(id)));
                self.end_session(id, time_ms, outcome)
            }
            Command::ReapContainers { emptied_by } => {
                let due = self.tree.empty_containers().take_while(|((at, _), _)| *at <= emptied_by);
                self.delete_leaves(self.branches_to_reap(due), outcome);
                Verdict::Done
            }
            Command::ReapTtlNodes { due_by_ms } => {
                let due = self.tree.expiring().take_while(|((at, _), _)| *at <= due_by_ms);
                self.delete_leaves(self.branches_to_reap(due), outcome);
                Verdict::Done
            }
            Command::PublishMembers(text) => self.publish_members(text, time_ms, outcome),
            Command::SetSettings { token, max_tree_bytes } => {
                self.settings = ClusterSettings {
                    token: self.settings.token.or(Some(token)),
                    old_leases_ms: None,
                    max_tree_bytes: Some(max_tree_bytes),
                };
                Verdict::Done
            }
            Command::HashState(_) => Verdict::Done,
            Command::RaiseVersion(version) => {
                self.version = self.version.max(version);
                // Version 1 kept no record of timeouts, so the record starts with the open
                // sessions.
                self.record_timeout(self.longest_open_timeout().as_millis() as u32);
                Verdict::Done
            }
        }
    }

    fn write(
        &mut self,
        caller: Caller,
        request: &[u8],
        time_ms: i64,
        outcome: &mut Outcome,
    ) -> Verdict {
        let Some(session) = session_of(&mut self.sessions, caller) else {
            rare_state!(VoidWrite);
            return Verdict::Void;
        };
        let Ok(envelope) = Envelope::open(request) else { return Verdict::Void };
        outcome.identity_bytes = session.identity_bytes();

        if let Some(numbered) = envelope.numbered {
            session.forget_replies(numbered.acknowledged, &mut self.all_reply_bytes);
            match session.check_number(numbered.number, self.all_reply_bytes) {
                Numbering::Next => {}
                Numbering::Repeat(reply) => {
                    rare_state!(WriteRepeated);
                    planted_bug!(RepeatAppliedTwice =>
                        return self.write(caller, envelope.write, time_ms, outcome));
                    outcome.repeat(reply);
                    return Verdict::Answered;
                }
                Numbering::OutsideWindow => return Verdict::OutsideWindow,
            }
        }

        match Write::from_bytes(envelope.write) {
            Ok(Write::CloseSession(())) => {
                outcome.answer(Ok(()));
                return self.end_session(caller.session, time_ms, outcome);
            }
            Ok(write) => {
                let context = writes::Context {
                    cluster_version: self.version,
                    max_tree_bytes: self.settings.max_tree_bytes.unwrap_or(usize::MAX),
                    zxid: self.zxid,
                    zxid_by_clock: first_zxid(time_ms),
                    time_ms,
                    session: caller.session,
                    identities: session.identities(),
                    request_bytes: envelope.write.len(),
                };
                writes::apply(&write, context, &mut self.tree, &mut self.locks, outcome);
            }
            Err(malformed) => outcome.answer::<()>(Err(ErrorCode::from(malformed))),
        }

        if envelope.numbered.is_some() {
            session.record_reply(outcome.answer_bytes(), &mut self.all_reply_bytes);
        }
        Verdict::Answered
    }

    fn open_session(&mut self, password: Password, timeout_ms: u32, arrival: &Arrival) -> Verdict {
        // No zxid repeats, so neither does a session id.
        let caller = Caller { session: SessionId(self.zxid.0), connection: self.zxid };
        let mut session = Session::new(password);
        session.attach(caller.connection, timeout_ms, arrival);
        self.sessions.insert(caller.session, Arc::new(session));
        self.record_timeout(timeout_ms);
        Verdict::Attached(caller)
    }

    fn resume_session(&mut self, previous: Caller, timeout_ms: u32, arrival: &Arrival) -> Verdict {
        let Some(session) = session_of(&mut self.sessions, previous) else { return Verdict::Void };
        session.attach(self.zxid, timeout_ms, arrival);
        self.record_timeout(timeout_ms);
        Verdict::Attached(Caller { session: previous.session, connection: self.zxid })
    }

    /// Removes a session and its ephemeral znodes under one zxid.
    fn end_session(&mut self, id: SessionId, time_ms: i64, outcome: &mut Outcome) -> Verdict {
        // A close and an expiry can race, and the second finds the session gone.
        let Some(session) = self.sessions.remove(&id) else { return Verdict::Void };
        self.all_reply_bytes -= session.reply_bytes();
        let branches = Branches::to(self.tree.ephemerals(id), &self.tree);
        let unfair_queues = branches.ancestors_of_kind(&self.tree, Kind::UnfairQueue);
        self.delete_leaves(branches, outcome);
        let mut locks = UnfairLocks { tree: &mut self.tree, outcome, zxid: self.zxid, time_ms };
        for queue in unfair_queues {
            locks.pass_on(queue);
        }
        Verdict::Ended(id)
    }

    /// Any number of znodes can be due at the same moment, so a command's own bound is not enough.
    fn branches_to_reap<K: Copy + PartialEq>(
        &self,
        due: impl Iterator<Item = (K, NodeId)>,
    ) -> Branches {
        if self.version < ClusterVersion::V2 {
            return Branches::to(due.map(|(_, id)| id), &self.tree);
        }
        let first = self.tree.take_by_weight(due, MAX_REAPED_WEIGHT);
        Branches::to(first.map(|(_, id)| id), &self.tree)
    }

    fn delete_leaves(&mut self, branches: Branches, outcome: &mut Outcome) {
        branches.for_each_leaf(&self.tree, |leaf| outcome.deleted(leaf, &self.tree));
        self.tree.remove_leaves(|id| branches.below(id), self.zxid);
    }

    fn publish_members(&mut self, text: &str, time_ms: i64, outcome: &mut Outcome) -> Verdict {
        // No client can delete this znode, but loading a snapshot does not check that it is there.
        let Some(id) = self.tree.find(CONFIG_NODE) else { return Verdict::Void };
        self.tree.update(id, |node| {
            node.set_data(Some(text.as_bytes()));
            node.meta.mzxid = self.zxid;
            node.meta.mtime = time_ms;
        });
        outcome.data_changed(CONFIG_NODE, &self.tree[id]);
        Verdict::Done
    }

    fn record_timeout(&mut self, timeout_ms: u32) {
        if self.version >= ClusterVersion::V2 {
            self.longest_timeout_ms = self.longest_timeout_ms.max(timeout_ms);
        }
    }

    pub(super) fn longest_open_timeout(&self) -> Duration {
        self.sessions.values().map(|session| session.timeout()).max().unwrap_or_default()
    }
}

fn cause_of(command: &Command<'_>) -> Cause {
    match *command {
        Command::Write { caller, request } => {
            match Envelope::open(request).ok().and_then(|envelope| envelope.opcode()) {
                Some(OpCode::HAND_OFF) => Cause::HandOff,
                _ => Cause::Write(caller.session),
            }
        }
        Command::ExpireSession(_) => Cause::Expiry,
        _ => Cause::Reaping,
    }
}

/// The caller's session, unless it has ended or a newer connection has taken it over. Refusing the
/// old connection keeps its delayed writes from being applied after those of the new one.
fn session_of(
    sessions: &mut BTreeMap<SessionId, Arc<Session>>,
    caller: Caller,
) -> Option<&mut Session> {
    let session = sessions.get_mut(&caller.session)?;
    (session.connection() == caller.connection).then(|| Arc::make_mut(session))
}

/// The zxid at which a cluster starts, which follows the wall clock.
///
/// Zxids are fencing tokens, so they must keep rising even if a cluster is wiped and bootstrapped
/// again. They do, unless the old cluster averaged two million writes a second. They also stay
/// below 2^53 until the year 2106, so JSON keeps them exact.
pub(super) fn first_zxid(time_ms: i64) -> Zxid {
    let zxid = (time_ms.max(0) as u64).saturating_mul(ZXIDS_PER_SECOND) / 1000;
    Zxid(zxid.max(1))
}
