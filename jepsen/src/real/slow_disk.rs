//! A real member's disk, whose fsyncs the nemesis can make slow.
//!
//! The delay is in a file beside the member's configuration, which each fsync reads. So it can be
//! set while the member is down or paused, and it holds from the first fsync of a start.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use paddock_platform::{Disk, DiskLock, File, SystemDisk, Worker};

#[derive(Clone)]
pub struct SlowDisk {
    delay_file: PathBuf,
}

impl SlowDisk {
    /// The disk of the member that has this configuration file.
    pub fn of(config: &Path) -> Self {
        Self { delay_file: config.with_file_name("fsync-delay-ms") }
    }

    pub fn set_delay(&self, delay: Duration) -> io::Result<()> {
        fs::write(&self.delay_file, delay.as_millis().to_string())
    }

    fn wait(&self) {
        if let Some(millis) =
            fs::read_to_string(&self.delay_file).ok().and_then(|text| text.parse().ok())
        {
            thread::sleep(Duration::from_millis(millis));
        }
    }

    fn slowed(&self, file: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(SlowFile { disk: self.clone(), file })
    }
}

impl Disk for SlowDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        SystemDisk.create_dir(dir)
    }

    fn lock(&self, dir: &Path) -> io::Result<DiskLock> {
        SystemDisk.lock(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        SystemDisk.list(dir)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.slowed(SystemDisk.create(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.slowed(SystemDisk.open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        SystemDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        SystemDisk.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.wait();
        SystemDisk.sync_dir(dir)
    }

    fn worker(&self, name: &str) -> io::Result<Arc<dyn Worker>> {
        SystemDisk.worker(name)
    }
}

struct SlowFile {
    disk: SlowDisk,
    file: Arc<dyn File>,
}

impl File for SlowFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.file.read(offset, len)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.wait();
        self.file.sync()
    }
}
