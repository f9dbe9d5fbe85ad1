//! Segments, the files that the WAL is made of.
//!
//! A segment holds a preamble, a label with its member's id and its own number, and then records
//! from byte [`FIRST_RECORD`] on. A full segment ends with an empty record, the end marker. The
//! marker is written only once the next segment exists, so a marker without a successor shows that
//! a file is lost.
//!
//! A segment has its whole length from the start, so most appends do not change the file's size.
//! Beyond its records are zeros or, in a recycled segment, the records of an earlier one. Those are
//! never taken for new records, because each segment has a salt of its own.

use paddock_platform::small_limit;

use super::error::StorageError;
use super::file::{BlockingFile, OpenFile};
use super::folder::Folder;
use super::identity::MemberId;
use super::preamble;
use super::record::Place;
use crate::encoding;

/// Where the first record goes. The sector before it is never written again, so no torn write can
/// harm the preamble or the label.
pub const FIRST_RECORD: u32 = 512;

/// The first segment's capacity. Each later one doubles it, [`MAX_DOUBLINGS`] times at most.
const SMALLEST_BYTES: u32 = 128 << 10;
const MAX_DOUBLINGS: u64 = 7;
pub const MAX_CAPACITY: u32 = SMALLEST_BYTES << MAX_DOUBLINGS;

/// An fsync that must allocate disk blocks takes twice as long. So a small write that reaches
/// unallocated space also writes this many zeros, and the writes after it find their blocks ready.
const PREALLOCATE_BYTES: u32 = 256 << 10;

/// For a write this large, writing zeros ahead of it would cost more than it saves.
const LARGE_WRITE_BYTES: usize = 64 << 10;

/// Where a record lies in the WAL. Later records compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub segment: u64,
    pub offset: u32,
    /// The record's length, with its header. A length of zero marks a point between records.
    pub len: u32,
}

impl Position {
    /// The point at `offset` in a segment.
    pub(super) fn point(segment: u64, offset: u32) -> Self {
        Self { segment, offset, len: 0 }
    }

    /// Where the record ends, as one number that rises through the whole WAL.
    pub fn log_offset(self) -> u64 {
        self.segment << 32 | u64::from(self.offset + self.len)
    }
}

/// The length at which a segment is full, which its last write may overshoot. The first segments
/// are small, so that a short WAL is read quickly.
pub fn capacity(segment: u64) -> u32 {
    let capacity = SMALLEST_BYTES << segment.min(MAX_DOUBLINGS);
    small_limit!(SegmentBytes => let capacity);
    capacity
}

pub fn name(segment: u64) -> String {
    format!("log-{segment:016x}")
}

/// The numbers of the segments in the WAL's folder, oldest first.
pub fn list(folder: &Folder) -> Result<Vec<u64>, StorageError> {
    let number = |name: &String| u64::from_str_radix(name.strip_prefix("log-")?, 16).ok();
    Ok(folder.list()?.iter().filter_map(number).collect())
}

/// The place of a record in one of a member's segments.
pub fn place(member: MemberId, segment: u64, offset: u32) -> Place {
    Place { salt: member.disk ^ segment, offset: offset.into() }
}

/// The bytes after the preamble, which say whose segment this is, and which one.
pub fn label(member: MemberId, segment: u64) -> Vec<u8> {
    encoding::encode(&(member, segment))
}

/// Durably creates a segment with no records, in the `recycled` file if there is one.
pub fn create(
    folder: &Folder,
    member: MemberId,
    segment: u64,
    recycled: Option<BlockingFile>,
) -> Result<BlockingFile, StorageError> {
    let temporary = match recycled {
        Some(file) => file,
        None => folder.create_temporary(&name(segment))?,
    };
    // Writing the last byte gives the file its whole length.
    temporary.write((capacity(segment) - 1).into(), &[0])?;
    temporary.write(0, &[preamble::current(), label(member, segment)].concat())?;
    folder.fsync_and_rename(temporary, &name(segment))
}

/// Appends to the segment that is being written.
pub struct Writer {
    file: OpenFile,
    capacity: u32,
    /// The offset up to which this writer has preallocated the file.
    allocated_to: u32,
}

impl Writer {
    pub fn new(segment: u64, file: OpenFile) -> Self {
        Self { file, capacity: capacity(segment), allocated_to: 0 }
    }

    pub fn fsync(&self) -> Result<(), StorageError> {
        self.file.blocking().fsync()
    }

    /// Writes records at `offset`, which is where the earlier records end, and fsyncs them.
    pub fn append(&mut self, offset: u32, records: &[u8]) -> Result<(), StorageError> {
        if records.is_empty() {
            return Ok(());
        }
        let file = self.file.blocking();
        file.write(offset.into(), records)?;
        let end = offset + records.len() as u32;
        if records.len() < LARGE_WRITE_BYTES && (self.allocated_to..self.capacity).contains(&end) {
            self.allocated_to = self.capacity.min(end + PREALLOCATE_BYTES);
            file.write(end.into(), &vec![0; (self.allocated_to - end) as usize])?;
        }
        file.fsync()
    }
}
