//! Reads the WAL back at start-up, and tells a torn write from corruption.
//!
//! Replay stops at the first place that holds no whole record. If that place lies after the last
//! fsync, a crash has torn a write that was never acknowledged, and it is safe to truncate there.
//! If it lies before the last fsync, an acknowledged record is corrupt. Truncating would then
//! silently lose that record and all later ones, so the WAL refuses to open.
//!
//! A bad record counts as a torn write unless one of these shows that it was fsynced:
//!
//! - A later record in its segment has a `durable` offset that covers it.
//! - A later segment holds a record. A segment is fsynced before the next one is written to.
//! - The identity file says that the WAL was durable past it at a start or a clean stop.
//!
//! So only corruption in the very last write before a crash can pass for a torn write.
//!
//! A write shares its first sector with earlier records. Recovery therefore assumes that a torn
//! write leaves the bytes that it did not mean to change as they were.

use std::ops::Range;

use paddock_platform::rare_state;

use super::data_dir::DataDir;
use super::error::StorageError;
use super::file::BlockingFile;
use super::identity::MemberId;
use super::preamble;
use super::record::{HEADER_BYTES, Header, Place};
use super::segment::{self, FIRST_RECORD, Position};

/// The end of the WAL, where the next record goes.
pub struct Tail {
    pub end: Position,
    /// The segment that holds `end`.
    pub file: BlockingFile,
}

/// Passes every record to `replay`, in order, and truncates a torn write at the end.
///
/// Every record that it replayed is durable once the caller has fsynced the tail's file.
pub fn recover(
    dir: &DataDir,
    mut replay: impl FnMut(Position, &[u8]) -> Result<(), String>,
) -> Result<Tail, StorageError> {
    let segments = segment::list(&dir.wal)?;
    // The first segment is created before the first start is counted, and the last is never
    // removed.
    if segments.is_empty() && dir.starts() == 0 {
        let file = segment::create(&dir.wal, dir.member(), 0, None)?;
        return Ok(Tail { end: Position::point(0, FIRST_RECORD), file });
    }

    let Some(mut number) = segments.first().copied() else {
        let problem = "it is missing";
        return Err(StorageError::LogElsewhere { path: dir.wal.path().into(), problem });
    };
    let missing = |number| {
        StorageError::damaged(&dir.wal.path().join(segment::name(number)), "it is missing")
    };
    let mut previous = None;
    let (last, last_write) = loop {
        if !segments.contains(&number) {
            return Err(missing(number));
        }
        let contents = Contents::read(dir, number)?;
        let Replayed { last_write, is_full } = contents.replay(&mut replay)?;
        if !is_full {
            break (contents, last_write);
        }
        previous = Some((contents, last_write));
        number += 1;
    };
    let end = Position::point(number, last_write.end);

    // The highest `durable` offset in any header that has survived beyond the whole records.
    let durable_to = last.headers_from(end.offset).map(|header| header.durable).max();
    let was_fsynced = later_segments_have_records(dir, &segments, number)?
        || durable_to.is_some_and(|durable_to| durable_to > end.offset)
        || dir.wal_durable_to() > end.log_offset();
    if was_fsynced {
        let offset = end.offset;
        let problem =
            format!("the record at byte {offset} was synced, but is missing or fails its checksum");
        return Err(StorageError::damaged(&last.file.path, problem));
    }

    // A segment is discarded only once a record in a later one is durable. So a WAL cannot begin
    // with a segment that was merely created ahead of its use.
    let is_unused = last_write.is_empty() && durable_to.is_none();
    if is_unused && previous.is_none() && number > 0 {
        return Err(missing(number - 1));
    }

    // If the last segment has no records, the WAL's last write is in the segment before it.
    if last_write.is_empty()
        && let Some((full, its_last_write)) = previous
    {
        full.rewrite(its_last_write)?;
        full.file.fsync()?;
    }
    if durable_to.is_some() {
        rare_state!(TornWriteCut);
        tracing::info!("cutting an unfinished write from the end of {:?}", last.file.path);
    }
    last.erase_from(end.offset)?;
    last.rewrite(last_write)?;
    Ok(Tail { end, file: last.file })
}

