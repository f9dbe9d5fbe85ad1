//! The apply loop: it takes committed entries from Raft, and gives each command to the state.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{io, mem};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, OptionalSend, StoredMembership};

use super::batch::{Origin, Proposal};
use super::listener::ApplyListener;
use super::progress::Progress;
use super::replicated::Replicated;
use super::snapshots::{SnapshotBuilder, Snapshots};
use super::types::{Entry, LogId, SnapshotMeta, Types};
use crate::encoding;
use crate::state::{ClusterVersion, Command, Outcome};
use crate::storage::OpenFile;

/// While it catches up, the apply loop lets other tasks run after this many bytes.
const YIELD_AFTER_BYTES: u64 = 512 << 10;

/// Adapts the pure [`State`](crate::state::State) to openraft, which runs it on a task of its own.
pub struct StateMachine {
    pub(super) replicated: Arc<Replicated>,
    progress: Progress,
    snapshots: Arc<Snapshots>,
    listener: Box<dyn ApplyListener>,
    /// Reused for every command, so that applying one allocates nothing for its outcome.
    outcome: Outcome,
}

impl StateMachine {
    pub fn new(
        replicated: Arc<Replicated>,
        snapshots: Arc<Snapshots>,
        listener: Box<dyn ApplyListener>,
    ) -> Self {
        let progress = snapshots.progress();
        replicated.applied.send_replace(progress.last_entry);
        Self { replicated, progress, snapshots, listener, outcome: Outcome::default() }
    }

    /// Returns roughly the entry's size in the log. An error stops the member.
    pub(super) fn apply_entry(&mut self, Entry { log_id, payload }: Entry) -> io::Result<u64> {
        let mut bytes = size_of::<Entry>() as u64;
        match payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => {
                self.progress.membership = StoredMembership::new(Some(log_id), membership);
            }
            EntryPayload::Normal(proposal) => {
                bytes += proposal.batch.commands.len() as u64;
                if self.progress.accept_batch(proposal.batch.origin, log_id) {
                    self.apply_batch(&proposal)?;
                }
            }
        }
        self.replicated.note_succession(self.progress.last_entry, log_id);
        self.progress.last_entry = Some(log_id);
        self.replicated.applied.send_replace(Some(log_id));
        self.replicated.bytes_since_snapshot.fetch_add(bytes, Ordering::Relaxed);
        Ok(bytes)
    }

    fn apply_batch(&mut self, Proposal { time_ms, batch }: &Proposal) -> io::Result<()> {
        let is_own = self.replicated.proposer.remove_applied(batch.origin);
        let mut state = self.replicated.state.write();
        let mut commands = &batch.commands[..];
        while !commands.is_empty() {
            let command = match encoding::decode_next(&mut commands) {
                Ok(command) => command,
                // Release 0.1.0 appended forwarded batches unread, so its logs may hold a bad one.
                Err(_) if state.version() == ClusterVersion::V1 => break,
                Err(error) => return Err(io::Error::other(error)),
            };
            if let Command::RaiseVersion(version) = command {
                version.check_within(self.snapshots.max_version)?;
            }

            if let (Command::ExpireSession(session), Origin::Leader(_)) = (&command, batch.origin) {
                self.listener.before_expiry(*session);
            }
            if is_own {
                self.listener.before_own(&state, &command);
            }
            state.apply(&command, *time_ms, &mut self.outcome);
            self.listener.after(&state, &command, &self.outcome, is_own);

            if let Command::HashState(request_id) = command {
                self.replicated.pending_hashes.keep(request_id, state.snapshot());
            }
        }
        drop(state);
        self.listener.after_batch();
        Ok(())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = OpenFile;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.progress.last_entry, self.progress.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        let mut bytes_since_yield = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            bytes_since_yield += self.apply_entry(entry)?;
            if let Some(responder) = responder {
                responder.send(());
            }
            if bytes_since_yield > YIELD_AFTER_BYTES {
                bytes_since_yield = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        self.replicated.bytes_since_snapshot.store(0, Ordering::Relaxed);
        self.snapshots.builder(self.progress.clone(), self.replicated.state.read().snapshot())
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, file: OpenFile) -> io::Result<()> {
        let (progress, installed) = self.snapshots.install(meta.clone(), file).await?;
        let mut state = self.replicated.state.write();
        // The listener closes every connection before the proposer drops their writes. In the other
        // order, a connection could still propose a write whose predecessors had been dropped.
        self.listener.before_snapshot();
        self.replicated.proposer.begin_next_epoch();

        let old_state = mem::replace(&mut *state, installed);
        self.snapshots.drop_in_background(old_state);
        self.replicated.applied.send_replace(progress.last_entry);
        self.replicated.bytes_since_snapshot.store(0, Ordering::Relaxed);
        self.progress = progress;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, OpenFile>>> {
        Ok(self.snapshots.current())
    }
}
