//! The directory that holds a member's files, and the identity that ties them to it.
//!
//! Everything lives in a `paddock` folder inside the configured directory, beside `myid`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use paddock_platform::{Disk, DiskLock, Platform};
use paddock_proto::ClusterId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Doing, OpenFile, SealedReader, SealedWriter, StorageError};
use crate::{ServerId, encoding};

const IDENTITY: &str = "identity";

/// Ends the name of a file that is not finished. One found at start-up was left by a crash.
const DRAFT: &str = ".draft";

/// A server together with one data directory. A server that comes back with an empty disk is a new
/// member, so it can never cast a second vote, or deny a write, in its old self's name.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct MemberId {
    pub server: ServerId,
    /// Drawn at random when the directory is made.
    pub disk: u64,
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:04x}", self.server, self.disk & 0xffff)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Identity {
    member: MemberId,
    cluster: Option<ClusterId>,
    /// How often the member has started.
    starts: u32,
}

/// All its methods block, except the getters.
pub struct DataDir {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    identity: Mutex<Identity>,
    _lock: DiskLock,
}

impl DataDir {
    /// Locks the directory for `server`, making it if need be.
    pub fn open(platform: &Platform, root: &Path, server: ServerId) -> Result<Self, StorageError> {
        let (disk, path) = (platform.disk.clone(), root.join("paddock"));
        let has_files = |dir: &Path| disk.list(dir).is_ok_and(|names| !names.is_empty());
        if has_files(&root.join("version-2")) && !has_files(&path) {
            return Err(StorageError::ZooKeeperData { path: root.into() });
        }
        disk.create_dir(&path).doing("create", &path)?;
        let _lock = match disk.lock(&path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(StorageError::InUse { path: root.into() });
            }
            lock => lock.doing("lock", &path)?,
        };
        let dir = Self { disk, path, identity: Mutex::default(), _lock };

        let (drafts, names) =
            dir.list()?.into_iter().partition::<Vec<_>, _>(|n| n.ends_with(DRAFT));
        if names.iter().any(|name| name == IDENTITY) {
            *dir.identity.lock() = dir.read_identity()?;
        } else if names.iter().any(|name| name.starts_with("log-") || name == "snapshot") {
            return Err(StorageError::damaged(&dir.path.join(IDENTITY), "it is missing"));
        } else {
            dir.update_identity(|new| {
                new.member = MemberId { server, disk: platform.random.u64() }
            })?;
        }
        let owner = dir.member().server;
        if owner != server {
            return Err(StorageError::WrongServer { path: root.into(), owner, id: server });
        }
        drafts.iter().try_for_each(|name| dir.remove(name))?;
        // A killed process may have left a rename that is visible but not yet durable.
        dir.sync()?;
        Ok(dir)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn member(&self) -> MemberId {
        self.identity.lock().member
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.identity.lock().cluster
    }

    pub fn starts(&self) -> u32 {
        self.identity.lock().starts
    }

    pub fn count_start(&self) -> Result<(), StorageError> {
        self.update_identity(|identity| identity.starts += 1)
    }

    pub fn join_cluster(&self, cluster: ClusterId) -> Result<(), StorageError> {
        self.update_identity(|identity| identity.cluster = Some(cluster))
    }

    /// The names of the files, sorted.
    pub fn list(&self) -> Result<Vec<String>, StorageError> {
        let mut names = self.disk.list(&self.path).doing("list", &self.path)?;
        names.sort_unstable();
        Ok(names)
    }

    pub fn open_file(&self, name: &str) -> Result<OpenFile, StorageError> {
        let path = self.path.join(name);
        Ok(OpenFile { file: self.disk.open(&path).doing("open", &path)?, path })
    }

    /// An empty file that will be called `name` once it is published.
    pub fn draft(&self, name: &str) -> Result<OpenFile, StorageError> {
        let path = self.path.join([name, DRAFT].concat());
        Ok(OpenFile { file: self.disk.create(&path).doing("create", &path)?, path })
    }

    /// Syncs a draft and gives it its name, durably.
    pub fn publish(&self, draft: OpenFile, name: &str) -> Result<OpenFile, StorageError> {
        let path = self.path.join(name);
        draft.sync()?;
        self.disk.rename(&draft.path, &path).doing("rename", &draft.path)?;
        self.sync()?;
        Ok(OpenFile { path, ..draft })
    }

    /// An empty file with no name, which vanishes with its last handle.
    pub fn scratch(&self, name: &str) -> Result<OpenFile, StorageError> {
        let file = self.draft(name)?;
        self.remove(&[name, DRAFT].concat())?;
        Ok(file)
    }

    /// Removes a file, durably.
    pub fn remove(&self, name: &str) -> Result<(), StorageError> {
        let path = self.path.join(name);
        self.disk.remove(&path).doing("remove", &path)?;
        self.sync()
    }

    fn sync(&self) -> Result<(), StorageError> {
        self.disk.sync_dir(&self.path).doing("sync", &self.path)
    }

    fn read_identity(&self) -> Result<Identity, StorageError> {
        let file = self.open_file(IDENTITY)?;
        let mut reader = SealedReader::new(&file)?;
        let block = reader.next_block()?.unwrap_or_default();
        encoding::decode(&block).map_err(|error| reader.damaged(error))
    }

    /// Callers take turns. The change shows only once it is durable.
    fn update_identity(&self, change: impl FnOnce(&mut Identity)) -> Result<(), StorageError> {
        let mut identity = *self.identity.lock();
        change(&mut identity);
        let mut writer = SealedWriter::create(self, IDENTITY)?;
        writer.push(&identity)?;
        writer.publish()?;
        *self.identity.lock() = identity;
        Ok(())
    }
}
