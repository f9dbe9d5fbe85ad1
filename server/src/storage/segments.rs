//! The WAL's set of segments: new ones are created ahead of their use, and old ones are recycled or
//! removed.

use std::ops::Range;
use std::sync::Arc;

use paddock_platform::{Worker, rare_state};
use parking_lot::Mutex;

use super::data_dir::DataDir;
use super::error::StorageError;
use super::file::OpenFile;
use super::segment;

/// How many discarded segments are kept for recycling. By default one compaction frees about this
/// many.
const MAX_RECYCLED: usize = 5;

pub struct Segments {
    dir: Arc<DataDir>,
    thread: Arc<dyn Worker>,
    /// The number of the next segment to create. The lock is held during a creation, so that two
    /// threads never create the same segment.
    next_to_create: Mutex<u64>,
    /// The segments that are no longer needed, and have yet to be discarded.
    unwanted: Mutex<Range<u64>>,
    /// Discarded segments that wait to be written again. Their disk blocks are allocated already,
    /// which about halves the time of an fsync.
    recycled: Mutex<Vec<OpenFile>>,
}

impl Segments {
    /// Lists the segments that there are. It blocks.
    pub fn find(dir: Arc<DataDir>, thread: Arc<dyn Worker>) -> Result<Self, StorageError> {
        let numbers = segment::list(&dir.wal)?;
        let oldest = numbers.first().copied().unwrap_or(0);
        Ok(Self {
            dir,
            thread,
            next_to_create: Mutex::new(numbers.last().map_or(0, |last| last + 1)),
            unwanted: Mutex::new(oldest..oldest),
            recycled: Mutex::default(),
        })
    }

    /// Creates a segment ahead of its use. A failure is ignored here, because the fsync thread
    /// tries again when it needs the segment, and reports the error then.
    pub fn create_in_background(self: &Arc<Self>, segment: u64) {
        let segments = self.clone();
        self.thread.submit(Box::new(move || drop(segments.create_up_to(segment))));
    }

    /// Creates every segment up to and including `segment` that has not been created yet. It
    /// blocks.
    pub fn create_up_to(&self, segment: u64) -> Result<(), StorageError> {
        let mut next = self.next_to_create.lock();
        while *next <= segment {
            let recycled = self.recycled.lock().pop();
            rare_state!(SegmentRecycled if recycled.is_some());
            let recycled = recycled.as_ref().map(OpenFile::blocking);
            segment::create(&self.dir.wal, self.dir.member(), *next, recycled)?;
            *next += 1;
        }
        Ok(())
    }

    /// Counts these segments in [`Segments::unwanted_bytes`], until [`Segments::discard_below`].
    pub fn mark_unwanted_below(&self, first_kept: u64) {
        self.unwanted.lock().end = first_kept;
    }

    pub fn unwanted_bytes(&self) -> u64 {
        let unwanted = self.unwanted.lock().clone();
        unwanted.map(|number| u64::from(segment::capacity(number))).sum()
    }

    /// Recycles or removes the segments before `first_kept`. It blocks.
    pub fn discard_below(&self, first_kept: u64) {
        if let Err(error) = self.try_discard_below(first_kept) {
            tracing::warn!("an old part of the log stays until the next purge: {error}");
        }
        // Appends wait for unwanted segments to go, so one that cannot go must not count.
        self.note_gone_below(first_kept);
    }

    fn try_discard_below(&self, first_kept: u64) -> Result<(), StorageError> {
        // Segments go oldest first, and each durably before the next, so that a crash leaves no
        // gap.
        for old in segment::list(&self.dir.wal)?.into_iter().filter(|old| *old < first_kept) {
            let name = segment::name(old);
            if self.recycled.lock().len() < MAX_RECYCLED {
                let file = self.dir.wal.rename_to_temporary(&name)?;
                self.recycled.lock().push(OpenFile::new(file, &self.thread));
            } else {
                self.dir.wal.remove(&name)?;
            }
            self.note_gone_below(old + 1);
        }
        Ok(())
    }

    fn note_gone_below(&self, segment: u64) {
        let mut unwanted = self.unwanted.lock();
        unwanted.start = unwanted.start.max(segment);
    }
}
