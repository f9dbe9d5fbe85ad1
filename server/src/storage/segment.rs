//! The log's files, and how to read them back after a crash.
//!
//! A segment is a preamble, its member's id, and records. It has its whole length from the start.
//! Beyond its records are zeros, or what the file held as an earlier segment, under another salt. A
//! full segment ends with an empty record, which is written only once the next segment exists.
//!
//! A crash can tear only the records after the last sync, so a bad record before it is damage, and
//! the log refuses to open. Two things show where that sync was. Each record says how far the file was
//! durable when it was written, and the identity file says so for each start and each clean stop.
//! A write shares its first sector with earlier records, so the disk must leave the bytes that a
//! torn write did not change as they were.

use std::ops::Range;

use super::record::{self, HEADER_BYTES, Header, PREAMBLE_BYTES, Place};
use super::{DataDir, OpenFile, Position, StorageError};
use crate::encoding;

/// Where the first record goes. The sector before it is never written again, so it cannot tear.
pub const FIRST_RECORD: u32 = 512;

const SMALLEST_BYTES: u32 = 128 << 10;
const DOUBLINGS: u64 = 7;

/// A sync that must allocate blocks takes twice as long, so a small write allocates this far ahead.
const ALLOCATE_BYTES: u32 = 256 << 10;

/// For writes this large, putting zeros on the disk first would cost more than it saves.
const LARGE_WRITE_BYTES: usize = 64 << 10;

/// The length at which a segment is full. The first ones are small, so a short log is read quickly.
pub fn capacity(segment: u64) -> u32 {
    SMALLEST_BYTES << segment.min(DOUBLINGS)
}

pub fn name(segment: u64) -> String {
    format!("log-{segment:016x}")
}

/// The segments in the directory, oldest first.
pub fn list(dir: &DataDir) -> Result<Vec<u64>, StorageError> {
    let number = |name: &String| u64::from_str_radix(name.strip_prefix("log-")?, 16).ok();
    Ok(dir.log.list()?.iter().filter_map(number).collect())
}

pub fn place(dir: &DataDir, segment: u64, offset: u32) -> Place {
    Place { salt: dir.member().disk ^ segment, offset: offset.into() }
}

pub fn create(
    dir: &DataDir,
    segment: u64,
    spare: Option<OpenFile>,
) -> Result<OpenFile, StorageError> {
    let draft = spare.map_or_else(|| dir.log.draft(&name(segment)), Ok)?;
    draft.write((capacity(segment) - 1).into(), &[0])?;
    draft.write(0, &[record::preamble(), label(dir, segment)].concat())?;
    dir.log.publish(draft, &name(segment))
}

fn label(dir: &DataDir, segment: u64) -> Vec<u8> {
    encoding::encode(&(dir.member(), segment))
}

/// The segment that is being written.
pub struct Writer {
    file: OpenFile,
    capacity: u32,
    allocated_to: u32,
}

impl Writer {
    pub fn new(segment: u64, file: OpenFile) -> Self {
        Self { file, capacity: capacity(segment), allocated_to: 0 }
    }

    /// Writes records at the end of those that are there, and syncs them.
    pub fn append(&mut self, offset: u32, records: &[u8]) -> Result<(), StorageError> {
        if records.is_empty() {
            return Ok(());
        }
        self.file.write(offset.into(), records)?;
        let end = offset + records.len() as u32;
        if records.len() < LARGE_WRITE_BYTES && (self.allocated_to..self.capacity).contains(&end) {
            self.allocated_to = self.capacity.min(end + ALLOCATE_BYTES);
            self.file.write(end.into(), &vec![0; (self.allocated_to - end) as usize])?;
        }
        self.file.sync()
    }
}

/// Where the next record goes.
pub struct Tail {
    pub segment: u64,
    pub offset: u32,
    pub file: OpenFile,
}

