//! Files. Every call blocks, so callers make them from a [`Worker`].

use std::any::Any;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustix::buffer::spare_capacity;
use rustix::fs::OFlags;
use rustix::io::{pread, retry_on_intr};

use crate::worker::{Thread, Worker};

/// Holds a lock taken by [`Disk::lock`] until it is dropped.
pub type DiskLock = Box<dyn Any + Send + Sync>;

/// A file system. A change to a directory is durable only after [`Disk::sync_dir`].
pub trait Disk: Send + Sync {
    /// Makes a directory and its parents, durably, for their owner alone.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;

    /// Locks a directory, or fails with [`io::ErrorKind::WouldBlock`] if someone else has.
    fn lock(&self, dir: &Path) -> io::Result<DiskLock>;

    /// The names in a directory, in no order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Makes an empty file, or empties the one that is there.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Opens a file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Renames a file, replacing any file at `to` in one step.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file's name. Open handles keep working.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes a directory's entries durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Starts a worker on which these calls may block.
    fn worker(&self, name: &str) -> io::Result<Arc<dyn Worker>>;
}

/// An open file. A write is durable only after [`File::sync`].
pub trait File: Send + Sync {
    /// The length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Reads exactly `len` bytes.
    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>>;

    /// Writes all of `bytes`, growing the file if need be.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes all earlier writes durable.
    fn sync(&self) -> io::Result<()>;
}

/// The operating system's file system.
#[derive(Debug)]
pub struct SystemDisk;

impl Disk for SystemDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = std::path::absolute(dir)?;
        let missing = dir.ancestors().take_while(|dir| !dir.exists()).count();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        dir.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_dir(parent))
    }

    fn lock(&self, dir: &Path) -> io::Result<DiskLock> {
        let file = private().create(true).open(dir.join("lock"))?;
        file.try_lock()?;
        Ok(Box::new(Locked(file)))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(private().create(true).truncate(true).open(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(private().open(path)?))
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

/// Reads the start of a file whose path came from someone who is not yet trusted. It blocks, but it
/// follows no link at the end of the path, and waits for no pipe.
pub fn read_secret<const N: usize>(path: &Path) -> io::Result<[u8; N]> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = fs::OpenOptions::new().read(true).custom_flags(flags.bits() as i32).open(path)?;
    let mut secret = [0; N];
    file.read_exact_at(&mut secret, 0).map(|()| secret)
}

fn private() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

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
        // `read_exact_at` would need the buffer zeroed first, which takes nearly as long as the read.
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
