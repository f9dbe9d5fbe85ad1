//! The apply loop: committed entries go in, and the state and its observer hear each command.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, mem};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, OptionalSend, StoredMembership};
use paddock_proto::SessionId;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::audit::Audits;
use super::proposer::Proposer;
use super::snapshots::{Builder, Snapshots};
use super::types::{BatchId, Entry, LogId, Origin, Proposal, SnapshotMeta, Types};
use crate::encoding;
use crate::state::{ClusterVersion, Command, Outcome, State};
use crate::storage::{MemberId, OpenFile};

/// While it catches up, the apply loop lets other tasks run after this many bytes.
const YIELD_AFTER_BYTES: u64 = 512 << 10;

/// Hears each command as it is applied. Calls that are given the state hold its write lock, so no
/// reader can come between a change and what the observer does about it.
pub trait Observer: Send + Sync {
    /// A command that this member proposed is about to be applied.
    fn before_own(&mut self, state: &State, command: &Command<'_>);

    /// The leader's expiry of a session is about to be applied.
    fn before_expiry(&mut self, session: SessionId);

    /// A command was applied. It is `own` if this member proposed it.
    fn after(&mut self, state: &State, command: &Command<'_>, outcome: &Outcome, own: bool);

    /// A run of commands is over, and the lock is released.
    fn after_batch(&mut self);

    /// A snapshot is about to replace the state, so commands go by unheard and proposals are lost.
    fn before_snapshot(&mut self);
}

/// For a state that has no clients.
pub struct Nobody;

impl Observer for Nobody {
    fn before_own(&mut self, _: &State, _: &Command<'_>) {}
    fn before_expiry(&mut self, _: SessionId) {}
    fn after(&mut self, _: &State, _: &Command<'_>, _: &Outcome, _: bool) {}
    fn after_batch(&mut self) {}
    fn before_snapshot(&mut self) {}
}

/// This member's copy of the state, and its way to change it.
pub struct Replicated {
    pub state: RwLock<State>,
    pub proposer: Proposer,
    pub(super) applied: watch::Sender<Option<LogId>>,
    pub(super) bytes_since_snapshot: AtomicU64,
    pub(super) audits: Audits,
}

impl Replicated {
    pub fn new(state: State, proposer: Proposer) -> Self {
        let (applied, bytes_since_snapshot, audits) = Default::default();
        Self { state: state.into(), proposer, applied, bytes_since_snapshot, audits }
    }

    /// Waits until this entry, or one of a later leader, has been applied.
    pub(super) async fn has_applied(&self, entry: LogId) {
        self.applied.subscribe().wait_for(|applied| *applied >= Some(entry)).await.ok();
    }
}

/// How far the log has been applied. A snapshot stores it beside the state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub last_entry: Option<LogId>,
    pub membership: StoredMembershipOf<Types>,
    pub last_batches: BTreeMap<MemberId, BatchId>,
}

impl Progress {
    pub fn meta(&self) -> SnapshotMeta {
        SnapshotMeta { last_log_id: self.last_entry, last_membership: self.membership.clone() }
    }

    /// Whether a batch counts, as every member decides alike.
    fn admit(&mut self, origin: Origin, entry: LogId) -> bool {
        match origin {
            Origin::Leader(leadership) => entry.leader_id == leadership,
            Origin::Member(member, batch) => {
                let is_next = batch.follows(self.last_batches.get(&member).copied());
                if is_next {
                    self.last_batches.insert(member, batch);
                }
                is_next
            }
        }
    }
}

pub struct Machine {
    pub(super) replicated: Arc<Replicated>,
    progress: Progress,
    snapshots: Arc<Snapshots>,
    observer: Box<dyn Observer>,
    outcome: Outcome,
}

impl Machine {
    pub fn new(
        replicated: Arc<Replicated>,
        snapshots: Arc<Snapshots>,
        observer: Box<dyn Observer>,
    ) -> Self {
        let progress = snapshots.progress();
        replicated.applied.send_replace(progress.last_entry);
        Self { replicated, progress, snapshots, observer, outcome: Outcome::default() }
    }

    /// Returns roughly the entry's size in the log.
    pub(super) fn apply_entry(&mut self, Entry { log_id, payload }: Entry) -> io::Result<u64> {
        let mut bytes = size_of::<Entry>();
        match payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => {
                self.progress.membership = StoredMembership::new(Some(log_id), membership);
            }
            EntryPayload::Normal(proposal) => {
                bytes += proposal.batch.commands.len();
                if self.progress.admit(proposal.batch.origin, log_id) {
                    self.apply_batch(&proposal)?;
                }
            }
        }
        self.progress.last_entry = Some(log_id);
        self.replicated.applied.send_replace(Some(log_id));
        self.replicated.bytes_since_snapshot.fetch_add(bytes as u64, Ordering::Relaxed);
        Ok(bytes as u64)
    }

    fn apply_batch(&mut self, Proposal { time_ms, batch }: &Proposal) -> io::Result<()> {
        let own = self.replicated.proposer.settle(batch.origin);
        let mut state = self.replicated.state.write();
        let mut commands = &batch.commands[..];
        while !commands.is_empty() {
            let command = match encoding::decode_next(&mut commands) {
                Ok(command) => command,
                // Release 0.1.0 logged forwarded batches unread, and could apply nothing beyond one.
                Err(_) if state.version() == ClusterVersion::V1 => break,
                Err(error) => return Err(io::Error::other(error)),
            };
            match (&command, batch.origin) {
                (Command::RaiseVersion(version), _) => {
                    version.check_within(self.snapshots.max_version)?
                }
                (Command::ExpireSession(session), Origin::Leader(_)) => {
                    self.observer.before_expiry(*session)
                }
                _ => {}
            }
            if own {
                self.observer.before_own(&state, &command);
            }
            state.apply(&command, *time_ms, &mut self.outcome);
            self.observer.after(&state, &command, &self.outcome, own);
            if let Command::Audit(number) = command {
                self.replicated.audits.keep(number, state.image());
            }
        }
        drop(state);
        self.observer.after_batch();
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = OpenFile;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.progress.last_entry, self.progress.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        let mut bytes = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            bytes += self.apply_entry(entry)?;
            if let Some(responder) = responder {
                responder.send(());
            }
            if bytes > YIELD_AFTER_BYTES {
                bytes = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        self.replicated.bytes_since_snapshot.store(0, Ordering::Relaxed);
        self.snapshots.builder(self.progress.clone(), self.replicated.state.read().image())
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, file: OpenFile) -> io::Result<()> {
        let (progress, installed) = self.snapshots.install(meta.clone(), file).await?;
        let mut state = self.replicated.state.write();
        // In this order, no connection can propose a write whose predecessors were dropped.
        self.observer.before_snapshot();
        self.replicated.proposer.start_over();
        self.snapshots.discard(mem::replace(&mut *state, installed));
        self.replicated.applied.send_replace(progress.last_entry);
        self.replicated.bytes_since_snapshot.store(0, Ordering::Relaxed);
        self.progress = progress;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, OpenFile>>> {
        Ok(self.snapshots.current())
    }
}
