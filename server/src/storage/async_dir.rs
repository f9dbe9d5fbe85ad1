//! The data directory, as async code reaches it.

use std::io;
use std::sync::Arc;

use paddock_platform::Worker;

use super::data_dir::DataDir;
use super::file::OpenFile;

/// Whole files are sent in pieces of this size.
const CHUNK_BYTES: u64 = 1 << 20;

/// A data directory, and the I/O thread for all its files except the WAL. The thread runs jobs in
/// order, so no two changes to one file overlap.
#[derive(Clone)]
pub struct AsyncDir {
    pub dir: Arc<DataDir>,
    pub thread: Arc<dyn Worker>,
}

pub struct DiskUse {
    /// Everything but the WAL.
    pub data_bytes: u64,
    pub log_bytes: u64,
}

impl AsyncDir {
    /// Runs blocking work on the I/O thread. It fails only if that thread has been stopped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&DataDir) -> T + Send + 'static,
    ) -> io::Result<T> {
        let dir = self.dir.clone();
        self.thread.run(move || work(&dir)).await
    }

    /// Reads the next piece of a file that is being sent. The piece is empty at the end of the
    /// file.
    pub async fn read_chunk(&self, file: &OpenFile, offset: u64) -> io::Result<Vec<u8>> {
        let file = file.clone();
        let read = move || {
            let bytes_left = file.size()? - offset;
            file.read(offset, bytes_left.min(CHUNK_BYTES) as usize)
        };
        Ok(self.thread.run(read).await??)
    }

    pub async fn disk_use(&self) -> io::Result<DiskUse> {
        self.run(|dir| Ok(DiskUse { data_bytes: dir.files.bytes()?, log_bytes: dir.wal.bytes()? }))
            .await?
    }
}
