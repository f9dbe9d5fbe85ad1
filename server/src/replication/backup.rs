//! Backups, and the two ways to the seed of a new cluster once the old one is lost.

use std::path::Path;
use std::time::Duration;

use openraft::storage::RaftLogStorage;
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};
use paddock_platform::Platform;
use paddock_proto::Zxid;
use paddock_proto::admin::Refusal;

use super::machine::{Machine, Nobody};
use super::state_file::{self, Label};
use super::{Replica, Store, Workers};
use crate::Config;
use crate::state::State;
use crate::storage::{DataDir, Doing, OpenFile, StorageError};

/// What a backup or a survivor holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// Its last write. Any later one is missing.
    pub zxid: Zxid,
    /// When that was so, in Unix milliseconds. A survivor with nothing after its snapshot cannot say.
    pub as_of_ms: Option<i64>,
    /// The nodes that are kept, the reserved ones included.
    pub nodes: usize,
    /// The ephemeral nodes, which end with their sessions.
    pub dropped_ephemerals: usize,
}

impl Replica {
    /// A nameless file that holds every write acknowledged so far, and its length.
    pub async fn backup(&self) -> Result<(OpenFile, u64), Refusal> {
        self.catch_up().await?;
        let (taken_at_ms, longest_session) =
            (self.clock.unix_millis(), *self.config.session_timeouts.end());
        let (image, dir) =
            (self.replicated.state.read().image().without_secrets(), self.snapshots.dir.clone());
        let written = self.snapshots.worker.run(move || {
            let label = Label::Backup { taken_at_ms, longest_session };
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

/// Checks every byte of a backup, and says what it holds. It blocks.
///
/// # Errors
/// If the file cannot be read, or is no whole backup.
pub fn inspect_backup(backup: &Path) -> Result<Restored, StorageError> {
    read_backup(backup).map(|(_, restored)| restored)
}

/// Leaves a seed in `data_dir`. A new cluster starts from it if any one member has that directory and
/// the others are empty. It blocks.
///
/// # Errors
/// If the file is no whole backup, or `data_dir` has Paddock's data already.
pub fn restore(backup: &Path, data_dir: &Path) -> Result<Restored, StorageError> {
    let (state, restored) = read_backup(backup)?;
    state_file::write_seed(data_dir, &state).map(|()| restored)
}

/// As [`restore`], from the directories of one stopped member of a cluster whose quorum is lost for good.
///
/// Its whole log counts. So writes that the other members committed without it are missing, and its
/// last few may be ones that were never acknowledged. It blocks the calling task's thread.
///
/// # Errors
/// If that member is running or its files are damaged, or `data_dir` has Paddock's data already.
pub async fn recover(
    from: &Path,
    from_logs: Option<&Path>,
    data_dir: &Path,
) -> Result<Restored, StorageError> {
    let config = Config::new(from).id(DataDir::owner(&Platform::default().disk, from)?);
    let config = from_logs.into_iter().fold(config, Config::data_log_dir);
    let workers = Workers::start(&config)?;
    let replayed = async {
        replay(Store::open(&config, &workers).await?).await.doing("replay the log of", from)
    }
    .await;
    workers.stop().await;
    let (mut state, as_of_ms) = replayed?;
    if state.zxid() == Zxid(0) {
        return Err(StorageError::NoData { path: from.into() });
    }
    let restored = leave_old_cluster(&mut state, as_of_ms, Duration::ZERO);
    state_file::write_seed(data_dir, &state).map(|()| restored)
}

/// The state at the end of the log, and the time of the last entry.
async fn replay(
    Store { mut log, snapshots, replicated }: Store,
) -> std::io::Result<(State, Option<i64>)> {
    let (mut next, mut as_of_ms) = (snapshots.progress().last_entry.next_index(), None);
    let end = log.get_log_state().await?.last_log_id.next_index();
    let mut machine = Machine::new(replicated.clone(), snapshots, Box::new(Nobody));
    while next < end {
        for entry in log.limited_get_log_entries(next, end).await? {
            if let EntryPayload::Normal(proposal) = &entry.payload {
                as_of_ms = Some(proposal.time_ms);
            }
            next = entry.log_id.index + 1;
            machine.apply_entry(entry)?;
        }
    }
    Ok((std::mem::take(&mut *replicated.state.write()), as_of_ms))
}

fn read_backup(path: &Path) -> Result<(State, Restored), StorageError> {
    let bad = |problem| StorageError::BadBackup { path: path.into(), problem };
    let file = std::sync::Arc::new(std::fs::File::open(path).doing("open", path)?);
    match state_file::read(&OpenFile { path: path.into(), file }) {
        Ok((Label::Backup { taken_at_ms, longest_session }, mut state)) => {
            let restored = leave_old_cluster(&mut state, Some(taken_at_ms), longest_session);
            Ok((state, restored))
        }
        Ok(_) => Err(bad("it is one of a member's own files".into())),
        Err(StorageError::Damaged { problem, .. }) => Err(bad(problem)),
        Err(error) => Err(error),
    }
}

fn leave_old_cluster(
    state: &mut State,
    as_of_ms: Option<i64>,
    longest_session: Duration,
) -> Restored {
    let dropped_ephemerals = state.leave_old_cluster(longest_session);
    Restored { zxid: state.zxid(), as_of_ms, nodes: state.tree().node_count(), dropped_ephemerals }
}
