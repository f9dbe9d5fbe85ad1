//! Open files, in two forms that keep them from blocking the runtime.
//!
//! A [`BlockingFile`] reads and writes, but is not `Send`, so it cannot leave the job that has it.
//! An [`OpenFile`] may go anywhere, but only a job on an I/O thread can use it, and it is closed on
//! an I/O thread too.

use std::io;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;

use paddock_platform::{Disk, File, Worker};

use super::error::{Doing, StorageError};
use super::threads::DroppedOn;

/// Keeps a type on the thread that made it.
pub(super) type NotSend = PhantomData<*const ()>;

/// A file that async code may hold. Clones share it.
#[derive(Clone)]
pub struct OpenFile {
    path: PathBuf,
    file: Arc<DroppedOn<Arc<dyn File>>>,
}

impl OpenFile {
    pub(super) fn new(file: BlockingFile, closing_thread: &Arc<dyn Worker>) -> Self {
        Self { path: file.path, file: Arc::new(DroppedOn::new(closing_thread, file.file)) }
    }

    /// Call it only on an I/O thread.
    pub(super) fn blocking(&self) -> BlockingFile {
        BlockingFile::new(self.path.clone(), Arc::clone(&**self.file))
    }
}

/// A [`File`] whose errors name its path. Its reads and writes block, and so does its drop.
pub struct BlockingFile {
    pub path: PathBuf,
    file: Arc<dyn File>,
    _not_send: NotSend,
}

impl BlockingFile {
    pub fn new(path: PathBuf, file: Arc<dyn File>) -> Self {
        Self { path, file, _not_send: PhantomData }
    }

    /// Creates an empty file, or truncates the one that is there.
    pub(super) fn create(disk: &dyn Disk, path: PathBuf) -> Result<Self, StorageError> {
        let file = disk.create(&path).doing("create", &path)?;
        Ok(Self::new(path, file))
    }

    pub(super) fn open(disk: &dyn Disk, path: PathBuf) -> Result<Self, StorageError> {
        let file = disk.open(&path).doing("open", &path)?;
        Ok(Self::new(path, file))
    }

    pub(super) fn open_if_found(
        disk: &dyn Disk,
        path: PathBuf,
    ) -> Result<Option<Self>, StorageError> {
        let file = unless_not_found(disk.open(&path)).doing("open", &path)?;
        Ok(file.map(|file| Self::new(path, file)))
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
