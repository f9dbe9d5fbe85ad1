//! Files that are written once and replaced in one step: the identity, the snapshot, a seed and a backup.
//!
//! One is a preamble, records that each hold some whole values, and an empty record as the seal. It
//! gets its name only once it is durable, so any flaw in it is damage, never a crash.

use std::path::PathBuf;
use std::sync::Arc;

use paddock_platform::File;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record::{self, HEADER_BYTES, PREAMBLE_BYTES, Place};
use super::{Doing, StorageError};
use crate::encoding;

const BLOCK_BYTES: usize = 256 << 10;

/// One sync of a whole large snapshot would hold up the log's syncs on the same disk.
const SYNC_EVERY_BYTES: u64 = 8 << 20;

/// A file and its name, for errors.
#[derive(Clone)]
pub struct OpenFile {
    pub path: PathBuf,
    pub file: Arc<dyn File>,
}

impl OpenFile {
    pub fn size(&self) -> Result<u64, StorageError> {
        self.file.size().doing("read", &self.path)
    }

    pub fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, StorageError> {
        self.file.read(offset, len).doing("read", &self.path)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), StorageError> {
        self.file.write(offset, bytes).doing("write", &self.path)
    }

    pub fn sync(&self) -> Result<(), StorageError> {
        self.file.sync().doing("sync", &self.path)
    }
}

pub struct SealedWriter {
    file: OpenFile,
    block: Vec<u8>,
    written: u64,
    synced: u64,
}

impl SealedWriter {
    /// Takes an empty file.
    pub fn new(file: OpenFile) -> Result<Self, StorageError> {
        file.write(0, &record::preamble())?;
        Ok(Self { file, block: Vec::new(), written: PREAMBLE_BYTES as u64, synced: 0 })
    }

    pub fn push(&mut self, value: &impl Serialize) -> Result<(), StorageError> {
        encoding::encode_into(&mut self.block, value);
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    /// Makes the next value the first of a block.
    pub fn end_block(&mut self) -> Result<(), StorageError> {
        if self.block.is_empty() { Ok(()) } else { self.write_block() }
    }

    pub fn seal(mut self) -> Result<OpenFile, StorageError> {
        self.end_block()?;
        self.write_block().map(|()| self.file)
    }

    fn write_block(&mut self) -> Result<(), StorageError> {
        let mut bytes = Vec::new();
        let place = Place { salt: 0, offset: self.written };
        place.put(&mut bytes, PREAMBLE_BYTES as u32, |payload| payload.append(&mut self.block));
        self.file.write(self.written, &bytes)?;
        self.written += bytes.len() as u64;
        if self.written - self.synced >= SYNC_EVERY_BYTES {
            self.synced = self.written;
            self.file.sync()?;
        }
        Ok(())
    }
}

pub struct SealedReader<'a> {
    file: &'a OpenFile,
    size: u64,
    offset: u64,
}

impl<'a> SealedReader<'a> {
    pub fn new(file: &'a OpenFile) -> Result<Self, StorageError> {
        let mut reader = Self { file, size: file.size()?, offset: 0 };
        record::check_preamble(&file.path, &reader.take(PREAMBLE_BYTES)?)?;
        Ok(reader)
    }

    /// The next block of values, or `None` at the seal.
    pub fn next_block(&mut self) -> Result<Option<Vec<u8>>, StorageError> {
        let place = Place { salt: 0, offset: self.offset };
        if let Some(header) = place.header(&self.take(HEADER_BYTES)?) {
            let block = self.take(header.length)?;
            if header.vouches_for(&block) {
                return Ok(Some(block).filter(|block| !block.is_empty()));
            }
        }
        Err(self.damaged(format!("the record at byte {} fails its checksum", place.offset)))
    }

    /// The next block, which holds one value.
    pub fn next_value<T: DeserializeOwned>(&mut self) -> Result<T, StorageError> {
        encoding::decode(&self.next_block()?.unwrap_or_default())
            .map_err(|error| self.damaged(error))
    }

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
