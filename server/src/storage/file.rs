//! An open file whose errors name its path.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use paddock_platform::{Disk, File};

use super::error::{Doing, StorageError};

/// A [`File`] together with its path. All its methods block.
#[derive(Clone)]
pub struct OpenFile {
    pub path: PathBuf,
    pub file: Arc<dyn File>,
}

impl OpenFile {
    /// Creates an empty file, or truncates the one that is there.
    pub(super) fn create(disk: &dyn Disk, path: PathBuf) -> Result<Self, StorageError> {
        Ok(Self { file: disk.create(&path).doing("create", &path)?, path })
    }

    pub(super) fn open(disk: &dyn Disk, path: PathBuf) -> Result<Self, StorageError> {
        Ok(Self { file: disk.open(&path).doing("open", &path)?, path })
    }

    pub(super) fn open_if_found(
        disk: &dyn Disk,
        path: PathBuf,
    ) -> Result<Option<Self>, StorageError> {
        let file = unless_not_found(disk.open(&path)).doing("open", &path)?;
        Ok(file.map(|file| Self { path, file }))
    }

    pub fn size(&self) -> Result<u64, StorageError> {
        self.file.size().doing("read", &self.path)
    }

    pub fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, StorageError> {
        self.file.read(offset, len).doing("read", &self.path)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), StorageError> {
        self.file.write(offset, bytes).doing("write", &self.path)
    }

    pub fn fsync(&self) -> Result<(), StorageError> {
        self.file.sync().doing("sync", &self.path)
    }
}

/// Turns "not found" into `None`. No other error shows that something is absent: a file that we may
/// not read is still there.
pub fn unless_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
