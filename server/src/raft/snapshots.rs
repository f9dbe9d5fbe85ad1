//! The member's one snapshot file, and any bootstrap snapshot: loading, writing and replacing them.
//!
//! All the work runs on one I/O thread, in order, so a slow build cannot overwrite a newer install.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftSnapshotBuilder, Snapshot};
use paddock_platform::{Clock, planted_bug};
use paddock_proto::ClusterId;
use parking_lot::Mutex;

use super::progress::Progress;
use super::state_file::{self, BootstrapSnapshot, Label};
use super::types::{LogId, SnapshotMeta, Types};
use crate::Config;
use crate::state::{ClusterVersion, State, StateSnapshot};
use crate::storage::{
    AsyncDir, BOOTSTRAP_SNAPSHOT, BlockingDir, BlockingFile, OpenFile, SNAPSHOT, StorageError,
};

pub struct Snapshots {
    files: AsyncDir,
    /// The highest cluster version that this member can follow.
    pub(super) max_version: ClusterVersion,
    clock: Arc<dyn Clock>,
    current: Mutex<Option<Saved>>,
    bootstrap: Mutex<Option<BootstrapSnapshot>>,
    is_building: AtomicBool,
    /// How much of the snapshot that is being built has been written.
    written_bytes: AtomicU64,
}

#[derive(Clone)]
struct Saved {
    progress: Progress,
    file: OpenFile,
}

impl Snapshots {
    /// Loads the state from the snapshot, or gives an empty state if there is none.
    pub(super) fn open(
        dir: &BlockingDir,
        files: AsyncDir,
        config: &Config,
    ) -> Result<(Self, State), StorageError> {
        let snapshots = Self {
            max_version: config.max_cluster_version,
            clock: config.platform.clock.clone(),
            current: Mutex::default(),
            bootstrap: Mutex::new(BootstrapSnapshot::find(dir)?),
            is_building: AtomicBool::new(false),
            written_bytes: AtomicU64::new(0),
            files,
        };
        let Some(file) = dir.files.open_if_present(SNAPSHOT)? else {
            return Ok((snapshots, State::default()));
        };
        let (label, state) = snapshots.read(&file)?;
        let progress = snapshots.progress_in(label, &file)?;
        *snapshots.current.lock() = Some(Saved { progress, file: dir.keep_open(file) });
        Ok((snapshots, state))
    }

    /// How much of the log the snapshot covers.
    pub(super) fn progress(&self) -> Progress {
        self.current.lock().as_ref().map(|saved| saved.progress.clone()).unwrap_or_default()
    }

    /// The last entry that the snapshot covers.
    pub fn last_entry(&self) -> Option<LogId> {
        self.current.lock().as_ref()?.progress.last_entry
    }

    /// How many bytes have been written of the snapshot that is being built, if there is one. By
    /// the time that there is none, [`Snapshots::last_entry`] shows it.
    pub fn building(&self) -> Option<u64> {
        let is_building = self.is_building.load(Ordering::Acquire);
        is_building.then(|| self.written_bytes.load(Ordering::Relaxed))
    }

    pub(super) fn current(&self) -> Option<SnapshotOf<Types, OpenFile>> {
        let Saved { progress, file } = self.current.lock().clone()?;
        Some(Snapshot { meta: progress.snapshot_meta(), snapshot: file })
    }

    pub fn bootstrap_snapshot(&self) -> Option<BootstrapSnapshot> {
        self.bootstrap.lock().clone()
    }

    /// Call it only once a majority has the snapshot that was made of the bootstrap snapshot.
    pub fn remove_bootstrap_snapshot(&self) {
        let had_one = self.bootstrap.lock().take().is_some();
        if had_one {
            // Nothing waits for this job, which may be queued behind a snapshot.
            drop(self.files.run(|dir| {
                if let Err(error) = dir.files.remove(BOOTSTRAP_SNAPSHOT) {
                    tracing::warn!("the bootstrap snapshot stays until the next start: {error}");
                }
            }));
        }
    }

    /// Records the member's cluster. It fails if a snapshot has been installed meanwhile, since
    /// that would be another cluster's.
    pub async fn join_cluster(self: &Arc<Self>, cluster: ClusterId) -> io::Result<()> {
        let snapshots = self.clone();
        let joined = self.files.run(move |dir| match snapshots.current() {
            // On a slow disk, many handshakes ask before the first one's fsyncs have ended.
            _ if dir.cluster() == Some(cluster) => Ok(()),
            None => Ok(dir.join_cluster(cluster)?),
            Some(_) => Err(io::Error::other("this member has joined a cluster already")),
        });
        joined.await?
    }

