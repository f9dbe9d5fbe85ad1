//! Immutable files: the identity, the snapshot, a bootstrap snapshot and a backup.
//!
//! Such a file is a preamble, a sequence of blocks and an end marker. A block is a record that
//! holds some whole values, and the end marker is an empty record, so a truncated file is always
//! noticed.
//!
//! The file is written under a temporary name and renamed once it is durable. It is never changed,
//! only replaced. So no crash can leave a flaw in it, and every flaw is reported as corruption.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::StorageError;
use super::file::BlockingFile;
use super::preamble;
use super::record::{HEADER_BYTES, Place};
use crate::encoding;

/// A block ends with the first value that brings it to this length.
const BLOCK_BYTES: usize = 256 << 10;

/// A large file is fsynced in steps, because one fsync of a whole snapshot would hold up the WAL's
/// fsyncs on the same disk.
const FSYNC_EVERY_BYTES: u64 = 8 << 20;

/// An immutable file is never recycled, so it needs no salt of its own.
const SALT: u64 = 0;

/// The `durable` field of every record here. Only the WAL uses that field, but it must not be zero.
const DURABLE: u32 = preamble::BYTES as u32;

/// Writes an immutable file, value by value. All its methods may block.
pub struct ImmutableWriter {
    file: BlockingFile,
    /// The encoded values of the block that has not been written yet.
    block: Vec<u8>,
    written_bytes: u64,
    fsynced_bytes: u64,
}

impl ImmutableWriter {
    /// Begins to write into `file`, which must be empty.
    pub fn new(file: BlockingFile) -> Result<Self, StorageError> {
        file.write(0, &preamble::current())?;
        Ok(Self {
            file,
            block: Vec::new(),
            written_bytes: preamble::BYTES as u64,
            fsynced_bytes: 0,
        })
    }

    pub fn push(&mut self, value: &impl Serialize) -> Result<(), StorageError> {
        encoding::encode_into(&mut self.block, value);
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// Makes the next value the first of a block.
    pub fn end_block(&mut self) -> Result<(), StorageError> {
        if self.block.is_empty() { Ok(()) } else { self.write_block() }
    }

    /// Writes the end marker, and returns the finished file. The caller must still fsync it.
    pub fn finish(mut self) -> Result<BlockingFile, StorageError> {
        self.end_block()?;
        // The block is empty at this point, and an empty record is the end marker.
        self.write_block()?;
        Ok(self.file)
    }

    fn write_block(&mut self) -> Result<(), StorageError> {
        let mut bytes = Vec::new();
        let place = Place { salt: SALT, offset: self.written_bytes };
        place.put(&mut bytes, DURABLE, |payload| payload.append(&mut self.block));
        self.file.write(self.written_bytes, &bytes)?;
        self.written_bytes += bytes.len() as u64;
        if self.written_bytes - self.fsynced_bytes >= FSYNC_EVERY_BYTES {
            self.fsynced_bytes = self.written_bytes;
            self.file.fsync()?;
        }
        Ok(())
    }
}

/// Reads an immutable file, block by block, and checks each block's checksum. Its reads block.
pub struct ImmutableReader<'a> {
    file: &'a BlockingFile,
    size: u64,
    offset: u64,
}

impl<'a> ImmutableReader<'a> {
    pub fn new(file: &'a BlockingFile) -> Result<Self, StorageError> {
        let mut reader = Self { file, size: file.size()?, offset: 0 };
        preamble::check(&file.path, &reader.take(preamble::BYTES)?)?;
        Ok(reader)
    }

    /// Reads the next block of encoded values, or returns `None` at the end marker.
    pub fn next_block(&mut self) -> Result<Option<Vec<u8>>, StorageError> {
        let place = Place { salt: SALT, offset: self.offset };
        if let Some(header) = place.header(&self.take(HEADER_BYTES)?) {
            let block = self.take(header.length)?;
            if header.matches(&block) {
                return Ok(Some(block).filter(|block| !block.is_empty()));
            }
        }
        Err(self.damaged(format!("the record at byte {} fails its checksum", place.offset)))
    }

    /// Reads the next block, and decodes the one value that it holds.
    pub fn next_value<T: DeserializeOwned>(&mut self) -> Result<T, StorageError> {
        encoding::decode(&self.next_block()?.unwrap_or_default())
            .map_err(|error| self.damaged(error))
    }

    /// Makes the error for corruption in this file.
    pub fn damaged(&self, problem: impl ToString) -> StorageError {
        StorageError::damaged(&self.file.path, problem)
    }

    fn take(&mut self, len: usize) -> Result<Vec<u8>, StorageError> {
        let start = self.offset;
        self.offset += len as u64;
        if self.offset > self.size {
            return Err(self.damaged("it is cut short"));
        }
        self.file.read(start, len)
    }
}
