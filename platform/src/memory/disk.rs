//! Files in memory. They last as long as their disk does, so an fsync has nothing to do.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::worker::TaskWorker;
use crate::disk::{Disk, DiskLock, File};
use crate::worker::Worker;

/// A file's bytes.
#[derive(Clone, Debug, Default)]
pub struct MemoryFile(pub Vec<u8>);

impl MemoryFile {
    /// See [`File::read`].
    pub fn read(&self, offset: usize, len: usize) -> io::Result<Vec<u8>> {
        Ok(self.0.get(offset..offset + len).ok_or(ErrorKind::UnexpectedEof)?.to_vec())
    }

    /// See [`File::write`].
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.0.resize(self.0.len().max(end), 0);
        self.0[offset..end].copy_from_slice(bytes);
    }
}

/// All the files of a disk, by their paths. A folder is there if a file is in it.
#[derive(Debug, Default)]
pub struct MemoryDirectory<F>(pub BTreeMap<PathBuf, Arc<F>>);

impl<F: Default> MemoryDirectory<F> {
    /// See [`Disk::list`].
    pub fn list(&self, dir: &Path) -> Vec<String> {
        let paths = self.0.keys().filter(|path| path.parent() == Some(dir));
        paths.filter_map(|path| Some(path.file_name()?.to_string_lossy().into())).collect()
    }

    /// See [`Disk::create`].
    pub fn create(&mut self, path: &Path) -> Arc<F> {
        let file = Arc::<F>::default();
        self.0.insert(path.into(), file.clone());
        file
    }

    /// See [`Disk::open`].
    pub fn open(&self, path: &Path) -> io::Result<Arc<F>> {
        Ok(self.0.get(path).ok_or(ErrorKind::NotFound)?.clone())
    }

    /// See [`Disk::rename`].
    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let file = self.0.remove(from).ok_or(ErrorKind::NotFound)?;
        self.0.insert(to.into(), file);
        Ok(())
    }

    /// See [`Disk::remove`].
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.0.remove(path).ok_or(ErrorKind::NotFound)?;
        Ok(())
    }
}

/// A disk in memory. Its workers are tasks of the runtime that starts them.
#[derive(Debug, Default)]
pub struct MemoryDisk {
    files: Mutex<MemoryDirectory<Mutex<MemoryFile>>>,
    locked_dirs: Arc<Mutex<BTreeSet<PathBuf>>>,
}

impl Disk for MemoryDisk {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, dir: &Path) -> io::Result<DiskLock> {
        if !self.locked_dirs.lock().insert(dir.into()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let locked = (self.locked_dirs.clone(), dir.to_owned());
        Ok(Box::new(scopeguard::guard(locked, |(dirs, dir)| _ = dirs.lock().remove(&dir))))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        Ok(self.files.lock().list(dir))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.files.lock().create(path))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.files.lock().open(path)?)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.files.lock().rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.files.lock().remove(path)
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn worker(&self, _: &str) -> io::Result<Arc<dyn Worker>> {
        Ok(Arc::new(TaskWorker::start()))
    }
}

impl File for Mutex<MemoryFile> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.lock().0.len() as u64)
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.lock().read(offset as usize, len)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.lock().write(offset as usize, bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
