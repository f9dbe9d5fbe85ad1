//! A real member's disk, whose fsyncs the nemesis can make slow.
//!
//! The delay is in a file beside the member's configuration, which each fsync reads. So it can be
//! set while the member is down or paused, and it holds from the first fsync of a start.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use paddock_testkit::{DiskHook, DiskOperation};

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
}

impl DiskHook for SlowDisk {
    fn before(&self, operation: DiskOperation<'_>, _: &Path) -> io::Result<()> {
        if matches!(operation, DiskOperation::Sync | DiskOperation::SyncDir)
            && let Ok(text) = fs::read_to_string(&self.delay_file)
            && let Ok(millis) = text.parse()
        {
            thread::sleep(Duration::from_millis(millis));
        }
        Ok(())
    }
}
