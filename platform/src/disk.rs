//! Files and directories.
//!
//! Every call blocks, so callers make them from a [`Worker`]. Nothing is durable before an fsync:
//! [`File::sync`] for a file's contents, and [`Disk::sync_dir`] for the names in a directory. A
//! simulated disk may lose anything else in a crash.

use std::any::Any;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};

use crate::worker::{Thread, Worker};

/// A member's files hold credentials and clients' data, so only their owner may use them.
const PRIVATE_DIR_MODE: u32 = 0o700;
const PRIVATE_FILE_MODE: u32 = 0o600;

/// Holds a lock taken by [`Disk::lock`] until it is dropped.
pub type DiskLock = Box<dyn Any + Send + Sync>;

/// A file system. A change to a directory is durable only after [`Disk::sync_dir`].
pub trait Disk: Send + Sync {
    /// Durably creates a directory and any missing parents. Only their owner may use them.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;

    /// Locks a directory, or fails with [`io::ErrorKind::WouldBlock`] if it is already locked.
    fn lock(&self, dir: &Path) -> io::Result<DiskLock>;

    /// Lists the names in a directory, in no particular order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Creates an empty file, or truncates the one that is there.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Opens a file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Renames a file, atomically replacing any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file's name. Open handles keep working.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Fsyncs a directory, which makes earlier creations, renames and removals in it durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Starts an I/O thread, on which calls to this disk may block.
    fn worker(&self, name: &str) -> io::Result<Arc<dyn Worker>>;
}

/// An open file. A write is durable only after [`File::sync`].
pub trait File: Send + Sync {
    /// The file's length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Reads exactly `len` bytes.
    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>>;

    /// Writes all of `bytes`, growing the file if need be.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Fsyncs the file, which makes all earlier writes to it durable.
    fn sync(&self) -> io::Result<()>;
}

/// The operating system's file system.
#[derive(Debug)]
pub struct SystemDisk;

impl Disk for SystemDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = std::path::absolute(dir)?;
        let missing = dir.ancestors().take_while(|dir| !dir.exists()).count();
        fs::DirBuilder::new().recursive(true).mode(PRIVATE_DIR_MODE).create(&dir)?;
        // A new directory's name is durable only once its parent has been fsynced.
        for parent in dir.ancestors().skip(1).take(missing) {
            self.sync_dir(parent)?;
        }
        Ok(())
    }

    fn lock(&self, dir: &Path) -> io::Result<DiskLock> {
        let file = private_file().create(true).open(dir.join("lock"))?;
        file.try_lock()?;
        Ok(Box::new(Locked(file)))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(private_file().create(true).truncate(true).open(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(private_file().open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn worker(&self, name: &str) -> io::Result<Arc<dyn Worker>> {
        Ok(Arc::new(Thread::start(name)?))
    }
}

/// Options that open a file for reading and writing, and keep a new file from other users.
fn private_file() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    options.read(true).write(true).mode(PRIVATE_FILE_MODE);
    options
}

/// A lock file, which is unlocked when this is dropped.
struct Locked(fs::File);

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing is not enough: a child process shares the lock between its fork and its exec.
        self.0.unlock().ok();
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        // `read_exact_at` would need the buffer zeroed first, which takes nearly as long as the
        // read.
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let at = offset + bytes.len() as u64;
            if retry_on_intr(|| pread(self, spare_capacity(&mut bytes), at))? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        bytes.truncate(len);
        Ok(bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
