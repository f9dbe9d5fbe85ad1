//! The data directory, as async code reaches it.

use std::io;
use std::sync::Arc;

use paddock_platform::Worker;

use super::blocking_dir::BlockingDir;
use super::data_dir::DataDir;
use super::file::OpenFile;

/// Whole files are sent in pieces of this size.
const CHUNK_BYTES: u64 = 1 << 20;

/// A data directory, and the I/O threads for all its files except the WAL.
#[derive(Clone)]
pub struct AsyncDir {
    pub dir: Arc<DataDir>,
    /// Makes every change, in order, so no two changes to one file overlap. A job may be long.
    pub thread: Arc<dyn Worker>,
    /// Only reads, and only a little at a time, so that no read waits for a snapshot.
    pub read_thread: Arc<dyn Worker>,
}

pub struct DiskUse {
    /// Everything but the WAL.
    pub data_bytes: u64,
    pub log_bytes: u64,
}

impl AsyncDir {
    /// Queues blocking work at once. The result is an error only if the thread has been stopped.
    pub fn run<T: Send + 'static, F: FnOnce(&BlockingDir) -> T + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = io::Result<T>> + use<T, F> {
        let dir = self.dir.clone();
        let thread = self.thread.clone();
        self.thread.run(move || work(&BlockingDir::new(&dir, &thread)))
    }

    /// Reads the next piece of a file that is being sent. The piece is empty at the end of the
    /// file.
    pub async fn read_chunk(&self, file: &OpenFile, offset: u64) -> io::Result<Vec<u8>> {
        let file = file.clone();
        let read = move || {
            let file = file.blocking();
            let bytes_left = file.size()? - offset;
            file.read(offset, bytes_left.min(CHUNK_BYTES) as usize)
        };
        Ok(self.read_thread.run(read).await??)
    }

    pub async fn disk_use(&self) -> io::Result<DiskUse> {
        let dir = self.dir.clone();
        let measure =
            move || Ok(DiskUse { data_bytes: dir.files.bytes()?, log_bytes: dir.wal.bytes()? });
        self.read_thread.run(measure).await?
    }
}
