//! Raft's log and vote, kept as records in the WAL.
//!
//! No entry is acknowledged, and no vote is granted, before its fsync. [`votes`] says which votes
//! are not waited for. Recent entries are served from memory, and older ones are read back by their
//! position.
//!
//! The commit index is recorded only now and then, behind the entries that it covers. A restarted
//! member applies that much by itself, and hears of the rest from the leader. No client can see it
//! lag, because every handshake waits for a ReadIndex.
//!
//! Corruption in the very last fsync would look like a torn write, and be cut off. So a checkpoint
//! record soon follows it, in a later fsync. The checkpoint also stores the other members'
//! watermarks.

mod index;
mod room;
mod votes;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{EntryPayload, LogIdOptionExt, LogState, OptionalSend, RaftLogReader};
use paddock_platform::{Clock, planted_bug, rare_state, small_limit};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::runtime::Scope;
use super::timing::Timing;
use super::types::{Entry, LogId, Types, Vote};
use super::watermarks::Watermarks;
use crate::encoding;
use crate::storage::{DataDir, MemberId, Position, StorageError, Wal, WalThreads};
use index::{Index, Record};
pub use room::{LogUsage, Room, Tail};

/// One read for replication stops after this many bytes.
const READ_BYTES: usize = 1 << 20;

/// The commit index is recorded with each checkpoint, and whenever it has moved by this many
/// entries.
const COMMIT_STRIDE: u64 = 64;

/// A new leader's first entry lingers for this part of an fsync's time, within these bounds.
const FIRST_ENTRY_LINGER_DIVISOR: u32 = 16;
const MIN_LINGER: Duration = Duration::from_millis(5);
const MAX_LINGER: Duration = Duration::from_millis(100);

/// A lingering checkpoint looks this often whether another fsync has taken it along.
const CHECK_LINGER_EVERY: Duration = Duration::from_millis(100);

/// Clones share the log.
#[derive(Clone)]
pub struct LogStore {
    own_id: MemberId,
    wal: Arc<Wal>,
    index: Arc<Mutex<Index>>,
    next_checkpoint: Arc<Mutex<NextCheckpoint>>,
    /// Tells when this member's last vote for itself is durable.
    candidacy: Arc<Mutex<Option<oneshot::Receiver<io::Result<()>>>>>,
    pub room: Arc<Room>,
    pub watermarks: Arc<Watermarks>,
    pub timing: Arc<Timing>,
}

/// What tells whether another checkpoint is needed.
#[derive(Default)]
struct NextCheckpoint {
    /// This member's watermark offset when the last checkpoint was begun.
    covered_offset: u64,
    /// The commit index, if it has moved since the last checkpoint.
    committed: Option<LogId>,
}

impl LogStore {
    /// Reads the whole WAL. It blocks.
    pub(super) fn open(
        dir: &Arc<DataDir>,
        threads: WalThreads,
        clock: Arc<dyn Clock>,
    ) -> Result<Self, StorageError> {
        let mut index = Index::default();
        let wal = Wal::open(dir.clone(), threads, clock, |position, payload| {
            index.trim_cache(position);
            let record = encoding::decode(payload).map_err(|error| error.to_string())?;
            index.check(&record)?;
            index.add(record, position);
            Ok(())
        })?;
        let first = index.indexes().start;
        let expected = index.purged.next_index();
        if first != expected {
            let problem = format!("the log files with entries {expected} to {first} are missing");
            return Err(StorageError::damaged(dir.wal_path(), problem));
        }
        Ok(Self {
            timing: Arc::new(Timing::new(dir.member(), wal.fsync_timer.clone())),
            own_id: dir.member(),
            wal,
            candidacy: Arc::default(),
            watermarks: Arc::new(Watermarks::new(dir.clone(), index.seen.clone())),
            index: Arc::new(Mutex::new(index)),
            next_checkpoint: Arc::default(),
            room: Arc::default(),
        })
    }

