//! Opens a member's files, and owns the workers that serve them.

use std::sync::Arc;

use paddock_platform::Worker;

use super::log_store::LogStore;
use super::machine::Replicated;
use super::peer::PeerKey;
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
    /// A fourth reads other members' keys, if there are any, so that no handshake waits for a sync.
    keys: Option<Arc<dyn Worker>>,
}

impl Workers {
    pub fn start(config: &Config) -> Result<Self, StorageError> {
        let start =
            |name| config.platform.disk.worker(name).doing("start a thread for", &config.data_dir);
        Ok(Self {
            syncer: start("paddock-sync")?,
            janitor: start("paddock-janitor")?,
            snapshots: start("paddock-snap")?,
            keys: config.proves_by_key().then(|| start("paddock-keys")).transpose()?,
        })
    }

    pub async fn stop(&self) {
        // The syncer goes first because it gives jobs to the janitor.
        for worker in [&self.syncer, &self.janitor, &self.snapshots].into_iter().chain(&self.keys) {
            worker.stop().await;
        }
    }
}

/// A member's data, loaded and not yet replicating.
pub struct Store {
    pub(super) log: LogStore,
    pub(super) snapshots: Arc<Snapshots>,
    pub(super) key: Option<PeerKey>,
    pub replicated: Arc<Replicated>,
}

impl Store {
    /// Loads the data, and counts a start of the member.
    pub async fn open(config: &Config, workers: &Workers) -> Result<Self, StorageError> {
        let (snapshots, state, log) = load(config, workers).await?;
        let dir = snapshots.dir.clone();
        dir.check_qualified()?;

        let (random, key_reader) = (config.platform.random.clone(), workers.keys.clone());
        let log_offset = log.synced_to();
        let begin = move || {
            dir.count_start(random.u64(), log_offset)?;
            key_reader.map(|reader| PeerKey::draw(&dir, &*random, reader)).transpose()
        };
        let key = workers.snapshots.run(begin).await.doing("open", &config.data_dir)??;
        Ok(Self { key, ..Self::new(snapshots, state, log) })
    }

    /// Loads the data of a member that will not run.
    pub async fn inspect(config: &Config, workers: &Workers) -> Result<Self, StorageError> {
        let (snapshots, state, log) = load(config, workers).await?;
        Ok(Self::new(snapshots, state, log))
    }

    fn new(snapshots: Snapshots, state: State, log: LogStore) -> Self {
        let proposer = Proposer::new(snapshots.dir.member(), snapshots.dir.starts());
        let replicated = Replicated::new(state, proposer).into();
        Self { log, snapshots: snapshots.into(), key: None, replicated }
    }
}

async fn load(
    config: &Config,
    workers: &Workers,
) -> Result<(Snapshots, State, LogStore), StorageError> {
    let (path, owned) = (&config.data_dir, config.clone());
    let dir = workers.snapshots.run(move || DataDir::open(&owned));
    let dir = Arc::new(dir.await.doing("open", path)??);

    // The snapshot and the log are read side by side.
    let (files, worker, owned) = (dir.clone(), workers.snapshots.clone(), config.clone());
    let snapshots = workers.snapshots.run(move || Snapshots::open(files, worker, &owned));
    let Workers { syncer, janitor, .. } = workers.clone();
    let log = workers.janitor.run(move || LogStore::open(&dir, syncer, janitor));
    let (snapshots, log) = (snapshots.await.doing("open", path)?, log.await.doing("open", path)?);
    let ((snapshots, state), log) = (snapshots?, log?);

    // The log must go on where the snapshot ends.
    let dir = &snapshots.dir;
    if snapshots.progress().last_entry < log.purged() {
        let problem = "it is missing, or older than the log needs";
        return Err(StorageError::damaged(&dir.files.path().join(SNAPSHOT), problem));
    }
    if let Some(snapshot) = snapshots.progress().last_entry {
        log.continue_from(snapshot).doing("write", dir.log.path())?;
    }
    Ok((snapshots, state, log))
}
