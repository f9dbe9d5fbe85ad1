//! The apply loop: it takes committed entries from Raft, and gives each command to the state.
//!
//! It works in slices. After a few milliseconds' [work] it lets go of the state and yields, even in
//! the middle of a batch, so that Raft and readers never wait for more than that and one command.
//! The reads that [`ApplyListener::before_own`] answers are not counted towards a slice, and add to
//! that wait. The listener has a bound of its own for them.
//!
//! Each command has a zxid of its own, so a reader cannot tell where a batch ends. Snapshots are
//! taken and installed between calls of `apply`, and so never see a part of an entry.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, mem};

use bytes::Buf;
use futures_util::{Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, OptionalSend, StoredMembership};
use paddock_platform::{rare_branch, rare_state};

use super::batch::{Origin, Proposal};
use super::listener::ApplyListener;
use super::progress::Progress;
use super::replicated::Replicated;
use super::snapshots::{SnapshotBuilder, Snapshots};
use super::types::{Entry, LogId, SnapshotMeta, Types};
use crate::encoding;
use crate::state::{ClusterVersion, Command, Outcome, State, work};
use crate::storage::OpenFile;
use crate::throttle::SLICE;

/// The apply loop gets more than one task's share of the time, because every write waits for it.
const SLICE_WORK: usize = 4 * SLICE;

/// Up to this many entries share a slice if they are at hand. A member that is behind thus visits
/// the watchers of a busy znode once for many changes.
const MAX_ENTRIES_AT_ONCE: usize = 256;

/// Adapts the pure [`State`] to openraft, which runs it on a task of its own.
pub struct StateMachine {
    pub(super) replicated: Arc<Replicated>,
    progress: Progress,
    snapshots: Arc<Snapshots>,
    listener: Box<dyn ApplyListener>,
    /// Reused for every command, so that applying one allocates nothing for its outcome.
    outcome: Outcome,
    /// The work since the last yield.
    work: usize,
    /// Whether the slice has ended early, because the next command is costly.
    is_costly_next: bool,
}

/// Committed entries that are at hand.
struct Backlog {
    entries: VecDeque<Entry>,
    /// The entry before those, if a slice ended inside it.
    begun: Option<Begun>,
    /// How many of this member's batches the last slice has finished.
    own_finished: usize,
}

/// An entry that is being applied.
struct Begun {
    log_id: LogId,
    /// The commands that are left, unless the entry has none or is skipped.
    proposal: Option<Proposal>,
    is_own: bool,
}

impl StateMachine {
    pub fn new(
        replicated: Arc<Replicated>,
        snapshots: Arc<Snapshots>,
        listener: Box<dyn ApplyListener>,
    ) -> Self {
        let progress = snapshots.progress();
        replicated.applied.send_replace(progress.last_entry);
        Self {
            replicated,
            progress,
            snapshots,
            listener,
            outcome: Outcome::default(),
            work: 0,
            is_costly_next: false,
        }
    }

    /// An error stops the member.
    pub(super) async fn apply_entries(&mut self, entries: VecDeque<Entry>) -> io::Result<()> {
        let mut backlog = Backlog { entries, begun: None, own_finished: 0 };
        while backlog.begun.is_some() || !backlog.entries.is_empty() {
            rare_branch!(DelayApply.await);
            self.apply_slice(&mut backlog)?;
            if self.work >= SLICE_WORK {
                self.work = 0;
                tokio::task::yield_now().await;
            }
            // A leader's links yield once before they send a new commit index. Unless they get to
            // send it, followers begin a costly command only when the leader has finished it.
            if self.is_costly_next {
                tokio::task::yield_now().await;
            }
            // This comes after the yield, so that writes which arrived during a costly command can
            // get ahead of the next one.
            for _ in 0..mem::take(&mut backlog.own_finished) {
                self.replicated.proposer.finish_applied();
            }
        }
        Ok(())
    }

    fn apply_slice(&mut self, backlog: &mut Backlog) -> io::Result<()> {
        let replicated = self.replicated.clone();
        let mut state = replicated.state.write();
        let applied = self.apply_while_slice_lasts(&mut state, backlog);
        self.listener.before_unlock(&state);
        drop(state);
        self.listener.after_unlock();
        replicated.applied.send_if_modified(|applied| {
            mem::replace(applied, self.progress.last_entry) != self.progress.last_entry
        });
        applied
    }

