//! One locked directory, in which files are created, renamed and removed durably.
//!
//! A file is written under a temporary name, fsynced, and then renamed. So a crash leaves either
//! the whole file under its name or no trace of it there. A rename or a removal is followed by an
//! fsync of the directory.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paddock_platform::{Disk, DiskLock};

use super::error::{Doing, StorageError};
use super::file::BlockingFile;

/// Ends the name of a temporary file. No start needs such a file from an earlier run.
const TEMPORARY_SUFFIX: &str = ".draft";

/// A directory that stays locked until this is dropped. All methods but `path` block.
pub struct Folder {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    _lock: DiskLock,
}

impl Folder {
    /// Locks the directory, after creating it if it is missing.
    pub fn open(disk: &Arc<dyn Disk>, path: PathBuf) -> Result<Self, StorageError> {
        disk.create_dir(&path).doing("create", &path)?;
        match disk.lock(&path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(StorageError::InUse { path })
            }
            lock => Ok(Self { _lock: lock.doing("lock", &path)?, disk: disk.clone(), path }),
        }
    }

    /// Removes the temporary files that an earlier run has left.
    pub(super) fn remove_temporary_files(&self) -> Result<(), StorageError> {
        for name in self.list()? {
            if name.ends_with(TEMPORARY_SUFFIX) {
                self.remove_lazily(&name)?;
            }
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The names of the files, sorted.
    pub fn list(&self) -> Result<Vec<String>, StorageError> {
        let mut names = self.disk.list(&self.path).doing("list", &self.path)?;
        names.sort_unstable();
        Ok(names)
    }

    /// The total length of the files.
    pub fn bytes(&self) -> Result<u64, StorageError> {
        // A file that cannot be opened is skipped, since it may have been removed after the
        // listing.
        Ok(self.list()?.iter().filter_map(|name| self.open_file(name).ok()?.size().ok()).sum())
    }

    pub fn open_file(&self, name: &str) -> Result<BlockingFile, StorageError> {
        BlockingFile::open(&*self.disk, self.path.join(name))
    }

    pub fn open_if_present(&self, name: &str) -> Result<Option<BlockingFile>, StorageError> {
        if !self.list()?.iter().any(|listed| listed == name) {
            return Ok(None);
        }
        self.open_file(name).map(Some)
    }

    /// Creates an empty temporary file, which [`Folder::fsync_and_rename`] can later rename to
    /// `name`.
    pub fn create_temporary(&self, name: &str) -> Result<BlockingFile, StorageError> {
        BlockingFile::create(&*self.disk, self.path.join(temporary_name(name)))
    }

    /// Fsyncs a temporary file, and durably renames it to `name`.
    pub fn fsync_and_rename(
        &self,
        temporary: BlockingFile,
        name: &str,
    ) -> Result<BlockingFile, StorageError> {
        temporary.fsync()?;
        self.rename(temporary, name)
    }

    /// Durably turns a file into a temporary one. It keeps its disk blocks, so it can be recycled.
    pub(super) fn rename_to_temporary(&self, name: &str) -> Result<BlockingFile, StorageError> {
        self.rename(self.open_file(name)?, &temporary_name(name))
    }

    /// Atomically replaces a file that no later start needs, without any fsync.
    pub fn write_transient(&self, name: &str, bytes: &[u8]) -> Result<(), StorageError> {
        let temporary = self.create_temporary(name)?;
        temporary.write(0, bytes)?;
        self.disk.rename(&temporary.path, &self.path.join(name)).doing("rename", &temporary.path)
    }

    /// Creates an empty file and unlinks it, so that it vanishes with its last handle. If a crash
    /// brings it back, the next start removes it as a temporary file.
    pub fn scratch(&self, name: &str) -> Result<BlockingFile, StorageError> {
        let file = self.create_temporary(name)?;
        self.remove_lazily(&temporary_name(name))?;
        Ok(file)
    }

    /// Durably removes a file.
    pub fn remove(&self, name: &str) -> Result<(), StorageError> {
        self.remove_lazily(name)?;
        self.fsync()
    }

    /// Removes a file that does no harm if a crash brings it back.
    pub(super) fn remove_lazily(&self, name: &str) -> Result<(), StorageError> {
        let path = self.path.join(name);
        self.disk.remove(&path).doing("remove", &path)
    }

    /// Creates an empty file, which is durable after the next [`Folder::fsync`].
    pub(super) fn create_empty(&self, name: &str) -> Result<(), StorageError> {
        BlockingFile::create(&*self.disk, self.path.join(name)).map(drop)
    }

    fn rename(&self, mut file: BlockingFile, name: &str) -> Result<BlockingFile, StorageError> {
        let path = self.path.join(name);
        self.disk.rename(&file.path, &path).doing("rename", &file.path)?;
        self.fsync()?;
        file.path = path;
        Ok(file)
    }

    pub(super) fn fsync(&self) -> Result<(), StorageError> {
        self.disk.sync_dir(&self.path).doing("sync", &self.path)
    }
}

fn temporary_name(name: &str) -> String {
    [name, TEMPORARY_SUFFIX].concat()
}
