//! One locked directory, whose files appear and vanish durably.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paddock_platform::{Disk, DiskLock};

use super::{Doing, OpenFile, StorageError};

/// Ends the name of a file that is not finished. One found at start-up was left by a crash.
const DRAFT: &str = ".draft";

/// All its methods block.
pub struct Folder {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    _lock: DiskLock,
}

impl Folder {
    /// Locks the directory, making it if need be.
    pub fn open(disk: &Arc<dyn Disk>, path: PathBuf) -> Result<Self, StorageError> {
        disk.create_dir(&path).doing("create", &path)?;
        match disk.lock(&path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(StorageError::InUse { path })
            }
            lock => Ok(Self { _lock: lock.doing("lock", &path)?, disk: disk.clone(), path }),
        }
    }

    /// Clears up after a crash.
    pub fn tidy(&self) -> Result<(), StorageError> {
        self.list()?
            .iter()
            .filter(|name| name.ends_with(DRAFT))
            .try_for_each(|n| self.remove(n))?;
        // A killed process may have left a rename that is visible but not yet durable.
        self.sync()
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
        // One may be removed meanwhile.
        Ok(self.list()?.iter().filter_map(|name| self.open_file(name).ok()?.size().ok()).sum())
    }

    pub fn open_file(&self, name: &str) -> Result<OpenFile, StorageError> {
        let path = self.path.join(name);
        Ok(OpenFile { file: self.disk.open(&path).doing("open", &path)?, path })
    }

    pub fn open_if_present(&self, name: &str) -> Result<Option<OpenFile>, StorageError> {
        self.list()?.iter().any(|other| other == name).then(|| self.open_file(name)).transpose()
    }

    /// An empty file that will be called `name` once it is published.
    pub fn draft(&self, name: &str) -> Result<OpenFile, StorageError> {
        let path = self.path.join([name, DRAFT].concat());
        Ok(OpenFile { file: self.disk.create(&path).doing("create", &path)?, path })
    }

    /// Takes a file's name away, durably, and makes it a draft that still holds its old bytes.
    pub fn withdraw(&self, name: &str) -> Result<OpenFile, StorageError> {
        self.rename(self.open_file(name)?, &[name, DRAFT].concat())
    }

    /// Syncs a draft and gives it its name, durably.
    pub fn publish(&self, draft: OpenFile, name: &str) -> Result<OpenFile, StorageError> {
        draft.sync()?;
        self.rename(draft, name)
    }

    /// Replaces a file that no later start needs, and so syncs nothing.
    pub fn write_transient(&self, name: &str, bytes: &[u8]) -> Result<(), StorageError> {
        let draft = self.draft(name)?;
        draft.write(0, bytes)?;
        self.disk.rename(&draft.path, &self.path.join(name)).doing("rename", &draft.path)
    }

    /// An empty file with no name, which vanishes with its last handle.
    pub fn scratch(&self, name: &str) -> Result<OpenFile, StorageError> {
        let file = self.draft(name)?;
        self.remove(&[name, DRAFT].concat())?;
        Ok(file)
    }

    /// Removes a file, durably.
    pub fn remove(&self, name: &str) -> Result<(), StorageError> {
        let path = self.path.join(name);
        self.disk.remove(&path).doing("remove", &path)?;
        self.sync()
    }

    fn rename(&self, file: OpenFile, name: &str) -> Result<OpenFile, StorageError> {
        let path = self.path.join(name);
        self.disk.rename(&file.path, &path).doing("rename", &file.path)?;
        self.sync()?;
        Ok(OpenFile { path, ..file })
    }

    fn sync(&self) -> Result<(), StorageError> {
        self.disk.sync_dir(&self.path).doing("sync", &self.path)
    }
}
