//! Makes the seed of a new cluster, from a backup or from the survivors of an old one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};
use paddock_platform::Platform;
use paddock_proto::{ClusterId, Zxid};

use super::machine::{Machine, Nobody};
use super::state_file::{self, Label};
use super::types::LogId;
use super::watermarks::Seen;
use super::{Store, Workers};
use crate::Config;
use crate::state::State;
use crate::storage::{DataDir, Doing, Incarnations, MemberId, OpenFile, StorageError};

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
    /// The new cluster serves nobody for at least this long, so that the old one's locks can lapse.
    pub lease_wait_ms: u64,
    /// Which survivor was used, counted from zero in the order given.
    pub survivor: Option<usize>,
}

/// The directories of one stopped member of a cluster whose quorum is lost for good.
#[derive(Clone, Debug)]
pub struct Survivor {
    /// Its `dataDir`.
    pub data_dir: PathBuf,
    /// Its `dataLogDir`, if it has one.
    pub log_dir: Option<PathBuf>,
}

/// A cluster that is to start from the data of another. Each method leaves a seed in one directory.
/// The cluster starts from it if any one member has that directory, and the others are empty.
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

    /// Keeps the cluster closed for exactly this long, instead of until every lease of the old one must
    /// have lapsed. If a holder of an old lock is still at work by then, the lock can have two.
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
    /// choose. That one has every acknowledged write that any of them has. Its last few writes may
    /// never have been acknowledged. It blocks the calling task's thread.
    ///
    /// # Errors
    /// If a survivor is running, damaged or of another cluster than the rest, if none has any data or
    /// the latest is an old copy of its directory, or if the directory has Paddock's data already.
    pub async fn recover(&self, survivors: &[Survivor]) -> Result<Restored, StorageError> {
        let chosen = most_up_to_date(survivors).await?;
        let no_data = |path: &Path| StorageError::NoData { path: path.into() };
        let survivor = survivors.get(chosen.unwrap_or(0)).ok_or_else(|| no_data(&self.data_dir))?;
        let (mut state, as_of_ms) = survivor.read(replay).await?;
        if state.zxid() == Zxid(0) {
            return Err(no_data(&survivor.data_dir));
        }
        let longest_lease = state.longest_lease();
        let restored = leave_old_cluster(&mut state, as_of_ms, longest_lease);
        self.finish(state, Restored { survivor: chosen, ..restored })
    }

    /// Returns how long the cluster will wait. `longest_lease` may be `known` to be the longest of all.
    pub(crate) fn write_seed(
        &self,
        mut state: State,
        longest_lease: Duration,
        is_known: bool,
    ) -> Result<Duration, StorageError> {
        let wait = self.lease_wait.unwrap_or(longest_lease);
        state.set_lease_wait(wait, is_known || self.lease_wait.is_some());
        state_file::write_seed(&self.data_dir, &state).map(|()| wait)
    }

    fn finish(&self, state: State, restored: Restored) -> Result<Restored, StorageError> {
        let wait = self.write_seed(state, Duration::from_millis(restored.lease_wait_ms), false)?;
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
/// As for that.
pub fn restore(backup: &Path, data_dir: &Path) -> Result<Restored, StorageError> {
    NewCluster::new(data_dir).restore(backup)
}

/// Short for [`NewCluster::recover`] with one survivor.
///
/// # Errors
/// As for that.
pub async fn recover(
    from: &Path,
    from_logs: Option<&Path>,
    data_dir: &Path,
) -> Result<Restored, StorageError> {
    let survivor = Survivor { data_dir: from.into(), log_dir: from_logs.map(Into::into) };
    NewCluster::new(data_dir).recover(&[survivor]).await
}

impl Survivor {
    async fn read<T>(
        &self,
        read: impl AsyncFnOnce(Store) -> std::io::Result<T>,
    ) -> Result<T, StorageError> {
        let owner = DataDir::owner(&Platform::default().disk, &self.data_dir)?;
        let config =
            Config { log_dir: self.log_dir.clone(), ..Config::new(&self.data_dir).id(owner) };
        let workers = Workers::start(&config)?;
        let result = match Store::inspect(&config, &workers).await {
            Ok(store) => read(store).await.doing("replay the log of", &self.data_dir),
            Err(error) => Err(error),
        };
        workers.stop().await;
        result
    }
}

/// What is compared among survivors.
struct Candidate {
    member: MemberId,
    cluster: Option<ClusterId>,
    last_entry: Option<LogId>,
    incarnations: Incarnations,
    log_offset: u64,
    seen: Seen,
    was_found_reverted: bool,
}

impl Candidate {
    fn of(Store { log, snapshots, .. }: Store) -> Self {
        let dir = &snapshots.dir;
        Self {
            member: dir.member(),
            cluster: dir.cluster(),
            last_entry: log.last(),
            incarnations: dir.incarnations(),
            log_offset: log.synced_to(),
            seen: log.watermarks.seen(),
            was_found_reverted: matches!(dir.check_qualified(), Err(StorageError::Reverted { .. })),
        }
    }

    fn is_old_copy(&self, all: &[Self]) -> bool {
        let mut seen = all.iter().filter_map(|other| other.seen.get(&self.member));
        self.was_found_reverted
            || seen.any(|seen| !self.incarnations.include(*seen, self.log_offset))
    }
}

/// The highest zxid would be the wrong choice: a deposed leader's uncommitted entries have zxids too.
async fn most_up_to_date(survivors: &[Survivor]) -> Result<Option<usize>, StorageError> {
    if survivors.len() == 1 {
        return Ok(Some(0));
    }
    let mut all = Vec::new();
    for survivor in survivors {
        all.push(survivor.read(async |store| Ok(Candidate::of(store))).await?);
    }
    let with_data = || (0..all.len()).filter(|index| all[*index].last_entry.is_some());
    let last_entry = |index: &usize| all[*index].last_entry;
    let path = |index: usize| survivors[index].data_dir.clone();
    let Some(latest) = with_data().max_by_key(last_entry) else { return Ok(None) };
    if let Some(stranger) = with_data().find(|index| all[*index].cluster != all[latest].cluster) {
        return Err(StorageError::OtherCluster { path: path(stranger), other: path(latest) });
    }
    // Old copies can elect a leader among themselves, so their later term proves nothing.
    match with_data().filter(|index| !all[*index].is_old_copy(&all)).max_by_key(last_entry) {
        Some(sound) if last_entry(&sound) < last_entry(&latest) => {
            Err(StorageError::TwoHistories { path: path(latest), other: path(sound) })
        }
        sound => Ok(sound.or(Some(latest))),
    }
}

/// The state at the end of the log, and the time of the last entry.
async fn replay(
    Store { mut log, snapshots, replicated, .. }: Store,
) -> std::io::Result<(State, Option<i64>)> {
    let cluster = snapshots.dir.cluster();
    let mut next = snapshots.progress().last_entry.next_index();
    let end = log.last().next_index();
    let mut as_of_ms = None;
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
    let mut state = std::mem::take(&mut *replicated.state.write());
    if let Some(cluster) = cluster {
        state.succeed(cluster);
    }
    Ok((state, as_of_ms))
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