    /// Makes what [`LogStore::open`] has read durable. It must come before any change.
    pub(super) async fn fsync_recovered(&self) -> Result<(), StorageError> {
        self.wal.fsync_recovered().await
    }

    /// The WAL is durable up to this offset.
    pub fn durable_offset(&self) -> u64 {
        self.wal.durable_before().log_offset()
    }

    /// Waits until everything appended so far is durable.
    pub async fn fsync(&self) -> io::Result<()> {
        Ok(self.wal.durable().await?)
    }

    /// Appends a checkpoint and waits for its fsync, unless nothing has changed since the last one.
    /// It first lingers for up to `linger`, in which an entry's fsync may take it along.
    pub async fn checkpoint(&self, linger: Duration) -> io::Result<()> {
        // The records up to here are durable, so the header of the next record will say that they
        // were.
        let covered_offset = self.watermarks.log_offset();
        let due = std::mem::replace(
            &mut *self.next_checkpoint.lock(),
            NextCheckpoint { covered_offset, committed: None },
        );
        let seen = self.watermarks.seen();
        if let Some(committed) = due.committed {
            self.record(Record::Committed(committed))?;
        }
        let has_grown = due.covered_offset < covered_offset;
        if has_grown || due.committed.is_some() || seen != self.index.lock().seen {
            let position = self.record(Record::Checkpoint(seen))?;
            let deadline = Instant::now() + linger;
            while !self.is_durable(position) && Instant::now() < deadline {
                sleep_until(deadline.min(Instant::now() + CHECK_LINGER_EVERY)).await;
            }
            if !self.is_durable(position) {
                self.fsync().await?;
            }
        }
        Ok(())
    }

    /// Moves the watermark past something that has become durable outside the WAL.
    pub(super) async fn advance_watermark(&self) -> io::Result<()> {
        self.record_durably(Record::Checkpoint(self.watermarks.seen())).await
    }

    pub(super) fn vote(&self) -> Option<Vote> {
        self.index.lock().vote
    }

    pub fn last(&self) -> Option<LogId> {
        self.index.lock().last
    }

    /// Whether the member has never had an entry or a snapshot.
    pub fn is_empty(&self) -> bool {
        self.last().is_none()
    }

    pub(super) fn purged(&self) -> Option<LogId> {
        self.index.lock().purged
    }

    /// Closes the gap that a crash between installing a snapshot and purging the log leaves.
    /// openraft closes it by itself only if the log's last term is not higher than the snapshot's.
    pub(super) fn continue_from(&self, snapshot_end: LogId) -> io::Result<()> {
        if self.last().index() < Some(snapshot_end.index) {
            rare_state!(SnapshotAheadOfLog);
            self.purge_through(snapshot_end)?;
        }
        Ok(())
    }

    /// Segments are removed only once the purge's record is durable, so a crash leaves no
    /// unexplained gap.
    fn purge_through(&self, purged: LogId) -> io::Result<()> {
        let purge_position = self.record(Record::Purge(purged, self.vote()))?;
        let first_kept = self.index.lock().first_position().unwrap_or(purge_position);
        // The last checkpoint may be in a segment that is about to go.
        self.record(Record::Checkpoint(self.watermarks.seen()))?;

        self.wal.on_durable(self.advancing(Some(purge_position), drop));
        self.wal.discard_before(first_kept);
        Ok(())
    }

    async fn record_durably(&self, record: Record) -> io::Result<()> {
        let position = self.record(record)?;
        self.fsync().await?;
        self.watermarks.advance(position);
        Ok(())
    }

