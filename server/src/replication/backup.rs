//! Takes a backup of a running cluster. [`recovery`](super::recovery) makes a new cluster from one.

use paddock_proto::admin::Refusal;

use super::Replica;
use super::opening::unknown_leases;
use super::state_file::{self, Label};
use crate::storage::OpenFile;

impl Replica {
    /// A nameless file that holds every write acknowledged so far, and its length.
    pub async fn backup(&self) -> Result<(OpenFile, u64), Refusal> {
        self.catch_up().await?;
        let (image, longest_session) = {
            let state = self.replicated.state.read();
            // Sessions that are opened after the backup have leases too.
            let longest_session = match state.longest_timeout() {
                Some(_) => state.longest_lease().max(unknown_leases(&self.config)),
                None => state.longest_lease().max(*self.config.session_timeouts.end()),
            };
            (state.image().for_backup(self.cluster()), longest_session)
        };
        let label = Label::Backup { taken_at_ms: self.clock.unix_millis(), longest_session };
        let dir = self.snapshots.dir.clone();
        let written = self.snapshots.worker.run(move || {
            let file = state_file::write(dir.files.scratch("backup")?, &label, image)?;
            Ok(file.size().map(|size| (file, size))?)
        });
        written.await.flatten().map_err(|error| Refusal::Impossible(error.to_string()))
    }

    /// Empty at the file's end.
    pub async fn read_chunk(&self, file: &OpenFile, offset: u64) -> std::io::Result<Vec<u8>> {
        self.snapshots.read_chunk(file, offset).await
    }
}
