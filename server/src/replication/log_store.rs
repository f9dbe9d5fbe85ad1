//! Raft's log and vote, kept as records in a [`Log`].
//!
//! Truncating and purging append a record too, so the files are only ever added to. Recent entries
//! are served from memory, and older ones read back by their position.
//!
//! The commit index is noted only now and then, behind the entries that it covers. A restarted member
//! applies that much by itself, a piece at a time, and hears of the rest from the leader. No client
//! can see it lag: every handshake waits for a read barrier.
//!
//! Damage to the very last sync would look like a torn write, and be cut off. So a checkpoint record
//! follows it soon, in a sync of its own. That also stores the other members' watermarks.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, OptionalSend, RaftLogReader};
use paddock_platform::{Bug, Worker};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::types::{Entry, LogId, Types, Vote};
use super::watermarks::{Seen, Watermarks};
use crate::encoding;
use crate::storage::{DataDir, Log, Position, StorageError};

/// Durable entries leave memory once it holds more than this. Each counts for its bytes and a slot.
const CACHE_BYTES: usize = 4 << 20;

/// One read for replication stops after this many bytes.
const READ_BYTES: usize = 1 << 20;

/// When the disk falls this far behind, appends wait for it.
const MAX_UNSYNCED_BYTES: usize = 64 << 20;

/// The commit index is noted with each checkpoint, and once it has moved by this many entries.
const COMMIT_STRIDE: u64 = 64;

#[derive(Serialize, Deserialize)]
enum Record {
    Entry(Entry),
    Vote(Vote),
    TruncateAfter(Option<LogId>),
    /// It repeats the vote, whose own record may be in a segment that is about to go.
    Purge(LogId, Option<Vote>),
    Committed(LogId),
    Checkpoint(Seen),
}

/// What the records add up to.
#[derive(Default)]
struct Index {
    vote: Option<Vote>,
    purged: Option<LogId>,
    /// What the last note of the commit index says.
    committed: Option<LogId>,
    /// A later commit index, which the next checkpoint notes.
    unnoted_commit: Option<LogId>,
    last: Option<LogId>,
    /// What the last checkpoint holds.
    seen: Seen,
    /// Of the entries up to `last`.
    positions: VecDeque<Position>,
    /// The newest of those entries.
    cache: VecDeque<Entry>,
    cache_bytes: usize,
}

impl Index {
    fn indexes(&self) -> Range<u64> {
        self.last.next_index() - self.positions.len() as u64..self.last.next_index()
    }

    fn check(&self, record: &Record) -> Result<(), String> {
        match record {
            Record::Entry(entry)
                if !self.positions.is_empty() && entry.log_id.index != self.indexes().end =>
            {
                Err(format!("entry {} is out of order", entry.log_id))
            }
            _ => Ok(()),
        }
    }

    fn add(&mut self, record: Record, position: Position) {
        match record {
            Record::Entry(entry) => {
                self.last = Some(entry.log_id);
                self.positions.push_back(position);
                self.cache.push_back(entry);
                self.cache_bytes += cache_cost(position);
            }
            Record::Vote(vote) => self.vote = Some(vote),
            Record::Committed(committed) => self.committed = self.committed.max(Some(committed)),
            Record::Checkpoint(seen) => self.seen = seen,
            Record::TruncateAfter(keep) => {
                for _ in keep.next_index().max(self.indexes().start)..self.indexes().end {
                    let dropped = self.positions.pop_back().zip(self.cache.pop_back());
                    self.cache_bytes -= dropped.map_or(0, |(position, _)| cache_cost(position));
                }
                self.last = self.last.min(keep).max(self.purged);
            }
            Record::Purge(purged, vote) => {
                let kept = self.indexes().end.saturating_sub(purged.index + 1) as usize;
                self.evict_while(|index, _| index.cache.len() > kept);
                self.positions.drain(..self.positions.len().saturating_sub(kept));
                (self.purged, self.vote) = (Some(purged), vote);
                if self.positions.is_empty() {
                    self.last = self.purged;
                }
            }
        }
    }