    /// A callback for an fsync, which moves the watermark to `last` before `done` can tell anyone.
    fn advancing<Done: FnOnce(io::Result<()>) + Send + 'static>(
        &self,
        last: Option<Position>,
        done: Done,
    ) -> impl FnOnce(Result<(), StorageError>) + use<Done> {
        let watermarks = self.watermarks.clone();
        move |fsynced| {
            if let (Ok(()), Some(position)) = (&fsynced, last) {
                watermarks.advance(position);
            }
            done(fsynced.map_err(Into::into));
        }
    }

    /// On each slow disk, a new leader's first entry lingers for a small part of an fsync's time.
    /// The writes that have waited for the election arrive by then, and need no fsync of their own.
    fn fsync_after_linger(&self, done: impl FnOnce(Result<(), StorageError>) + Send + 'static) {
        let linger = self.timing.typical_fsync_time() / FIRST_ENTRY_LINGER_DIVISOR;
        if linger < MIN_LINGER {
            return self.wal.on_durable(done);
        }
        self.wal.on_next_fsync(done);
        let wal = self.wal.clone();
        Types::spawn(async move {
            sleep(linger.min(MAX_LINGER)).await;
            wal.start_fsync();
        });
    }

    fn is_durable(&self, record: Position) -> bool {
        self.durable_offset() >= record.log_offset()
    }

    /// Queues a record for the next fsync.
    fn record(&self, record: Record) -> io::Result<Position> {
        self.index.lock().check(&record).map_err(io::Error::other)?;
        let position = self.wal.append(&record);
        self.index.lock().add(record, position);
        Ok(position)
    }

    /// The held entries in `range`, as far as the first one that reaches `byte_limit`.
    async fn read(&self, range: Range<u64>, byte_limit: usize) -> io::Result<Vec<Entry>> {
        let (reading, cached) = {
            let index = self.index.lock();
            let located = index.locate(range, byte_limit);
            if located.on_disk.is_empty() {
                return Ok(located.cached);
            }
            // The read is queued under the lock, so a purge cannot remove its segments first.
            (self.wal.read::<Record>(located.on_disk), located.cached)
        };
        let mut entries = Vec::new();
        for record in reading.await? {
            // A record from a copy of this member's directory would pass its checksum.
            let Record::Entry(entry) = record else {
                return Err(io::Error::other("the log's files were replaced while the member ran"));
            };
            entries.push(entry);
        }
        entries.extend(cached);
        Ok(entries)
    }
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(end) => start..end.saturating_add(1),
        Bound::Excluded(end) => start..*end,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        self.read(half_open(range), usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let byte_limit = READ_BYTES;
        small_limit!(LogReadBytes => let byte_limit);
        self.read(start..end, byte_limit).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let index = self.index.lock();
        Ok(LogState { last_purged_log_id: index.purged, last_log_id: index.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.store_vote(*vote).await
    }

    /// The record causes no fsync of its own, since losing it does no harm.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.next_checkpoint.lock().committed = committed;
        let due_at = self.index.lock().committed.next_index() + COMMIT_STRIDE;
        if let Some(committed) = committed
            && committed.index >= due_at
        {
            self.record(Record::Committed(committed))?;
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.index.lock().committed)
    }

    /// Returns before the fsync. Raft acknowledges the entries only when `flushed` is completed.
    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: OptionalSend> + OptionalSend,
    {
        let mut last_position = None;
        let mut ends_with_blank = false;
        for entry in entries {
            ends_with_blank = matches!(entry.payload, EntryPayload::Blank);
            last_position = Some(self.record(Record::Entry(entry))?);
        }
        planted_bug!(AckBeforeSync => let flushed = { flushed.io_completed(Ok(())); IOFlushed::noop() });
        let log = Scope::current_log();
        let tell_raft = move |fsynced| log.apply_to_call(|| flushed.io_completed(fsynced));
        let done = self.advancing(last_position, tell_raft);
        if ends_with_blank {
            self.fsync_after_linger(done);
        } else {
            self.wal.on_durable(done);
        }
        self.index.lock().trim_cache(self.wal.durable_before());
        Ok(())
    }

    /// This waits for the fsync, because a snapshot may be installed next, and a restart must not
    /// find the old entries beside it.
    async fn truncate_after(&mut self, keep: Option<LogId>) -> io::Result<()> {
        rare_state!(LogTruncated if keep < self.last());
        self.record_durably(Record::TruncateAfter(keep)).await
    }

    async fn purge(&mut self, purged: LogId) -> io::Result<()> {
        self.purge_through(purged)
    }
}
