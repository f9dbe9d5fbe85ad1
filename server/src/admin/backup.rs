//! Takes a backup of a running cluster. [`recovery`](crate::recovery) makes a new cluster from one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Clock, planted_bug};
use paddock_proto::admin::Refusal;
use tokio::sync::{Mutex, MutexGuard};

use super::catch_up::catch_up;
use crate::Config;
use crate::cluster::{ReadIndex, unrecorded_lease_bound};
use crate::raft::state_file::{self, Label};
use crate::raft::{Replicated, Store};
use crate::state::State;
use crate::storage::{AsyncDir, OpenFile};

pub struct Backups {
    read_index: Arc<ReadIndex>,
    replicated: Arc<Replicated>,
    files: AsyncDir,
    clock: Arc<dyn Clock>,
    max_session_timeout: Duration,
    /// Each backup takes a file as large as the tree, so there is only one at a time.
    one_at_a_time: Mutex<()>,
}

/// A nameless file with a backup in it. No other backup is taken until this one is dropped.
pub struct Backup<'a> {
    pub length: u64,
    file: OpenFile,
    files: &'a AsyncDir,
    _only_one: MutexGuard<'a, ()>,
}

impl Backup<'_> {
    /// The next piece of the file, which is empty at its end.
    pub async fn read_chunk(&self, offset: u64) -> io::Result<Vec<u8>> {
        self.files.read_chunk(&self.file, offset).await
    }
}

impl Backups {
    pub fn new(config: &Config, store: &Store, read_index: Arc<ReadIndex>) -> Self {
        Self {
            read_index,
            replicated: store.replicated.clone(),
            files: store.files.clone(),
            clock: config.platform.clock.clone(),
            max_session_timeout: *config.session_timeouts.end(),
            one_at_a_time: Mutex::default(),
        }
    }

    /// Takes a backup that holds every write acknowledged so far.
    pub async fn take(&self) -> Result<Backup<'_>, Refusal> {
        let only_one = self.one_at_a_time.lock().await;
        self.catch_up().await?;
        let (label, snapshot) = {
            let state = self.replicated.state.read();
            let label = Label::Backup {
                taken_at_ms: self.clock.unix_millis(),
                longest_lease: self.longest_lease(&state),
            };
            (label, state.snapshot().for_backup(self.files.dir.cluster()))
        };
        let written = self.files.run(move |dir| {
            let file = state_file::write(dir.files.scratch("backup")?, &label, snapshot, |_| {})?;
            let length = file.size()?;
            Ok((dir.keep_open(file), length))
        });
        let (file, length) =
            written.await.flatten().map_err(|error| Refusal::Impossible(error.to_string()))?;
        Ok(Backup { length, file, files: &self.files, _only_one: only_one })
    }

    async fn catch_up(&self) -> Result<(), Refusal> {
        planted_bug!(BackupWithoutBarrier => return Ok(()));
        catch_up(&self.read_index).await
    }

    /// How long a cluster that is restored from this state must wait. Sessions that are opened
    /// after the backup have leases too.
    fn longest_lease(&self, state: &State) -> Duration {
        let of_later_sessions = match state.longest_timeout() {
            Some(_) => unrecorded_lease_bound(self.max_session_timeout),
            // Under cluster version 1, the state does not show how long a timeout clients ask for.
            None => self.max_session_timeout,
        };
        state.longest_lease().max(of_later_sessions)
    }
}
