//! The fake disk as one run of a server sees it, through the platform's [`Disk`] and [`File`].

use std::io;
use std::path::Path;
use std::sync::Arc;

use paddock_platform::{Disk, DiskLock, File, Worker};

use super::device::{FakeDisk, SharedInode, Step, StepError};
use super::worker::FakeWorker;

/// Gives a new process access to the disk. After the next crash it can change nothing there, even
/// though its tasks may run for a little longer.
pub fn mount(disk: &FakeDisk) -> Arc<dyn Disk> {
    Arc::new(Mount { disk: disk.clone(), generation: disk.generation() })
}

#[derive(Clone)]
struct Mount {
    disk: FakeDisk,
    generation: u64,
}

impl Mount {
    fn take_step(&self, step: Step) -> Result<(), StepError> {
        self.disk.take_step(self.generation, step)
    }
}

impl Disk for Mount {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<DiskLock> {
        Ok(Box::new(()))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.take_step(Step::Other)?;
        Ok(self.disk.directory().entries.list(dir))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.take_step(Step::Other)?;
        let inode = self.disk.directory().entries.create(path);
        Ok(Arc::new(FakeFile { mount: self.clone(), inode }))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.take_step(Step::Other)?;
        let inode = self.disk.directory().entries.open(path)?;
        Ok(Arc::new(FakeFile { mount: self.clone(), inode }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.take_step(Step::Other)?;
        self.disk.directory().entries.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.take_step(Step::Other)?;
        self.disk.directory().entries.remove(path)
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        self.take_step(Step::Fsync)?;
        self.disk.directory().fsync();
        Ok(())
    }

    fn worker(&self, name: &str) -> io::Result<Arc<dyn Worker>> {
        Ok(Arc::new(FakeWorker::new(&self.disk, name)))
    }
}

struct FakeFile {
    mount: Mount,
    inode: SharedInode,
}

impl File for FakeFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.inode.lock().cached().0.len() as u64)
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.inode.lock().cached().read(offset as usize, len)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let grows = offset + bytes.len() as u64 > self.size()?;
        self.mount.take_step(if grows { Step::Grow } else { Step::Other })?;
        self.inode.lock().write(offset as usize, bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let result = self.mount.take_step(Step::Fsync);
        match result {
            Ok(()) => self.inode.lock().fsync(),
            Err(StepError::Unhealthy) => self.inode.lock().fail_fsync(),
            Err(StepError::ProcessGone) => {}
        }
        Ok(result?)
    }
}
