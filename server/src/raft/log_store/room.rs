//! Backpressure on the log: what it takes up, and how much more it may take in.
//!
//! Raft's core must never wait for room, since it also sends the heartbeats. So entries wait before
//! they reach it: a leader's proposals, and a follower's stream of AppendEntries.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use openraft::{EntryPayload, LogIdOptionExt};
use paddock_platform::rare_state;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::LogStore;
use crate::raft::batch::Batch;
use crate::raft::types::{Entry, LogId};

/// By this time the sender has sent the entries again, on another link.
const ROOM_WITHIN: Duration = Duration::from_secs(5);

/// An entry's record is at most this much longer than its commands.
const ENTRY_OVERHEAD_BYTES: u64 = 128;

/// How much of the WAL follows one point in the log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tail {
    pub bytes: u64,
    /// Whether the first entry after that point is known to be committed.
    pub begins_committed: bool,
}

/// What the log takes up at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogUsage {
    /// Everything that has not been purged.
    pub held: Tail,
    pub after_snapshot: Tail,
    pub unapplied: Tail,
    /// What has been purged, and is still on the disk.
    pub discarding_bytes: u64,
    /// What waits in memory for an fsync.
    pub pending_bytes: u64,
}

impl LogStore {
    pub fn usage(&self, snapshot_end: Option<LogId>, applied: Option<LogId>) -> LogUsage {
        let unrecorded_commit = self.next_checkpoint.lock().committed;
        let index = self.index.lock();
        let committed = index.committed.max(unrecorded_commit).max(applied);
        let after = |entry: Option<LogId>| Tail {
            bytes: index.bytes_from(entry.next_index()),
            begins_committed: entry.next_index() < committed.next_index(),
        };
        LogUsage {
            held: after(index.purged),
            after_snapshot: after(snapshot_end),
            unapplied: after(applied),
            discarding_bytes: self.wal.discarding_bytes(),
            pending_bytes: self.wal.pending_bytes() as u64,
        }
    }

    /// The index of the first entry that has not been purged.
    pub fn first_index(&self) -> u64 {
        self.index.lock().indexes().start
    }

    /// The index from which on the entries take at most `bytes`.
    pub fn first_index_within(&self, bytes: u64) -> u64 {
        self.index.lock().first_index_within(bytes)
    }
}

/// How many more bytes the log may take in. Compaction works that out afresh at each tick.
pub struct Room {
    bytes: AtomicU64,
    renewed: Notify,
}

impl Default for Room {
    /// Nothing has to wait for the first tick.
    fn default() -> Self {
        Self { bytes: AtomicU64::new(u64::MAX), renewed: Notify::new() }
    }
}

impl Room {
    pub fn set(&self, bytes: u64) {
        self.bytes.store(bytes, Ordering::Relaxed);
        self.renewed.notify_waiters();
    }

    /// Waits for room for a proposal, and fails if none comes in time. Cancel safe.
    pub(in crate::raft) async fn take_for_batch(&self, batch: &Batch) -> io::Result<()> {
        self.take(record_bytes(batch)).await
    }

    /// Like [`Room::take_for_batch`], for a leader's entries. Those that Raft makes itself need no
    /// room, because they are few and small, and nothing is committed without them.
    pub(in crate::raft) async fn take_for_entries(&self, entries: &[Entry]) -> io::Result<()> {
        let bytes = entries.iter().map(|entry| match &entry.payload {
            EntryPayload::Normal(proposal) => record_bytes(&proposal.batch),
            EntryPayload::Blank | EntryPayload::Membership(_) => 0,
        });
        self.take(bytes.sum()).await
    }

    async fn take(&self, bytes: u64) -> io::Result<()> {
        if bytes == 0 || self.try_take(bytes) {
            return Ok(());
        }
        rare_state!(LogOutOfRoom);
        let waiting = async {
            loop {
                let renewed = self.renewed.notified();
                if self.try_take(bytes) {
                    return;
                }
                renewed.await;
            }
        };
        Ok(timeout(ROOM_WITHIN, waiting).await?)
    }

    /// Any room at all is enough, so that small entries cannot starve a large one.
    fn try_take(&self, bytes: u64) -> bool {
        let take = |room: u64| (room > 0).then(|| room.saturating_sub(bytes));
        self.bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }
}

fn record_bytes(batch: &Batch) -> u64 {
    batch.commands.len() as u64 + ENTRY_OVERHEAD_BYTES
}
