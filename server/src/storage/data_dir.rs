//! The directories that hold a member's files, and the identity that ties them to it.
//!
//! Everything lives in a `paddock` folder inside the configured directory, beside `myid`. The log
//! has a folder of its own, which may be on another disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use paddock_platform::{Bug, Disk};
use paddock_proto::ClusterId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::incarnation::{Incarnations, Watermark};
use super::{Doing, Folder, OpenFile, SealedReader, SealedWriter, StorageError, segment};
use crate::{Config, ServerId, encoding};

const FOLDER: &str = "paddock";
const LOG_FOLDER: &str = "paddock/log";
const ZOOKEEPER_FOLDER: &str = "version-2";

const IDENTITY: &str = "identity";
pub const SNAPSHOT: &str = "snapshot";
pub const SEED: &str = "seed";
pub const PEER_KEY: &str = "peer-key";
const ADMIN_TOKEN: &str = "admin-token";

/// It lies beside the `paddock` folder, so that it is still there when that has been moved away.
const HAS_SERVED: &str = "paddock.served";
const HAS_SERVED_TEXT: &str = "A Paddock member has served clients from this directory. If a new \
                               cluster forms here, it waits until the old one's locks have lapsed.\n";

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

#[derive(Clone, Default, Serialize, Deserialize)]
struct Identity {
    member: MemberId,
    cluster: Option<ClusterId>,
    /// How often the member has started.
    starts: u32,
    /// It is stored in a block of its own, which format 1 lacks.
    #[serde(skip)]
    history: History,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct History {
    incarnations: Incarnations,
    /// The log's offset at the last start or clean stop. No record before it can be a torn write.
    log_synced_to: u64,
    /// It is stored because the member that showed it may be away at the next start.
    disqualification: Option<Disqualification>,
}

/// Why a member must never run on its directory again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Disqualification {
    /// The witness has seen it acknowledge more than it holds.
    Reverted { witness: ServerId },
    /// The leader lacks entries that it has committed.
    Diverged { leader: ServerId },
}

/// All its methods block, except the getters.
pub struct DataDir {
    pub files: Folder,
    pub log: Folder,
    disk: Arc<dyn Disk>,
    root: PathBuf,
    /// Whether a member had served clients from here before this start.
    pub has_served: bool,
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
            disk: disk.clone(),
            root: config.data_dir.clone(),
            has_served: !matches!(open_if_found(disk, config.data_dir.join(HAS_SERVED)), Ok(None)),
            identity: Mutex::default(),
        };
        if let Some(file) = dir.files.open_if_present(IDENTITY)? {
            *dir.identity.lock() = read_own_identity(&file, config)?;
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
        if let Some(file) = open_if_found(disk, path.join(IDENTITY))? {
            return read_own_identity(&file, config).map(drop);
        }
        let names = |dir: &Path| unless_not_found(disk.list(dir)).doing("list", dir);
        let is_zookeepers = |root: &Path| {
            names(&root.join(ZOOKEEPER_FOLDER))
                .map(|names| names.is_some_and(|all| !all.is_empty()))
        };
        // With a seed, ZooKeeper's files have been imported, and need not even be readable.
        let has_seed = open_if_found(disk, path.join(SEED))?.is_some();
        if !has_seed && (is_zookeepers(&config.data_dir)? || is_zookeepers(config.log_dir())?) {
            let (path, logs) = (config.data_dir.clone(), config.log_dir.clone());
            return Err(StorageError::ZooKeeperData { path, logs });
        }
        Ok(())
    }

    /// The server whose directory this is.
    pub fn owner(disk: &Arc<dyn Disk>, root: &Path) -> Result<ServerId, StorageError> {
        let path = root.join(FOLDER).join(IDENTITY);
        let file = OpenFile { file: disk.open(&path).doing("open", &path)?, path };
        Ok(read_identity(&file)?.member.server)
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

    /// The configured `dataDir`.
    pub fn root(&self) -> &Path {
        &self.root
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

    pub fn log_synced_to(&self) -> u64 {
        self.identity.lock().history.log_synced_to
    }

    /// Begins an incarnation. The log must be durable up to `log_offset`, and end there.
    pub fn count_start(&self, nonce: u64, log_offset: u64) -> Result<(), StorageError> {
        self.update_identity(|identity| {
            identity.starts += 1;
            identity.history.incarnations.begin(identity.starts, nonce, log_offset);
            identity.history.log_synced_to = log_offset;
        })
    }

    pub fn note_clean_stop(&self, log_offset: u64) -> Result<(), StorageError> {
        self.update_identity(|identity| identity.history.log_synced_to = log_offset)
    }

    /// See [`Incarnations::current`].
    pub fn watermark(&self, log_offset: u64) -> Watermark {
        self.identity.lock().history.incarnations.current(log_offset)
    }

    /// See [`Incarnations::include`].
    pub fn has_reached(&self, seen: Watermark, log_offset: u64) -> bool {
        self.identity.lock().history.incarnations.include(seen, log_offset)
    }

    pub fn incarnations(&self) -> Incarnations {
        self.identity.lock().history.incarnations.clone()
    }

    pub fn disqualify(&self, reason: Disqualification) -> Result<(), StorageError> {
        self.update_identity(|identity| identity.history.disqualification = Some(reason))
    }

    pub fn check_qualified(&self) -> Result<(), StorageError> {
        let path = self.root.clone();
        match self.identity.lock().history.disqualification {
            Some(Disqualification::Reverted { witness }) => {
                Err(StorageError::Reverted { path, witness })
            }
            Some(Disqualification::Diverged { leader }) => {
                Err(StorageError::Diverged { path, leader })
            }
            None => Ok(()),
        }
    }

    /// Leaves the file from which a later start gets [`DataDir::has_served`].
    pub fn mark_served(&self) -> Result<(), StorageError> {
        let path = self.root.join(HAS_SERVED);
        let file = OpenFile { file: self.disk.create(&path).doing("create", &path)?, path };
        file.write(0, HAS_SERVED_TEXT.as_bytes())?;
        self.disk.sync_dir(&self.root).doing("sync", &self.root)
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
        let mut identity = self.identity.lock().clone();
        change(&mut identity);
        let mut writer = SealedWriter::new(self.files.draft(IDENTITY)?)?;
        writer.push(&identity)?;
        writer.end_block()?;
        writer.push(&identity.history)?;
        self.files.publish(writer.seal()?, IDENTITY)?;
        *self.identity.lock() = identity;
        Ok(())
    }
}

/// Only "not found" shows that something is absent. A missing permission shows nothing.
fn unless_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn open_if_found(disk: &Arc<dyn Disk>, path: PathBuf) -> Result<Option<OpenFile>, StorageError> {
    let file = unless_not_found(disk.open(&path)).doing("open", &path)?;
    Ok(file.map(|file| OpenFile { path, file }))
}

fn read_identity(file: &OpenFile) -> Result<Identity, StorageError> {
    let mut reader = SealedReader::new(file)?;
    let mut identity: Identity = reader.next_value()?;
    if let Some(block) = reader.next_block()? {
        identity.history = encoding::decode(&block).map_err(|error| reader.damaged(error))?;
    }
    Ok(identity)
}

fn read_own_identity(file: &OpenFile, config: &Config) -> Result<Identity, StorageError> {
    let identity = read_identity(file)?;
    let (owner, id) = (identity.member.server, config.id);
    if owner != id {
        return Err(StorageError::WrongServer { path: config.data_dir.clone(), owner, id });
    }
    Ok(identity)
}
