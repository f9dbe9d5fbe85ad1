//! Opens a member's files, and owns the workers that serve them.

use std::sync::Arc;

use paddock_platform::Worker;

use super::log_store::LogStore;
use super::machine::Replicated;
use super::proposer::Proposer;
use super::snapshots::Snapshots;
use crate::Config;
use crate::state::State;
use crate::storage::{DataDir, Doing, SNAPSHOT, StorageError};

/// Three, so that a sync of the log never waits for a snapshot or for a segment being prepared.
#[derive(Clone)]
pub struct Workers {
    syncer: Arc<dyn Worker>,
    janitor: Arc<dyn Worker>,
    snapshots: Arc<dyn Worker>,
}

impl Workers {
    pub fn start(config: &Config) -> Result<Self, StorageError> {
        let start =
            |name| config.platform.disk.worker(name).doing("start a thread for", &config.data_dir);
        Ok(Self {
            syncer: start("paddock-sync")?,
            janitor: start("paddock-janitor")?,
            snapshots: start("paddock-snap")?,
        })
    }

    pub async fn stop(&self) {
        // The syncer goes first because it gives jobs to the janitor.
        for worker in [&self.syncer, &self.janitor, &self.snapshots] {
            worker.stop().await;
        }
    }
}

/// A member's data, loaded and not yet replicating.
pub struct Store {
    pub(super) log: LogStore,
    pub(super) snapshots: Arc<Snapshots>,
    pub replicated: Arc<Replicated>,
}

impl Store {
    pub async fn open(config: &Config, workers: &Workers) -> Result<Self, StorageError> {
        let (path, owned) = (&config.data_dir, config.clone());
        let dir = workers.snapshots.run(move || DataDir::open(&owned));
        let dir = Arc::new(dir.await.doing("open", path)??);

        // The snapshot and the log are read side by side.
        let (files, worker, owned) = (dir.clone(), workers.snapshots.clone(), config.clone());
        let snapshots = workers.snapshots.run(move || Snapshots::open(files, worker, &owned));
        let Workers { syncer, janitor, .. } = workers.clone();
        let log = workers.janitor.run(move || LogStore::open(&dir, syncer, janitor));
        let (snapshots, log) =
            (snapshots.await.doing("open", path)?, log.await.doing("open", path)?);
        let ((snapshots, state), log) = (snapshots?, log?);

        workers.snapshots.run(|| Self::join(snapshots, state, log)).await.doing("open", path)?
    }

    /// Checks that the log goes on where the snapshot ends. It blocks.
    fn join(snapshots: Snapshots, state: State, log: LogStore) -> Result<Self, StorageError> {
        let dir = &snapshots.dir;
        if snapshots.progress().last_entry < log.purged() {
            let problem = "it is missing, or older than the log needs";
            return Err(StorageError::damaged(&dir.files.path().join(SNAPSHOT), problem));
        }
        if let Some(snapshot) = snapshots.progress().last_entry {
            log.continue_from(snapshot).doing("write", dir.log.path())?;
        }
        dir.count_start()?;
        let replicated = Replicated::new(state, Proposer::new(dir.member(), dir.starts()));
        Ok(Self { log, snapshots: snapshots.into(), replicated: replicated.into() })
    }
}