fn later_segments_have_records(
    dir: &DataDir,
    segments: &[u64],
    after: u64,
) -> Result<bool, StorageError> {
    let mut has_records = false;
    // Every segment is read, so that one which is corrupt in itself is reported by its own name.
    for &later in segments.iter().filter(|later| **later > after) {
        has_records |= Contents::read(dir, later)?.headers_from(FIRST_RECORD).next().is_some();
    }
    Ok(has_records)
}

/// How far a segment's whole records go.
struct Replayed {
    /// The whole records of the segment's last write. The range is empty if the segment has none.
    last_write: Range<u32>,
    /// Whether the last record is the end marker, so that the WAL goes on in the next segment.
    is_full: bool,
}

/// A whole segment, read into memory.
struct Contents {
    member: MemberId,
    number: u64,
    file: BlockingFile,
    bytes: Vec<u8>,
}

impl Contents {
    /// Reads a segment, and checks its preamble, its label and its length.
    fn read(dir: &DataDir, number: u64) -> Result<Self, StorageError> {
        let member = dir.member();
        let file = dir.wal.open_file(&segment::name(number))?;
        let bytes = file.read(0, file.size()? as usize)?;
        preamble::check(&file.path, &bytes)?;
        if !bytes[preamble::BYTES..].starts_with(&segment::label(member, number)) {
            return Err(StorageError::damaged(&file.path, "it belongs to another member's log"));
        }
        if bytes.len() < segment::capacity(number) as usize {
            return Err(StorageError::damaged(&file.path, "it is cut short"));
        }
        Ok(Self { member, number, file, bytes })
    }

    /// Replays records up to the end marker, or up to the first place that holds no whole record.
    fn replay(
        &self,
        replay: &mut impl FnMut(Position, &[u8]) -> Result<(), String>,
    ) -> Result<Replayed, StorageError> {
        let mut last_write = FIRST_RECORD..FIRST_RECORD;
        loop {
            let offset = last_write.end;
            let rest = &self.bytes[offset as usize..];
            let Some((header, payload)) = self.place(offset).record(rest) else {
                return Ok(Replayed { last_write, is_full: false });
            };
            let len = (HEADER_BYTES + payload.len()) as u32;
            // Each write begins where the file was durable to.
            last_write = header.durable..offset + len;
            if payload.is_empty() {
                return Ok(Replayed { last_write, is_full: true });
            }
            replay(Position { segment: self.number, offset, len }, payload)
                .map_err(|problem| StorageError::damaged(&self.file.path, problem))?;
        }
    }

    /// Zeroes all that follows the whole records. Otherwise a later torn write could happen to
    /// supply the bytes that this one lacks, and bring a truncated record back to life.
    fn erase_from(&self, offset: u32) -> Result<(), StorageError> {
        let leftover_bytes = self.written_len().saturating_sub(offset as usize);
        if leftover_bytes > 0 {
            self.file.write(offset.into(), &vec![0; leftover_bytes])?;
        }
        Ok(())
    }

    /// Makes the last write again, in case the process died before its fsync or the fsync failed.
    ///
    /// Another fsync alone would not be enough. After a failed one, Linux marks the pages clean, so
    /// it still shows the bytes but never stores them unless they are written again.
    fn rewrite(&self, last_write: Range<u32>) -> Result<(), StorageError> {
        let bytes = &self.bytes[last_write.start as usize..last_write.end as usize];
        self.file.write(last_write.start.into(), bytes)
    }

    /// Tries every byte from `offset` on for a header of this segment, whether or not its payload
    /// is whole.
    fn headers_from(&self, offset: u32) -> impl Iterator<Item = Header> {
        (offset as usize..self.written_len())
            .filter_map(|at| self.place(at as u32).header(&self.bytes[at..]))
    }

    /// The segment's length without the zeros at its end.
    fn written_len(&self) -> usize {
        // There can be megabytes of zeros, so whole sectors are skipped first.
        const ZEROS: [u8; 512] = [0; 512];
        let blank_sectors =
            self.bytes.rchunks_exact(ZEROS.len()).take_while(|sector| **sector == ZEROS).count();
        let rest = &self.bytes[..self.bytes.len() - blank_sectors * ZEROS.len()];
        rest.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
    }

    fn place(&self, offset: u32) -> Place {
        segment::place(self.member, self.number, offset)
    }
}