    fn evict_while(&mut self, should: impl Fn(&Self, Position) -> bool) {
        while let Some(&oldest) = self.positions.get(self.positions.len() - self.cache.len())
            && should(self, oldest)
        {
            self.cache.pop_front();
            self.cache_bytes -= cache_cost(oldest);
        }
    }

    fn trim_cache(&mut self, durable_before: Position) {
        self.evict_while(|index, oldest| {
            index.cache_bytes > CACHE_BYTES && oldest < durable_before
        });
    }
}

fn cache_cost(position: Position) -> usize {
    position.len as usize + size_of::<Entry>()
}

#[derive(Clone)]
pub struct LogStore {
    log: Arc<Log>,
    index: Arc<Mutex<Index>>,
    pub watermarks: Arc<Watermarks>,
    /// The watermark's offset when the last checkpoint was begun.
    checkpointed_to: Arc<AtomicU64>,
}

impl LogStore {
    /// It blocks.
    pub fn open(
        dir: &Arc<DataDir>,
        syncer: Arc<dyn Worker>,
        janitor: Arc<dyn Worker>,
    ) -> Result<Self, StorageError> {
        let mut index = Index::default();
        let log = Log::open(dir.clone(), syncer, janitor, |position, payload| {
            index.trim_cache(position);
            let record = encoding::decode(payload).map_err(|error| error.to_string())?;
            index.check(&record).map(|()| index.add(record, position))
        })?;
        let (first, expected) = (index.indexes().start, index.purged.next_index());
        if first != expected {
            let problem = format!("the log files with entries {expected} to {first} are missing");
            return Err(StorageError::damaged(dir.log.path(), problem));
        }
        let watermarks = Watermarks::new(dir.clone(), index.seen.clone()).into();
        Ok(Self { log, index: Arc::new(index.into()), watermarks, checkpointed_to: Arc::default() })
    }

    /// The log is durable up to this offset.
    pub fn synced_to(&self) -> u64 {
        self.log.durable_before().log_offset()
    }

    pub async fn sync(&self) -> io::Result<()> {
        Ok(self.log.durable().await?)
    }

    /// Appends a checkpoint and waits for its sync, unless nothing has changed since the last one.
    pub async fn checkpoint(&self) -> io::Result<()> {
        // These records have been synced, so the checkpoint's header says that they were.
        let log_offset = self.watermarks.log_offset();
        let has_grown = self.checkpointed_to.swap(log_offset, Ordering::Relaxed) < log_offset;
        let seen = self.watermarks.seen();
        let committed = self.index.lock().unnoted_commit.take();
        if let Some(committed) = committed {
            self.record(Record::Committed(committed))?;
        }
        if has_grown || committed.is_some() || seen != self.index.lock().seen {
            self.record(Record::Checkpoint(seen))?;
            self.log.durable().await?;
        }
        Ok(())
    }

    pub fn vote(&self) -> Option<Vote> {
        self.index.lock().vote
    }

    pub fn last(&self) -> Option<LogId> {
        self.index.lock().last
    }

    pub fn is_empty(&self) -> bool {
        self.last().is_none()
    }

    pub fn purged(&self) -> Option<LogId> {
        self.index.lock().purged
    }

    /// A crash between installing a snapshot and purging leaves a log that ends before it. openraft
    /// closes that gap itself only if the log's last term is not the higher one.
    pub fn continue_from(&self, snapshot: LogId) -> io::Result<()> {
        let is_behind = self.index.lock().last.index() < Some(snapshot.index);
        if is_behind { self.purge_through(snapshot) } else { Ok(()) }
    }

