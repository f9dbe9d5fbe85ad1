//! What the WAL's records add up to: the vote, where each entry lies, and the newest entries
//! themselves.

use std::collections::VecDeque;
use std::ops::Range;

use openraft::LogIdOptionExt;
use paddock_platform::small_limit;
use serde::{Deserialize, Serialize};

use crate::raft::types::{Entry, LogId, Vote};
use crate::raft::watermarks::SeenWatermarks;
use crate::storage::Position;

/// Durable entries leave the cache once it holds more than this.
const CACHE_BYTES: usize = 4 << 20;

/// One record of the WAL. Truncating and purging append a record too, so files are only ever added
/// to.
#[derive(Serialize, Deserialize)]
pub enum Record {
    Entry(Entry),
    Vote(Vote),
    TruncateAfter(Option<LogId>),
    /// A purge repeats the vote, whose own record may be in a segment that is about to go.
    Purge(LogId, Option<Vote>),
    Committed(LogId),
    Checkpoint(SeenWatermarks),
}

#[derive(Default)]
pub struct Index {
    pub vote: Option<Vote>,
    /// The last entry that has been purged.
    pub purged: Option<LogId>,
    /// The last entry, which is `purged` if none is left.
    pub last: Option<LogId>,
    /// The highest commit index that has a record.
    pub committed: Option<LogId>,
    /// What the last checkpoint holds.
    pub seen: SeenWatermarks,
    /// Where each entry lies, with no gap up to `last`.
    positions: VecDeque<Position>,
    /// For each of those entries, what `added_bytes` was just before it.
    starts: VecDeque<u64>,
    /// The length of all the records that have been added, of whatever kind.
    added_bytes: u64,
    /// The newest of those entries. Every entry that is not yet durable is here.
    cache: VecDeque<Entry>,
    cache_bytes: usize,
}

/// A range of entries: the older part, which must be read from the WAL, and then the cached part.
pub struct Located {
    pub on_disk: Vec<Position>,
    pub cached: Vec<Entry>,
}

impl Index {
    /// The indexes of the entries that the log holds.
    pub fn indexes(&self) -> Range<u64> {
        let end = self.last.next_index();
        end - self.positions.len() as u64..end
    }

    pub fn first_position(&self) -> Option<Position> {
        self.positions.front().copied()
    }

    pub fn position_of(&self, index: u64) -> Option<Position> {
        let from_first = index.checked_sub(self.indexes().start)?;
        self.positions.get(from_first as usize).copied()
    }

    pub fn last_position(&self) -> Option<Position> {
        self.positions.back().copied()
    }

    /// The length of the WAL from the first held entry at or after `index` to its end.
    pub fn bytes_from(&self, index: u64) -> u64 {
        let slot = index.saturating_sub(self.indexes().start) as usize;
        self.starts.get(slot).map_or(0, |start| self.added_bytes - start)
    }

    /// The lowest index for which [`Index::bytes_from`] is at most `bytes`.
    pub fn first_index_within(&self, bytes: u64) -> u64 {
        let slot = self.starts.partition_point(|start| self.added_bytes - start > bytes);
        self.indexes().start + slot as u64
    }

    /// Refuses an entry that would leave a gap, or repeat an index.
    pub fn check(&self, record: &Record) -> Result<(), String> {
        if let Record::Entry(entry) = record
            && !self.positions.is_empty()
            && entry.log_id.index != self.indexes().end
        {
            return Err(format!("entry {} is out of order", entry.log_id));
        }
        Ok(())
    }

    /// Takes in a record that has passed [`Index::check`].
    pub fn add(&mut self, record: Record, position: Position) {
        match record {
            Record::Entry(entry) => {
                self.last = Some(entry.log_id);
                self.positions.push_back(position);
                self.starts.push_back(self.added_bytes);
                self.cache.push_back(entry);
                self.cache_bytes += cache_cost(position);
            }
            Record::Vote(vote) => self.vote = Some(vote),
            Record::TruncateAfter(keep) => self.truncate_after(keep),
            Record::Purge(purged, vote) => {
                self.purge_through(purged);
                self.vote = vote;
            }
            Record::Committed(committed) => self.committed = self.committed.max(Some(committed)),
            Record::Checkpoint(seen) => self.seen = seen,
        }
        self.added_bytes += u64::from(position.len);
        assert_eq!(self.starts.len(), self.positions.len());
        assert!(self.cache.len() <= self.positions.len(), "every cached entry has a position");
    }

    fn truncate_after(&mut self, keep: Option<LogId>) {
        let held = self.indexes();
        for _ in keep.next_index().max(held.start)..held.end {
            let position = self.positions.pop_back().expect("each held index has a position");
            self.starts.pop_back();
            if self.cache.pop_back().is_some() {
                self.cache_bytes -= cache_cost(position);
            }
        }
        self.last = self.last.min(keep).max(self.purged);
    }

    /// A purge may reach beyond the last entry, when a snapshot has been installed.
    fn purge_through(&mut self, purged: LogId) {
        let entries_after = self.indexes().end.saturating_sub(purged.index + 1) as usize;
        let kept = entries_after.min(self.positions.len());
        while self.cache.len() > kept {
            self.evict_oldest();
        }
        self.positions.drain(..self.positions.len() - kept);
        self.starts.drain(..self.starts.len() - kept);
        self.purged = Some(purged);
        if self.positions.is_empty() {
            self.last = self.purged;
        }
    }

    /// Shrinks the cache to its limit, as far as the entries can be read back from the disk.
    pub fn trim_cache(&mut self, durable_before: Position) {
        let limit = CACHE_BYTES;
        small_limit!(LogCacheBytes => let limit);
        while self.cache_bytes > limit && self.positions[self.uncached()] < durable_before {
            self.evict_oldest();
        }
    }

    fn evict_oldest(&mut self) {
        self.cache_bytes -= cache_cost(self.positions[self.uncached()]);
        self.cache.pop_front();
    }

    /// How many entries come before the first cached one.
    fn uncached(&self) -> usize {
        self.positions.len() - self.cache.len()
    }

    /// Finds the held entries in `range`, as far as the first one that reaches `byte_limit`.
    pub fn locate(&self, range: Range<u64>, byte_limit: usize) -> Located {
        let held = self.indexes();
        let slot_of = |index: u64| (index.clamp(held.start, held.end) - held.start) as usize;
        let start = slot_of(range.start);
        let mut end = start;
        let mut bytes = 0;
        while end < slot_of(range.end) && bytes < byte_limit {
            bytes += self.positions[end].len as usize;
            end += 1;
        }

        let uncached = self.uncached();
        let on_disk = self.positions.range(start.min(uncached)..end.min(uncached));
        let cached = self.cache.range(start.max(uncached) - uncached..end.max(uncached) - uncached);
        Located { on_disk: on_disk.copied().collect(), cached: cached.cloned().collect() }
    }
}

fn cache_cost(position: Position) -> usize {
    position.len as usize + size_of::<Entry>()
}