    pub(super) fn builder(
        self: &Arc<Self>,
        progress: Progress,
        state: StateSnapshot,
    ) -> SnapshotBuilder {
        self.written_bytes.store(0, Ordering::Relaxed);
        self.is_building.store(true, Ordering::Release);
        SnapshotBuilder { snapshots: self.clone(), unsaved: Some((progress, state)) }
    }

    /// Loads a leader's snapshot or a bootstrap snapshot, and durably saves it as this member's
    /// own.
    pub(super) async fn install(
        self: &Arc<Self>,
        meta: SnapshotMeta,
        file: OpenFile,
    ) -> io::Result<(Progress, State)> {
        let snapshots = self.clone();
        let installed = self.files.run(move |dir| snapshots.load_and_save(dir, meta, file)).await?;
        Ok(self.files.dir.stop_on_error(installed)?)
    }

    /// Frees a state or snapshots of it on the I/O thread, since freeing a large one takes a while.
    pub fn drop_in_background(&self, state: impl Send + 'static) {
        self.files.thread.dispose(Box::new(state));
    }

    fn load_and_save(
        &self,
        dir: &BlockingDir,
        meta: SnapshotMeta,
        source: OpenFile,
    ) -> Result<(Progress, State), StorageError> {
        let file = dir.blocking(&source);
        let (label, mut state) = self.read(&file)?;
        let progress = if let Label::Bootstrap(_) = label {
            state.begin_new_cluster(self.clock.unix_millis());
            let SnapshotMeta { last_log_id, last_membership } = meta;
            Progress { last_entry: last_log_id, membership: last_membership, ..Progress::default() }
        } else {
            self.progress_in(label, &file)?
        };
        // Closing a received file frees its room for the one that is about to be written.
        drop((file, source));
        self.save(dir, progress.clone(), state.snapshot())?;
        Ok((progress, state))
    }

    fn read(&self, file: &BlockingFile) -> Result<(Label, State), StorageError> {
        let (label, state) = state_file::read(file)?;
        self.check_version(state.version())?;
        Ok((label, state))
    }

    /// Stops the member if it cannot follow this cluster version.
    pub(super) fn check_version(&self, version: ClusterVersion) -> Result<(), StorageError> {
        planted_bug!(OldBuildGoesOn => return Ok(()));
        if version <= self.max_version {
            return Ok(());
        }
        let error = StorageError::NewerCluster { version: version.0, highest: self.max_version.0 };
        self.files.dir.stop_on_error(Err(error))
    }

    fn save(
        &self,
        dir: &BlockingDir,
        progress: Progress,
        state: StateSnapshot,
    ) -> Result<(), StorageError> {
        let is_outdated = progress.last_entry < self.last_entry();
        if is_outdated {
            return Ok(());
        }
        let label = Label::Snapshot(dir.cluster(), Box::new(progress.clone()));
        let empty = dir.files.create_temporary(SNAPSHOT)?;
        let on_progress = |bytes| self.written_bytes.store(bytes, Ordering::Relaxed);
        let temporary = state_file::write(empty, &label, state, on_progress)?;
        let file = dir.keep_open(dir.files.fsync_and_rename(temporary, SNAPSHOT)?);
        let replaced = self.current.lock().replace(Saved { progress, file });
        // Closing the old file takes a while, so it must not happen under the lock.
        drop(replaced);
        Ok(())
    }

    /// The progress in the label of a snapshot, which must be of this member's cluster.
    fn progress_in(&self, label: Label, file: &BlockingFile) -> Result<Progress, StorageError> {
        match label {
            Label::Snapshot(cluster, progress) if cluster == self.files.dir.cluster() => {
                Ok(*progress)
            }
            _ => Err(StorageError::damaged(&file.path, "it belongs to another cluster")),
        }
    }
}

/// Holds a copy-on-write snapshot of the state, so that apply goes on while it is written.
pub struct SnapshotBuilder {
    snapshots: Arc<Snapshots>,
    unsaved: Option<(Progress, StateSnapshot)>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = OpenFile;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, OpenFile>> {
        if let Some((progress, state)) = self.unsaved.take() {
            let snapshots = self.snapshots.clone();
            let files = &self.snapshots.files;
            let saved = files.run(move |dir| snapshots.save(dir, progress, state)).await?;
            files.dir.stop_on_error(saved)?;
            self.snapshots.is_building.store(false, Ordering::Release);
        }
        Ok(self.snapshots.current().expect("this snapshot or a later one has been saved"))
    }
}
