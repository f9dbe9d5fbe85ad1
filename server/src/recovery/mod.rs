//! Makes the bootstrap snapshot of a new cluster, from a backup or from the survivors of an old
//! one.

mod survivor;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use paddock_proto::Zxid;

use crate::raft::Replayed;
use crate::raft::state_file::{self, BootstrapSnapshot, Label};
use crate::state::State;
use crate::storage::{BlockingFile, Doing, StorageError};
pub use survivor::Survivor;
use survivor::most_up_to_date;

/// What a backup or a survivor holds, and so what the new cluster starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// The last write that it holds. Any later write is missing.
    pub zxid: Zxid,
    /// When the data was current, in Unix milliseconds. A survivor whose log has nothing after its
    /// snapshot cannot say.
    pub as_of_ms: Option<i64>,
    /// How many znodes are kept, the reserved ones included.
    pub nodes: usize,
    /// How many ephemeral nodes are dropped, since their sessions end with the old cluster.
    pub dropped_ephemerals: usize,
    /// The new cluster serves nobody for at least this long, so that the old one's locks can lapse.
    pub lease_wait_ms: u64,
    /// Which survivor was used, counted from zero in the order given.
    pub survivor: Option<usize>,
}

/// A cluster that is to start from the data of another.
///
/// Restoring, recovering and importing each write a bootstrap snapshot into one data directory. The
/// cluster starts from that snapshot if any one member has that directory and the others are empty.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewCluster {
    data_dir: PathBuf,
    lease_wait: Option<Duration>,
}

impl NewCluster {
    /// Takes the `dataDir` of any one of its members.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: data_dir.into(), lease_wait: None }
    }

    /// Keeps the new cluster closed for exactly this long, instead of until every lease of the old
    /// cluster must have lapsed. If the holder of an old lock is still at work by then, that lock
    /// can have two holders.
    pub fn lease_wait(self, wait: Duration) -> Self {
        Self { lease_wait: Some(wait), ..self }
    }

    /// Starts from a backup. It blocks.
    ///
    /// # Errors
    /// If the file is no whole backup, or the directory has Paddock's data already.
    pub fn restore(&self, backup: &Path) -> Result<Restored, StorageError> {
        let (state, restored) = read_backup(backup)?;
        self.finish(state, restored)
    }

    /// Starts from the survivor with the most up-to-date log, by term and then index, as Raft would
    /// choose. That survivor has every acknowledged write that any of them has, and may also have a
    /// few that were never acknowledged. This call blocks the calling task's thread.
    ///
    /// # Errors
    /// - A survivor is running, is damaged, or is of another cluster than the rest.
    /// - No survivor has any data.
    /// - The survivor with the latest log is an old copy of its member's directory.
    /// - The new directory has Paddock's data already.
    pub async fn recover(&self, survivors: &[Survivor]) -> Result<Restored, StorageError> {
        let chosen = most_up_to_date(survivors).await?;
        let no_data = |path: &Path| StorageError::NoData { path: path.into() };
        let survivor = survivors.get(chosen.unwrap_or(0)).ok_or_else(|| no_data(&self.data_dir))?;
        let Replayed { mut state, last_time_ms } = survivor.replay().await?;
        if state.zxid() == Zxid(0) {
            return Err(no_data(&survivor.data_dir));
        }
        let longest_lease = state.longest_lease();
        let restored = leave_old_cluster(&mut state, last_time_ms, longest_lease);
        self.finish(state, Restored { survivor: chosen, ..restored })
    }

    /// Writes the bootstrap snapshot, and returns how long the cluster will wait. With `is_known`,
    /// no lease can be longer than `longest_lease`, so the members add no time for unrecorded ones.
    pub(crate) fn write_bootstrap_snapshot(
        &self,
        mut state: State,
        longest_lease: Duration,
        is_known: bool,
    ) -> Result<Duration, StorageError> {
        let wait = self.lease_wait.unwrap_or(longest_lease);
        state.set_lease_wait(wait, is_known || self.lease_wait.is_some());
        BootstrapSnapshot::write(&self.data_dir, &state)?;
        Ok(wait)
    }

    fn finish(&self, state: State, restored: Restored) -> Result<Restored, StorageError> {
        let wait = self.write_bootstrap_snapshot(
            state,
            Duration::from_millis(restored.lease_wait_ms),
            false,
        )?;
        Ok(Restored { lease_wait_ms: wait.as_millis() as u64, ..restored })
    }
}

/// Checks every byte of a backup, and says what it holds. It blocks.
///
/// # Errors
/// If the file cannot be read, or is no whole backup.
pub fn inspect_backup(backup: &Path) -> Result<Restored, StorageError> {
    read_backup(backup).map(|(_, restored)| restored)
}

/// Short for [`NewCluster::restore`].
///
/// # Errors
/// The same as those of [`NewCluster::restore`].
pub fn restore(backup: &Path, data_dir: &Path) -> Result<Restored, StorageError> {
    NewCluster::new(data_dir).restore(backup)
}

/// Short for [`NewCluster::recover`] with one survivor.
///
/// # Errors
/// The same as those of [`NewCluster::recover`].
pub async fn recover(
    from: &Path,
    from_logs: Option<&Path>,
    data_dir: &Path,
) -> Result<Restored, StorageError> {
    let survivor = Survivor { data_dir: from.into(), log_dir: from_logs.map(Into::into) };
    NewCluster::new(data_dir).recover(&[survivor]).await
}

fn read_backup(path: &Path) -> Result<(State, Restored), StorageError> {
    let bad = |problem| StorageError::BadBackup { path: path.into(), problem };
    let file = Arc::new(std::fs::File::open(path).doing("open", path)?);
    match state_file::read(&BlockingFile::new(path.into(), file)) {
        Ok((Label::Backup { taken_at_ms, longest_lease }, mut state)) => {
            let restored = leave_old_cluster(&mut state, Some(taken_at_ms), longest_lease);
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
    longest_lease: Duration,
) -> Restored {
    let dropped_ephemerals = state.leave_old_cluster();
    Restored {
        zxid: state.zxid(),
        as_of_ms,
        nodes: state.tree().node_count(),
        dropped_ephemerals,
        lease_wait_ms: longest_lease.as_millis() as u64,
        survivor: None,
    }
}
