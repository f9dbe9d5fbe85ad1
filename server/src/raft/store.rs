//! Opens a member's files, and owns the I/O threads that serve them.

use std::sync::Arc;

use futures_util::future::join;
use paddock_platform::Worker;
use tokio::time::Instant;

use super::log_store::LogStore;
use super::proposer::Proposer;
use super::replicated::Replicated;
use super::snapshots::Snapshots;
use crate::Config;
use crate::state::State;
use crate::storage::{AsyncDir, DataDir, Doing, SNAPSHOT, StorageError, WalThreads};

/// A member's I/O threads. There are several, so that an fsync of the WAL waits for nothing else.
#[derive(Clone)]
pub struct Workers {
    /// Its read thread also reads the files that are sent.
    wal: WalThreads,
    /// Writes, loads and closes snapshots and the other files.
    files: Arc<dyn Worker>,
    /// Reads other members' keys, if members prove themselves by key, so that no handshake waits
    /// for a snapshot.
    keys: Option<Arc<dyn Worker>>,
}

impl Workers {
    pub fn start(config: &Config) -> Result<Self, StorageError> {
        let start =
            |name| config.platform.disk.worker(name).doing("start a thread for", &config.data_dir);
        Ok(Self {
            wal: WalThreads {
                fsync: start("paddock-sync")?,
                read: start("paddock-read")?,
                segments: start("paddock-segment")?,
            },
            files: start("paddock-snap")?,
            keys: if config.authenticates_by_key_file() {
                Some(start("paddock-keys")?)
            } else {
                None
            },
        })
    }

    /// Drop the [`Store`] and all its parts first, so that the threads can close its files.
    pub async fn stop(&self) {
        // The WAL's threads go first, because their last job may let go of the data directory.
        self.wal.stop().await;
        for worker in [&self.files].into_iter().chain(&self.keys) {
            worker.stop().await;
        }
    }
}

/// A member's data, loaded and not yet replicating.
pub struct Store {
    pub files: AsyncDir,
    pub log: LogStore,
    pub snapshots: Arc<Snapshots>,
    /// The state as of the snapshot. Raft applies the log when it starts.
    pub replicated: Arc<Replicated>,
    pub(super) key_reader: Option<Arc<dyn Worker>>,
}

impl Store {
    /// Loads the data, and durably counts a start of the member.
    pub async fn open(config: &Config, workers: &Workers) -> Result<Self, StorageError> {
        let loaded = Loaded::read(config, workers).await?;
        loaded.files.dir.check_qualified()?;

        let nonce = config.platform.random.u64();
        let log_offset = loaded.log.durable_offset();
        let counted = loaded.files.run(move |dir| dir.count_start(nonce, log_offset));
        counted.await.doing("open", &config.data_dir)??;
        loaded.make_durable().await?;
        Ok(loaded.into_store(workers))
    }

    /// Loads the data of a member that will not run.
    pub async fn inspect(config: &Config, workers: &Workers) -> Result<Self, StorageError> {
        let loaded = Loaded::read(config, workers).await?;
        loaded.make_durable().await?;
        Ok(loaded.into_store(workers))
    }
}

struct Loaded {
    files: AsyncDir,
    log: LogStore,
    snapshots: Snapshots,
    state: State,
}

impl Loaded {
    async fn read(config: &Config, workers: &Workers) -> Result<Self, StorageError> {
        let path = &config.data_dir;
        let opening_dir = workers.files.run({
            let config = config.clone();
            let thread = workers.files.clone();
            move || DataDir::open(&config, &thread)
        });
        let dir = Arc::new(opening_dir.await.doing("open", path)??);
        let files = AsyncDir {
            dir: dir.clone(),
            thread: workers.files.clone(),
            read_thread: workers.wal.read.clone(),
        };

        // The snapshot and the log are read side by side, on two threads.
        let opening_snapshots = files.run({
            let files = files.clone();
            let config = config.clone();
            move |dir| Snapshots::open(dir, files, &config)
        });
        let opening_log = workers.wal.segments.run({
            let dir = dir.clone();
            let threads = workers.wal.clone();
            let clock = config.platform.clock.clone();
            move || LogStore::open(&dir, threads, clock)
        });
        let opened_snapshots = opening_snapshots.await.doing("open", path)?;
        let opened_log = opening_log.await.doing("open", path)?;
        let (snapshots, state) = opened_snapshots?;
        let log = opened_log?;

        // The log must go on where the snapshot ends.
        if snapshots.last_entry() < log.purged() {
            let problem = "it is missing, or older than the log needs";
            return Err(StorageError::damaged(&dir.files_path().join(SNAPSHOT), problem));
        }
        Ok(Self { files, log, snapshots, state })
    }

    /// Fsyncs all that has been read, since a killed process may have left some of it only visible.
    /// The fsyncs run side by side, so a start on a slow disk waits for one.
    async fn make_durable(&self) -> Result<(), StorageError> {
        let Self { files, log, snapshots, .. } = self;
        let began = Instant::now();
        let folder = files.run(|dir| dir.fsync_files_folder());
        let (folder, wal) = join(folder, log.fsync_recovered()).await;
        folder.doing("sync", files.dir.files_path())??;
        wal?;
        // The first election needs to know how slow the disk is.
        log.timing.record_fsync(began.elapsed());

        match snapshots.last_entry() {
            Some(end) => log.continue_from(end).doing("write", files.dir.wal_path()),
            None => Ok(()),
        }
    }

    fn into_store(self, workers: &Workers) -> Store {
        let Self { files, log, snapshots, state } = self;
        let proposer = Proposer::new(files.dir.member(), files.dir.starts());
        Store {
            files,
            log,
            snapshots: Arc::new(snapshots),
            replicated: Arc::new(Replicated::new(state, proposer)),
            key_reader: workers.keys.clone(),
        }
    }
}