    fn apply_while_slice_lasts(
        &mut self,
        state: &mut State,
        Backlog { entries, begun, own_finished }: &mut Backlog,
    ) -> io::Result<()> {
        while self.work < SLICE_WORK
            && let Some(mut entry) = begun.take().or_else(|| Some(self.begin(entries.pop_front()?)))
        {
            if let Some(proposal) = &mut entry.proposal {
                self.apply_commands(state, proposal, entry.is_own)?;
                if !proposal.batch.commands.is_empty() {
                    *begun = Some(entry);
                    break;
                }
            }
            *own_finished += usize::from(entry.is_own);
            self.replicated.note_succession(self.progress.last_entry, entry.log_id);
            self.progress.last_entry = Some(entry.log_id);
        }
        Ok(())
    }

    fn begin(&mut self, Entry { log_id, payload }: Entry) -> Begun {
        let mut begun = Begun { log_id, proposal: None, is_own: false };
        let mut bytes = size_of::<Entry>();
        match payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => {
                rare_state!(JointConsensus if membership.get_joint_config().len() > 1);
                self.progress.membership = StoredMembership::new(Some(log_id), membership);
            }
            EntryPayload::Normal(proposal) => {
                bytes += proposal.batch.commands.len();
                if self.progress.accept_batch(proposal.batch.origin, log_id) {
                    begun.is_own = self.replicated.proposer.remove_applied(proposal.batch.origin);
                    begun.proposal = Some(proposal);
                }
            }
        }
        self.work += work::NODE + bytes;
        begun
    }

    /// Takes commands off the front of a batch and applies them, for as long as the slice lasts.
    fn apply_commands(
        &mut self,
        state: &mut State,
        Proposal { time_ms, batch }: &mut Proposal,
        is_own: bool,
    ) -> io::Result<()> {
        let mut commands = &batch.commands[..];
        while !commands.is_empty() && self.work < SLICE_WORK {
            let from_this_command = commands;
            let command = match encoding::decode_next(&mut commands) {
                Ok(command) => command,
                // Release 0.1.0 appended forwarded batches unread, so its logs may hold a bad one.
                Err(_) if state.version() == ClusterVersion::V1 => {
                    commands = &[];
                    break;
                }
                Err(error) => return Err(io::Error::other(error)),
            };
            // The replies to earlier commands must not wait for a costly one.
            let expected_work = work::of_next(&command, state);
            rare_branch!(CostlyCommand => let expected_work = SLICE_WORK);
            if expected_work >= SLICE_WORK && !self.is_costly_next {
                self.work += expected_work;
                self.is_costly_next = true;
                commands = from_this_command;
                break;
            }
            self.is_costly_next = false;
            if let Command::RaiseVersion(version) = command {
                rare_state!(VersionRaised);
                self.snapshots.check_version(version)?;
            }

            if let (Command::ExpireSession(session), Origin::Leader(_)) = (&command, batch.origin) {
                self.listener.before_expiry(*session);
            }
            if is_own {
                self.listener.before_own(state, &command);
            }
            state.apply(&command, *time_ms, &mut self.outcome);
            self.work += work::of_applied(expected_work, &self.outcome);
            self.work += self.listener.after(state, &command, &self.outcome, is_own);
            rare_branch!(EndSlice => self.work += SLICE_WORK);

            if let Command::HashState(request_id) = command
                && let Some(oldest) =
                    self.replicated.pending_hashes.keep(request_id, state.snapshot())
            {
                self.snapshots.drop_in_background(oldest);
            }
        }
        let applied_bytes = batch.commands.len() - commands.len();
        batch.commands.advance(applied_bytes);
        Ok(())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = OpenFile;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.progress.last_entry, self.progress.membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        let mut chunks = entries.ready_chunks(MAX_ENTRIES_AT_ONCE);
        while let Some(chunk) = chunks.next().await {
            let (entries, responders): (_, Vec<_>) =
                chunk.into_iter().collect::<io::Result<_>>()?;
            self.apply_entries(entries).await?;
            for responder in responders.into_iter().flatten() {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        self.snapshots.builder(self.progress.clone(), self.replicated.state.read().snapshot())
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, file: OpenFile) -> io::Result<()> {
        rare_state!(InstallBegun);
        let (progress, installed) = self.snapshots.install(meta.clone(), file).await?;
        rare_state!(InstallSaved);
        rare_branch!(DelayInstall.await);
        let mut state = self.replicated.state.write();
        // The listener closes every connection before the proposer drops their writes. In the other
        // order, a connection could still propose a write whose predecessors had been dropped.
        self.listener.before_snapshot();
        self.replicated.proposer.begin_next_epoch();

        let old_state = mem::replace(&mut *state, installed);
        self.snapshots.drop_in_background(old_state);
        self.replicated.applied.send_replace(progress.last_entry);
        self.progress = progress;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, OpenFile>>> {
        Ok(self.snapshots.current())
    }
}
