//! The directories that hold a member's files, and the identity that ties them to it.
//!
//! Everything lives in a `paddock` folder inside the configured directory, beside `myid`. The log
//! has a folder of its own, which may be on another disk.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paddock_platform::{Bug, Disk};
use paddock_proto::ClusterId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Doing, Folder, OpenFile, SealedReader, SealedWriter, StorageError, segment};
use crate::{Config, ServerId};

const FOLDER: &str = "paddock";
const LOG_FOLDER: &str = "paddock/log";
const ZOOKEEPER_FOLDER: &str = "version-2";

const IDENTITY: &str = "identity";
pub const SNAPSHOT: &str = "snapshot";
pub const SEED: &str = "seed";
const ADMIN_TOKEN: &str = "admin-token";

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
    pub files: Folder,
    pub log: Folder,
    identity: Mutex<Identity>,
}

impl DataDir {
    /// Locks the directories for the configured server, making them if need be.
    pub fn open(config: &Config) -> Result<Self, StorageError> {
        Self::inspect(config)?;
        let (disk, random) = (&config.platform.disk, &config.platform.random);
        let dir = Self {
            files: Folder::open(disk, config.data_dir.join(FOLDER))?,
            log: Folder::open(disk, config.log_dir().join(LOG_FOLDER))?,
            identity: Mutex::default(),
        };
        if let Some(file) = dir.files.open_if_present(IDENTITY)? {
            *dir.identity.lock() = read_identity(&file, config)?;
        } else if !segment::list(&dir)?.is_empty() || dir.files.open_if_present(SNAPSHOT)?.is_some()
        {
            let problem = format!("it is missing, but {:?} is not empty", dir.log.path());
            return Err(StorageError::damaged(&dir.files.path().join(IDENTITY), problem));
        } else {
            let disk = if Bug::WipedMemberVotes.is_planted() { 1 } else { random.u64() };
            dir.update_identity(|new| new.member = MemberId { server: config.id, disk })?;
        }
        dir.files.tidy()?;
        dir.log.tidy()?;
        Ok(dir)
    }

    /// Refuses directories that are ZooKeeper's or another server's. It takes no lock and writes nothing.
    pub fn inspect(config: &Config) -> Result<(), StorageError> {
        let (disk, path) = (&config.platform.disk, config.data_dir.join(FOLDER));
        let names = |dir: &Path| disk.list(dir).unwrap_or_default();
        if let Ok(file) = disk.open(&path.join(IDENTITY)) {
            return read_identity(&OpenFile { path: path.join(IDENTITY), file }, config).map(drop);
        }
        let is_zookeepers = |root: &Path| !names(&root.join(ZOOKEEPER_FOLDER)).is_empty();
        if (is_zookeepers(&config.data_dir) || is_zookeepers(config.log_dir()))
            && !names(&path).iter().any(|name| name == SEED)
        {
            let (path, logs) = (config.data_dir.clone(), config.log_dir.clone());
            return Err(StorageError::ZooKeeperData { path, logs });
        }
        Ok(())
    }

    /// The server whose directory this is.
    pub fn owner(disk: &Arc<dyn Disk>, root: &Path) -> Result<ServerId, StorageError> {
        let path = root.join(FOLDER).join(IDENTITY);
        let file = OpenFile { file: disk.open(&path).doing("open", &path)?, path };
        Ok(SealedReader::new(&file)?.next_value::<Identity>()?.member.server)
    }

    pub fn admin_token_path(root: &Path) -> PathBuf {
        root.join(FOLDER).join(ADMIN_TOKEN)
    }

    /// Locks a directory that holds nothing of a member or a seed, so that a seed can be written.
    pub fn open_unused(disk: &Arc<dyn Disk>, root: &Path) -> Result<Folder, StorageError> {
        let folder = Folder::open(disk, root.join(FOLDER))?;
        if folder.list()?.iter().any(|name| [IDENTITY, SNAPSHOT, SEED].contains(&&**name)) {
            return Err(StorageError::NotEmpty { path: folder.path().into() });
        }
        Ok(folder)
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

    pub fn keep_admin_token(&self, token: &str) -> Result<(), StorageError> {
        let kept = self.files.open_if_present(ADMIN_TOKEN)?;
        let line = format!("{token}\n");
        if kept.is_some_and(|file| file.read(0, line.len()).is_ok_and(|old| old == line.as_bytes()))
        {
            return Ok(());
        }
        let draft = self.files.draft(ADMIN_TOKEN)?;
        draft.write(0, line.as_bytes())?;
        self.files.publish(draft, ADMIN_TOKEN).map(drop)
    }

    /// Callers take turns. The change shows only once it is durable.
    fn update_identity(&self, change: impl FnOnce(&mut Identity)) -> Result<(), StorageError> {
        let mut identity = *self.identity.lock();
        change(&mut identity);
        let mut writer = SealedWriter::new(self.files.draft(IDENTITY)?)?;
        writer.push(&identity)?;
        self.files.publish(writer.seal()?, IDENTITY)?;
        *self.identity.lock() = identity;
        Ok(())
    }
}

fn read_identity(file: &OpenFile, config: &Config) -> Result<Identity, StorageError> {
    let identity: Identity = SealedReader::new(file)?.next_value()?;
    let (owner, id) = (identity.member.server, config.id);
    if owner != id {
        return Err(StorageError::WrongServer { path: config.data_dir.clone(), owner, id });
    }
    Ok(identity)
}