    fn purge_through(&self, purged: LogId) -> io::Result<()> {
        let vote = self.index.lock().vote;
        let marker = self.record(Record::Purge(purged, vote))?;
        let keep = self.index.lock().positions.front().copied().unwrap_or(marker);
        // The last checkpoint may be in a segment that is about to go.
        self.record(Record::Checkpoint(self.watermarks.seen()))?;
        let (log, watermarks) = (self.log.clone(), self.watermarks.clone());
        self.log.on_durable(move |synced| {
            if synced.is_ok() {
                watermarks.advance(marker);
                log.discard_before(keep);
            }
        });
        Ok(())
    }

    async fn record_durably(&self, record: Record) -> io::Result<()> {
        let position = self.record(record)?;
        self.log.durable().await?;
        self.watermarks.advance(position);
        Ok(())
    }

    fn record(&self, record: Record) -> io::Result<Position> {
        self.index.lock().check(&record).map_err(io::Error::other)?;
        let position = self.log.append(&record);
        self.index.lock().add(record, position);
        Ok(position)
    }

    /// The entries in `range` that are there, as far as the first that passes `byte_limit`.
    async fn read(&self, range: Range<u64>, byte_limit: usize) -> io::Result<Vec<Entry>> {
        let (on_disk, in_memory) = {
            let index = self.index.lock();
            let held = index.indexes();
            let slot = |at: u64| (at.clamp(held.start, held.end) - held.start) as usize;
            let start = slot(range.start);
            let mut bytes = 0;
            let within_limit =
                index.positions.range(start..slot(range.end).max(start)).take_while(|at| {
                    let fits = bytes < byte_limit;
                    bytes += at.len as usize;
                    fits
                });
            let end = start + within_limit.count();
            let cached = index.positions.len() - index.cache.len();
            let on_disk: Vec<_> =
                index.positions.range(start.min(cached)..end.min(cached)).copied().collect();
            let in_memory =
                index.cache.range(start.saturating_sub(cached)..end.saturating_sub(cached));
            let in_memory: Vec<_> = in_memory.cloned().collect();
            if on_disk.is_empty() {
                return Ok(in_memory);
            }
            (self.log.read::<Record>(on_disk), in_memory)
        };
        let older = on_disk.await?.into_iter().filter_map(|record| match record {
            Record::Entry(entry) => Some(entry),
            _ => None,
        });
        Ok(older.chain(in_memory).collect())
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
        self.read(start..end, READ_BYTES).await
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
        self.record_durably(Record::Vote(*vote)).await
    }

    /// The record waits for the next sync, since losing it does no harm.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.index.lock().unnoted_commit = committed;
        let due = self.index.lock().committed.next_index() + COMMIT_STRIDE;
        let committed = committed.filter(|committed| committed.index >= due);
        committed.map_or(Ok(()), |committed| self.record(Record::Committed(committed)).map(drop))
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.index.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, mut flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: OptionalSend> + OptionalSend,
    {
        let mut last = None;
        for entry in entries {
            last = Some(self.record(Record::Entry(entry))?);
        }
        if Bug::AckBeforeSync.is_planted() {
            std::mem::replace(&mut flushed, IOFlushed::noop()).io_completed(Ok(()));
        }
        let watermarks = self.watermarks.clone();
        self.log.on_durable(move |synced| {
            if let (Ok(()), Some(last)) = (&synced, last) {
                watermarks.advance(last);
            }
            flushed.io_completed(synced.map_err(Into::into));
        });
        self.index.lock().trim_cache(self.log.durable_before());
        if self.log.unsynced_bytes() > MAX_UNSYNCED_BYTES {
            self.log.durable().await?;
        }
        Ok(())
    }

    /// It waits for the sync: a snapshot may be installed next, and must not meet the old entries.
    async fn truncate_after(&mut self, keep: Option<LogId>) -> io::Result<()> {
        self.record_durably(Record::TruncateAfter(keep)).await
    }

    async fn purge(&mut self, purged: LogId) -> io::Result<()> {
        self.purge_through(purged)
    }
}