/// Passes every record to `replay`, in order, and cuts off a torn tail.
pub fn recover(
    dir: &DataDir,
    mut replay: impl FnMut(Position, &[u8]) -> Result<(), String>,
) -> Result<Tail, StorageError> {
    let segments = list(dir)?;
    if segments.is_empty() && dir.starts() == 0 {
        return Ok(Tail { segment: 0, offset: FIRST_RECORD, file: create(dir, 0, None)? });
    }
    let mut number = segments.first().copied().unwrap_or(0);
    let mut previous = None;
    let (segment, Replayed { last_sync, end, .. }) = loop {
        if !segments.contains(&number) {
            return Err(StorageError::damaged(&dir.log.path().join(name(number)), "it is missing"));
        }
        let segment = Contents::read(dir, number)?;
        let replayed = segment.replay(&mut replay)?;
        if !replayed.is_full {
            break (segment, replayed);
        }
        previous = Some((segment, replayed));
        number += 1;
    };

    let durable = segment.headers_from(end).map(|header| header.durable).max();
    let log_offset = Position { segment: number, offset: end, len: 0 }.log_offset();
    let mut vouched_for = durable > Some(end) || dir.log_synced_to() > log_offset;
    for &later in segments.iter().filter(|later| **later > number) {
        vouched_for |= Contents::read(dir, later)?.headers_from(FIRST_RECORD).next().is_some();
    }
    if vouched_for {
        let problem =
            format!("the record at byte {end} was synced, but is missing or fails its checksum");
        return Err(StorageError::damaged(&segment.file.path, problem));
    }
    if let Some((full, replayed)) = previous.filter(|_| end == FIRST_RECORD) {
        full.settle(replayed.last_sync..replayed.end)?;
    }
    if durable.is_some() {
        tracing::info!("cutting an unfinished write from the end of {:?}", segment.file.path);
    }
    // Whatever follows the records goes, because a later tear could complete what looks like no record now.
    let leftover_bytes = segment.written_len().saturating_sub(end as usize);
    if leftover_bytes > 0 {
        segment.file.write(end.into(), &vec![0; leftover_bytes])?;
    }
    segment.settle(last_sync..end)?;
    Ok(Tail { segment: number, offset: end, file: segment.file })
}

/// How far a segment's whole records go.
struct Replayed {
    /// Where the last write began.
    last_sync: u32,
    end: u32,
    /// Whether the log goes on in the next segment.
    is_full: bool,
}

struct Contents {
    number: u64,
    file: OpenFile,
    bytes: Vec<u8>,
    start: Place,
}

impl Contents {
    fn read(dir: &DataDir, number: u64) -> Result<Self, StorageError> {
        let file = dir.log.open_file(&name(number))?;
        let bytes = file.read(0, file.size()? as usize)?;
        record::check_preamble(&file.path, &bytes)?;
        if !bytes[PREAMBLE_BYTES..].starts_with(&label(dir, number)) {
            return Err(StorageError::damaged(&file.path, "it belongs to another member's log"));
        }
        if bytes.len() < capacity(number) as usize {
            return Err(StorageError::damaged(&file.path, "it is cut short"));
        }
        Ok(Self { number, file, bytes, start: place(dir, number, 0) })
    }

    fn replay(
        &self,
        replay: &mut impl FnMut(Position, &[u8]) -> Result<(), String>,
    ) -> Result<Replayed, StorageError> {
        let mut replayed = Replayed { last_sync: FIRST_RECORD, end: FIRST_RECORD, is_full: false };
        while !replayed.is_full {
            let (offset, rest) = (replayed.end, &self.bytes[replayed.end as usize..]);
            let Some((header, payload)) = self.place(offset as usize).record(rest) else { break };
            let len = (HEADER_BYTES + payload.len()) as u32;
            replayed = Replayed {
                last_sync: header.durable,
                end: offset + len,
                is_full: payload.is_empty(),
            };
            if !replayed.is_full {
                replay(Position { segment: self.number, offset, len }, payload)
                    .map_err(|problem| StorageError::damaged(&self.file.path, problem))?;
            }
        }
        Ok(replayed)
    }

    /// Makes the last write durable. The process may have died before its sync, or the sync may have
    /// failed, after which Linux still shows the bytes but never stores them unless they are rewritten.
    fn settle(&self, last_write: Range<u32>) -> Result<(), StorageError> {
        let bytes = &self.bytes[last_write.start as usize..last_write.end as usize];
        self.file.write(last_write.start.into(), bytes)?;
        self.file.sync()
    }

    /// Searches for this segment's headers, whether or not their records are whole.
    fn headers_from(&self, offset: u32) -> impl Iterator<Item = Header> {
        (offset as usize..self.written_len())
            .filter_map(|at| self.place(at).header(&self.bytes[at..]))
    }

    /// The length without the zeros at the end.
    fn written_len(&self) -> usize {
        const ZEROS: [u8; 512] = [0; 512];
        let blank =
            self.bytes.rchunks_exact(ZEROS.len()).take_while(|chunk| **chunk == ZEROS).count();
        let rest = &self.bytes[..self.bytes.len() - blank * ZEROS.len()];
        rest.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
    }

    fn place(&self, offset: usize) -> Place {
        Place { offset: offset as u64, ..self.start }
    }
}
