//! Whole files over a link: in chunks, and then an empty one.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, MutexGuard, Notify};

use super::link::{Link, PROGRESS_WITHIN, within};
use crate::storage::{AsyncDir, OpenFile, StorageError};

/// This only ends a transfer whose sender has vanished, since a live sender gives up sooner.
const NEXT_CHUNK_WITHIN: Duration = Duration::from_secs(60);

pub struct FileTransfer {
    files: AsyncDir,
    /// Each received file is as large as the tree, so there is only one at a time.
    one_at_a_time: Mutex<()>,
    /// Ends the receipt of a file when another begins, since the first one's sender may be gone.
    superseded: Notify,
}

impl FileTransfer {
    pub fn new(files: AsyncDir) -> Self {
        Self { files, one_at_a_time: Mutex::default(), superseded: Notify::new() }
    }

    /// Takes the file, so that a snapshot that has been replaced is closed as soon as it is sent.
    pub async fn send(&self, link: &mut Link, file: OpenFile) -> io::Result<()> {
        let mut offset = 0;
        loop {
            let chunk = Bytes::from(self.files.read_chunk(&file, offset).await?);
            within(PROGRESS_WITHIN, link.sender.send(&chunk)).await?;
            if chunk.is_empty() {
                return Ok(());
            }
            offset += chunk.len() as u64;
        }
    }

    /// Receives a file. The next one waits until the guard is dropped.
    pub async fn receive(&self, link: &mut Link) -> io::Result<(OpenFile, MutexGuard<'_, ()>)> {
        self.superseded.notify_waiters();
        let superseded = self.superseded.notified();
        let receiving = async {
            let only_one = self.one_at_a_time.lock().await;
            Ok((self.store(link).await?, only_one))
        };
        tokio::select! {
            biased;
            () = superseded => Err(io::Error::other("a later transfer has taken this one's place")),
            received = receiving => received,
        }
    }

    pub fn is_receiving(&self) -> bool {
        self.one_at_a_time.try_lock().is_err()
    }

    /// Stores a file without a name, so that a crash leaves nothing behind.
    async fn store(&self, link: &mut Link) -> io::Result<OpenFile> {
        let creating = self.files.run(|dir| Ok(dir.keep_open(dir.files.scratch("incoming")?)));
        let file = self.check(creating.await?)?;
        let mut offset = 0;
        loop {
            let chunk: Bytes = within(NEXT_CHUNK_WITHIN, link.receiver.receive()).await?;
            if chunk.is_empty() {
                return Ok(file);
            }
            let next_offset = offset + chunk.len() as u64;
            let file = file.clone();
            self.check(
                self.files.run(move |dir| dir.blocking(&file).write(offset, &chunk)).await?,
            )?;
            offset = next_offset;
        }
    }

    /// A member that cannot store a file must stop, or it would be sent the same snapshot for ever.
    fn check<T>(&self, result: Result<T, StorageError>) -> Result<T, StorageError> {
        self.files.dir.stop_on_error(result)
    }
}
