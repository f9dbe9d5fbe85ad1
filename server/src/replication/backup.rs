//! Takes a backup of a running cluster. [`recovery`](crate::recovery) makes a new cluster from one.

use std::sync::Arc;
use std::time::Duration;

use paddock_platform::Clock;
use paddock_proto::admin::Refusal;

use super::catch_up::catch_up;
use crate::cluster::{ReadIndex, unrecorded_lease_bound};
use crate::raft::state_file::{self, Label};
use crate::raft::{Files, Replicated};
use crate::state::State;
use crate::storage::OpenFile;

pub struct Backups {
    pub read_index: Arc<ReadIndex>,
    pub replicated: Arc<Replicated>,
    pub files: Files,
    pub clock: Arc<dyn Clock>,
    pub max_session_timeout: Duration,
}

impl Backups {
    /// A nameless file that holds every write acknowledged so far, and its length.
    pub async fn take(&self) -> Result<(OpenFile, u64), Refusal> {
        catch_up(&self.read_index).await?;
        let (label, snapshot) = {
            let state = self.replicated.state.read();
            let label = Label::Backup {
                taken_at_ms: self.clock.unix_millis(),
                longest_lease: self.longest_lease(&state),
            };
            (label, state.image().for_backup(self.files.dir.cluster()))
        };
        let written = self.files.run(move |dir| {
            let file = state_file::write(dir.files.scratch("backup")?, &label, snapshot)?;
            let length = file.size()?;
            Ok((file, length))
        });
        written.await.flatten().map_err(|error| Refusal::Impossible(error.to_string()))
    }

    /// How long a cluster that is restored from this state must wait. Sessions that are opened after the
    /// backup have leases too.
    fn longest_lease(&self, state: &State) -> Duration {
        let of_later_sessions = match state.longest_timeout() {
            Some(_) => unrecorded_lease_bound(self.max_session_timeout),
            // Under cluster version 1, the state does not show how long a timeout clients ask for.
            None => self.max_session_timeout,
        };
        state.longest_lease().max(of_later_sessions)
    }
}
