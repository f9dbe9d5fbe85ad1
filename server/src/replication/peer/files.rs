//! Whole files over a link: in chunks, and then an empty one.

use std::io;

use bytes::Bytes;

use super::link::{Link, within};
use super::outgoing::PROGRESS_WITHIN;
use super::{Peers, Request};
use crate::storage::{MemberId, OpenFile, StorageError};

impl Peers {
    pub async fn fetch_seed(&self, holder: MemberId) -> io::Result<OpenFile> {
        let mut link = self.connect(holder).await?;
        link.sender.send(&Request::Seed).await?;
        self.receive_file(&mut link).await
    }

    pub(super) async fn send_file(&self, link: &mut Link, file: OpenFile) -> io::Result<()> {
        let mut offset = 0;
        loop {
            let chunk = Bytes::from(self.snapshots.read_chunk(&file, offset).await?);
            within(PROGRESS_WITHIN, link.sender.send(&chunk)).await?;
            if chunk.is_empty() {
                return Ok(());
            }
            offset += chunk.len() as u64;
        }
    }

    pub(super) async fn receive_file(&self, link: &mut Link) -> io::Result<OpenFile> {
        let (dir, worker) = (self.snapshots.dir.clone(), &self.snapshots.worker);
        let fail = |error: &StorageError| _ = self.snapshots.failure.set(error.clone());
        let file = worker.run(move || dir.files.scratch("incoming")).await?.inspect_err(fail)?;
        let mut offset = 0;
        loop {
            // The sender's worker may be busy with a snapshot of its own.
            let chunk: Bytes = within(12 * PROGRESS_WITHIN, link.receiver.receive()).await?;
            if chunk.is_empty() {
                return Ok(file);
            }
            let (file, start) = (file.clone(), offset);
            offset += chunk.len() as u64;
            worker.run(move || file.write(start, &chunk)).await?.inspect_err(fail)?;
        }
    }
}
