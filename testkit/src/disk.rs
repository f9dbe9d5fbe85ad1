//! The real disk, with a hook before each operation that can watch it, delay it or make it fail.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paddock_platform::{Disk, DiskLock, File, Platform, SystemDisk, Worker};

/// A call of a [`Disk`] or a [`File`], or the drop of a lock or a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant is named after its method")]
pub enum DiskOperation<'a> {
    CreateDir,
    Lock,
    Unlock,
    List,
    Create,
    Open,
    Rename {
        to: &'a Path,
    },
    Remove,
    SyncDir,
    Size,
    Read,
    Write {
        /// The offset after the last byte.
        end: u64,
        /// How much longer the file becomes.
        growth: u64,
    },
    Sync,
    Close,
}

/// Hears of a [`HookedDisk`]'s operations. A closure will do.
pub trait DiskHook: Send + Sync {
    /// Runs on the caller's thread, and may block it. An error takes the place of the operation,
    /// unless that is an unlock or a close. An open file has the path under which it was opened.
    fn before(&self, operation: DiskOperation<'_>, path: &Path) -> io::Result<()>;

    /// Another hook for a file that has just been opened. It is dropped with that file.
    fn for_file(&self, _path: &Path) -> Option<Arc<dyn DiskHook>> {
        None
    }
}

impl<F: Fn(DiskOperation<'_>, &Path) -> io::Result<()> + Send + Sync> DiskHook for F {
    fn before(&self, operation: DiskOperation<'_>, path: &Path) -> io::Result<()> {
        self(operation, path)
    }
}

/// The [`SystemDisk`] behind a [`DiskHook`].
pub struct HookedDisk {
    hook: Arc<dyn DiskHook>,
    skips_fsyncs: bool,
}

impl HookedDisk {
    /// A disk that calls `hook` before each operation.
    pub fn new(hook: impl DiskHook + 'static) -> Self {
        Self { hook: Arc::new(hook), skips_fsyncs: false }
    }

    /// Makes fsyncs go no further than the hook, for a test that writes much.
    pub fn without_fsyncs(self) -> Self {
        Self { skips_fsyncs: true, ..self }
    }

    /// The real platform, but with this disk.
    pub fn into_platform(self) -> Platform {
        Platform { disk: Arc::new(self), ..Platform::default() }
    }

    fn wrap(&self, path: &Path, file: Arc<dyn File>) -> Arc<dyn File> {
        let hook = self.hook.for_file(path).unwrap_or_else(|| self.hook.clone());
        Arc::new(HookedFile { file, path: path.into(), hook, skips_fsyncs: self.skips_fsyncs })
    }
}

impl Disk for HookedDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.hook.before(DiskOperation::CreateDir, dir)?;
        SystemDisk.create_dir(dir)
    }

    fn lock(&self, dir: &Path) -> io::Result<DiskLock> {
        self.hook.before(DiskOperation::Lock, dir)?;
        let lock = SystemDisk.lock(dir)?;
        Ok(Box::new(HookedLock { _lock: lock, dir: dir.into(), hook: self.hook.clone() }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.hook.before(DiskOperation::List, dir)?;
        SystemDisk.list(dir)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.hook.before(DiskOperation::Create, path)?;
        Ok(self.wrap(path, SystemDisk.create(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.hook.before(DiskOperation::Open, path)?;
        Ok(self.wrap(path, SystemDisk.open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.hook.before(DiskOperation::Rename { to }, from)?;
        SystemDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.hook.before(DiskOperation::Remove, path)?;
        SystemDisk.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.hook.before(DiskOperation::SyncDir, dir)?;
        if self.skips_fsyncs { Ok(()) } else { SystemDisk.sync_dir(dir) }
    }

    fn worker(&self, name: &str) -> io::Result<Arc<dyn Worker>> {
        SystemDisk.worker(name)
    }
}

struct HookedLock {
    _lock: DiskLock,
    dir: PathBuf,
    hook: Arc<dyn DiskHook>,
}

impl Drop for HookedLock {
    fn drop(&mut self) {
        self.hook.before(DiskOperation::Unlock, &self.dir).ok();
    }
}

struct HookedFile {
    file: Arc<dyn File>,
    path: PathBuf,
    hook: Arc<dyn DiskHook>,
    skips_fsyncs: bool,
}

impl File for HookedFile {
    fn size(&self) -> io::Result<u64> {
        self.hook.before(DiskOperation::Size, &self.path)?;
        self.file.size()
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.hook.before(DiskOperation::Read, &self.path)?;
        self.file.read(offset, len)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let end = offset + bytes.len() as u64;
        let growth = end.saturating_sub(self.file.size()?);
        self.hook.before(DiskOperation::Write { end, growth }, &self.path)?;
        self.file.write(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.hook.before(DiskOperation::Sync, &self.path)?;
        if self.skips_fsyncs { Ok(()) } else { self.file.sync() }
    }
}

impl Drop for HookedFile {
    fn drop(&mut self) {
        self.hook.before(DiskOperation::Close, &self.path).ok();
    }
}
