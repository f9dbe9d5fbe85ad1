//! The fake disk as one run of a server sees it, through the platform's [`Disk`] and [`File`].

use std::io::{self, ErrorKind};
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
        let directory = self.disk.directory();
        let paths = directory.entries.keys().filter(|path| path.parent() == Some(dir));
        let names = paths.filter_map(|path| path.file_name());
        Ok(names.map(|name| name.to_string_lossy().into()).collect())
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.take_step(Step::Other)?;
        let inode = SharedInode::default();
        self.disk.directory().entries.insert(path.into(), inode.clone());
        Ok(Arc::new(FakeFile { mount: self.clone(), inode }))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.take_step(Step::Other)?;
        let inode = self.disk.directory().entries.get(path).ok_or(ErrorKind::NotFound)?.clone();
        Ok(Arc::new(FakeFile { mount: self.clone(), inode }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.take_step(Step::Other)?;
        let mut directory = self.disk.directory();
        let inode = directory.entries.remove(from).ok_or(ErrorKind::NotFound)?;
        directory.entries.insert(to.into(), inode);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.take_step(Step::Other)?;
        self.disk.directory().entries.remove(path).ok_or(ErrorKind::NotFound)?;
        Ok(())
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
        Ok(self.inode.lock().bytes().len() as u64)
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let start = offset as usize;
        let inode = self.inode.lock();
        Ok(inode.bytes().get(start..start + len).ok_or(ErrorKind::UnexpectedEof)?.to_vec())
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
