//! Reads the stopped members of a cluster that has lost its quorum, and chooses the one to start
//! from.

use std::io;
use std::path::PathBuf;

use paddock_platform::Platform;
use paddock_proto::ClusterId;

use crate::Config;
use crate::raft::{LogId, Replayed, SeenWatermarks, Store, Workers, replay_whole_log};
use crate::storage::{DataDir, Doing, Incarnations, MemberId, StorageError};

/// The directories of one stopped member of a cluster whose quorum is lost for good.
#[derive(Clone, Debug)]
pub struct Survivor {
    /// The member's `dataDir`.
    pub data_dir: PathBuf,
    /// The member's `dataLogDir`, if it has one.
    pub log_dir: Option<PathBuf>,
}

impl Survivor {
    /// The state at the end of the survivor's log, with its cluster noted as a predecessor.
    pub(super) async fn replay(&self) -> Result<Replayed, StorageError> {
        self.with_store(async |store| {
            let cluster = store.files.dir.cluster();
            let mut replayed = replay_whole_log(store).await?;
            if let Some(cluster) = cluster {
                replayed.state.add_predecessor(cluster);
            }
            Ok(replayed)
        })
        .await
    }

    async fn with_store<T>(
        &self,
        read: impl AsyncFnOnce(Store) -> io::Result<T>,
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
struct Summary {
    /// The survivor's place in the order given.
    index: usize,
    member: MemberId,
    cluster: Option<ClusterId>,
    last_entry: Option<LogId>,
    incarnations: Incarnations,
    log_offset: u64,
    seen: SeenWatermarks,
    was_found_rolled_back: bool,
}

impl Summary {
    fn new(index: usize, Store { log, files, .. }: Store) -> Self {
        let dir = &files.dir;
        Self {
            index,
            member: dir.member(),
            cluster: dir.cluster(),
            last_entry: log.last(),
            incarnations: dir.incarnations(),
            log_offset: log.durable_offset(),
            seen: log.watermarks.seen(),
            was_found_rolled_back: matches!(
                dir.check_qualified(),
                Err(StorageError::Reverted { .. })
            ),
        }
    }

    /// Whether any survivor has seen this member further on than its directory goes.
    fn is_old_copy(&self, all: &[Self]) -> bool {
        let mut watermarks = all.iter().filter_map(|other| other.seen.get(&self.member));
        self.was_found_rolled_back
            || watermarks.any(|seen| !self.incarnations.has_reached(*seen, self.log_offset))
    }
}

/// The index of the survivor with the latest last entry, unless none has any. The highest zxid
/// would be the wrong choice, since a deposed leader's uncommitted entries have zxids too.
pub async fn most_up_to_date(survivors: &[Survivor]) -> Result<Option<usize>, StorageError> {
    if survivors.len() == 1 {
        return Ok(Some(0));
    }
    let mut all = Vec::new();
    for (index, survivor) in survivors.iter().enumerate() {
        all.push(survivor.with_store(async |store| Ok(Summary::new(index, store))).await?);
    }
    let path_of = |summary: &Summary| survivors[summary.index].data_dir.clone();
    let with_data = || all.iter().filter(|summary| summary.last_entry.is_some());

    let Some(latest) = with_data().max_by_key(|summary| summary.last_entry) else {
        return Ok(None);
    };
    if let Some(stranger) = with_data().find(|summary| summary.cluster != latest.cluster) {
        return Err(StorageError::OtherCluster { path: path_of(stranger), other: path_of(latest) });
    }
    // Old copies can elect a leader among themselves, so a later term proves nothing for one of
    // them.
    let sound = with_data().filter(|summary| !summary.is_old_copy(&all));
    match sound.max_by_key(|summary| summary.last_entry) {
        Some(sound) if sound.last_entry < latest.last_entry => {
            Err(StorageError::TwoHistories { path: path_of(latest), other: path_of(sound) })
        }
        Some(sound) => Ok(Some(sound.index)),
        None => Ok(Some(latest.index)),
    }
}
