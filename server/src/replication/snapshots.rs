//! The member's one snapshot file: writing, loading and replacing it.
//!
//! All the work runs on one worker, in order, so a slow build cannot overwrite a newer install.

use std::io;
use std::sync::Arc;

use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftSnapshotBuilder, Snapshot};
use paddock_platform::{Clock, Worker};
use paddock_proto::ClusterId;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::machine::Progress;
use super::state_file::{self, Label, Seed};
use super::types::{SnapshotMeta, Types};
use crate::Config;
use crate::state::{ClusterVersion, Image, State};
use crate::storage::{DataDir, Doing, OpenFile, SEED, SNAPSHOT, StorageError};

const CHUNK_BYTES: u64 = 1 << 20;

pub struct Snapshots {
    pub dir: Arc<DataDir>,
    pub worker: Arc<dyn Worker>,
    /// Set if a snapshot from another member cannot be stored. Raft hears of every other failure itself.
    pub failure: SetOnce<StorageError>,
    /// The highest cluster version that this member can follow.
    pub max_version: ClusterVersion,
    clock: Arc<dyn Clock>,
    current: Mutex<Option<(Progress, OpenFile)>>,
    seed: Mutex<Option<(Seed, OpenFile)>>,
}

impl Snapshots {
    /// Loads the snapshot, if there is one. It blocks.
    pub fn open(
        dir: Arc<DataDir>,
        worker: Arc<dyn Worker>,
        config: &Config,
    ) -> Result<(Self, State), StorageError> {
        let seed = state_file::find_seed(&dir.files)?.into();
        let snapshots = Self {
            dir,
            worker,
            failure: SetOnce::new(),
            max_version: config.max_cluster_version,
            clock: config.platform.clock.clone(),
            current: Mutex::default(),
            seed,
        };
        let Some(file) = snapshots.dir.files.open_if_present(SNAPSHOT)? else {
            return Ok((snapshots, State::default()));
        };
        let (label, state) = snapshots.read(&file)?;
        *snapshots.current.lock() = Some((snapshots.own_progress(label, &file)?, file));
        Ok((snapshots, state))
    }

    pub fn progress(&self) -> Progress {
        self.current.lock().as_ref().map(|(progress, _)| progress.clone()).unwrap_or_default()
    }

    pub fn current(&self) -> Option<SnapshotOf<Types, OpenFile>> {
        let (progress, file) = self.current.lock().clone()?;
        Some(Snapshot { meta: progress.meta(), snapshot: file })
    }

    pub fn seed(&self) -> Option<(Seed, OpenFile)> {
        self.seed.lock().clone()
    }

    /// Removes any seed. Call it once a majority has the snapshot that was made of it.
    pub async fn discard_seed(&self) -> io::Result<()> {
        if self.seed.lock().take().is_some() {
            let dir = self.dir.clone();
            self.worker.run(move || dir.files.remove(SEED)).await??;
        }
        Ok(())
    }

    /// It is refused if a snapshot has been installed meanwhile, which would be another cluster's.
    pub async fn join_cluster(self: &Arc<Self>, cluster: ClusterId) -> io::Result<()> {
        let snapshots = self.clone();
        let joined = self.worker.run(move || match snapshots.current() {
            None => Ok(snapshots.dir.join_cluster(cluster)?),
            Some(_) => Err(io::Error::other("this member has joined a cluster already")),
        });
        joined.await?
    }

    pub fn builder(self: &Arc<Self>, progress: Progress, image: Image) -> Builder {
        Builder { snapshots: self.clone(), view: Some((progress, image)) }
    }

    /// Loads a seed, or a snapshot from another member, and makes it this member's own, durably.
    pub async fn install(
        self: &Arc<Self>,
        meta: SnapshotMeta,
        file: OpenFile,
    ) -> io::Result<(Progress, State)> {
        let snapshots = self.clone();
        let installed = self.worker.run(move || {
            let (label, mut state) = snapshots.read(&file)?;
            let progress = if let Label::Seed(_) = label {
                state.begin_new_cluster(snapshots.clock.unix_millis());
                let (last_entry, membership) = (meta.last_log_id, meta.last_membership);
                Progress { last_entry, membership, ..Progress::default() }
            } else {
                snapshots.own_progress(label, &file)?
            };
            snapshots.save(progress.clone(), state.image())?;
            Ok::<_, StorageError>((progress, state))
        });
        Ok(installed.await??)
    }

    /// A piece of a file that is being sent. It is empty at the end.
    pub async fn read_chunk(&self, file: &OpenFile, offset: u64) -> io::Result<Vec<u8>> {
        let file = file.clone();
        let read = move || file.read(offset, (file.size()? - offset).min(CHUNK_BYTES) as usize);
        Ok(self.worker.run(read).await??)
    }

    /// Frees a state on the worker, since a large one takes a while.
    pub fn discard(&self, state: State) {
        self.worker.submit(Box::new(move || drop(state)));
    }

    fn read(&self, file: &OpenFile) -> Result<(Label, State), StorageError> {
        let (label, state) = state_file::read(file)?;
        state.version().check_within(self.max_version).doing("load", &file.path)?;
        Ok((label, state))
    }

    fn save(&self, progress: Progress, image: Image) -> Result<(), StorageError> {
        if self.progress().last_entry > progress.last_entry {
            return Ok(());
        }
        let label = Label::Snapshot(self.dir.cluster(), progress.clone().into());
        let file = state_file::write(self.dir.files.draft(SNAPSHOT)?, &label, image)?;
        let file = self.dir.files.publish(file, SNAPSHOT)?;
        *self.current.lock() = Some((progress, file));
        Ok(())
    }

    fn own_progress(&self, label: Label, file: &OpenFile) -> Result<Progress, StorageError> {
        match label {
            Label::Snapshot(cluster, progress) if cluster == self.dir.cluster() => Ok(*progress),
            _ => Err(StorageError::damaged(&file.path, "it belongs to another cluster")),
        }
    }
}

pub struct Builder {
    snapshots: Arc<Snapshots>,
    view: Option<(Progress, Image)>,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = OpenFile;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, OpenFile>> {
        if let Some((progress, image)) = self.view.take() {
            let snapshots = self.snapshots.clone();
            self.snapshots.worker.run(move || snapshots.save(progress, image)).await??;
        }
        self.snapshots.current().ok_or_else(|| io::Error::other("no snapshot was saved"))
    }
}
