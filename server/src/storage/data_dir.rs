//! A member's locked directories, and the identity that ties them to it.
//!
//! While a [`DataDir`] exists, no other server can use its directories. The identity that it shows
//! is always the one on disk, because a change is made durable before it becomes visible.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use paddock_platform::{Disk, planted_bug};
use paddock_proto::ClusterId;
use parking_lot::Mutex;

use super::error::{Doing, StorageError};
use super::file::OpenFile;
use super::folder::Folder;
use super::identity::{Disqualification, Identity, MemberId};
use super::incarnation::{Incarnations, Watermark};
use super::layout::{
    ADMIN_TOKEN, BOOTSTRAP_SNAPSHOT, FOLDER, IDENTITY, SERVED_MARKER, SNAPSHOT, WAL_FOLDER,
};
use super::{ownership, segment};
use crate::config::{Config, ServerId};

const SERVED_MARKER_TEXT: &str = "A Paddock member has served clients from this directory. If a new \
                               cluster forms here, it waits until the old one's locks have lapsed.\n";

/// A member's directories. Methods that only read the identity do not block, and all others do.
pub struct DataDir {
    /// The folder that holds everything but the WAL.
    pub files: Folder,
    /// The folder that holds the WAL.
    pub wal: Folder,
    /// Whether a member had served clients from this directory before this start.
    pub has_served: bool,
    disk: Arc<dyn Disk>,
    /// The configured `dataDir`.
    root: PathBuf,
    identity: Mutex<Identity>,
}

impl DataDir {
    /// Locks the configured server's directories. At the first start it creates them, and gives
    /// them a new identity.
    pub fn open(config: &Config) -> Result<Self, StorageError> {
        // This check comes before the folders are created, so a refused directory stays as it was.
        ownership::check(config)?;
        let disk = &config.platform.disk;
        let files = Folder::open(disk, config.data_dir.join(FOLDER))?;
        let wal = Folder::open(disk, config.log_dir().join(WAL_FOLDER))?;
        // A marker that cannot be opened counts as present, which can only make a new cluster wait.
        let marker = OpenFile::open_if_found(&**disk, config.data_dir.join(SERVED_MARKER));
        let has_served = !matches!(marker, Ok(None));

        let identity = match files.open_if_present(IDENTITY)? {
            Some(file) => Identity::read(&file)?,
            None => create_identity(config, &files, &wal)?,
        };
        // The first check ran without the lock, so another server could have come in between.
        ownership::check_identity(&identity, config)?;

        files.clean_up_after_crash()?;
        wal.clean_up_after_crash()?;
        Ok(Self {
            files,
            wal,
            has_served,
            disk: disk.clone(),
            root: config.data_dir.clone(),
            identity: Mutex::new(identity),
        })
    }

    /// Refuses directories that are ZooKeeper's or another server's, without locking or writing.
    pub fn inspect(config: &Config) -> Result<(), StorageError> {
        ownership::check(config)
    }

    /// Reads which server the data directory at `root` belongs to.
    pub fn owner(disk: &Arc<dyn Disk>, root: &Path) -> Result<ServerId, StorageError> {
        let file = OpenFile::open(&**disk, root.join(FOLDER).join(IDENTITY))?;
        Ok(Identity::read(&file)?.member.server)
    }

    /// Locks a directory into which a bootstrap snapshot is to be written. The directory must hold
    /// neither a member's data nor another bootstrap snapshot.
    pub fn open_unused(disk: &Arc<dyn Disk>, root: &Path) -> Result<Folder, StorageError> {
        let folder = Folder::open(disk, root.join(FOLDER))?;
        if folder
            .list()?
            .iter()
            .any(|name| [IDENTITY, SNAPSHOT, BOOTSTRAP_SNAPSHOT].contains(&name.as_str()))
        {
            return Err(StorageError::NotEmpty { path: folder.path().into() });
        }
        Ok(folder)
    }

    pub fn member(&self) -> MemberId {
        self.identity.lock().member
    }

    /// The member's cluster, once it has bootstrapped or joined one.
    pub fn cluster(&self) -> Option<ClusterId> {
        self.identity.lock().cluster
    }

    pub fn join_cluster(&self, cluster: ClusterId) -> Result<(), StorageError> {
        self.update_identity(|identity| identity.cluster = Some(cluster))
    }

    /// How many times the member has started on this directory.
    pub fn starts(&self) -> u32 {
        self.identity.lock().starts
    }

    /// Counts a start, which begins an incarnation. The WAL must end at `log_offset`, and be
    /// durable.
    pub fn count_start(&self, nonce: u64, log_offset: u64) -> Result<(), StorageError> {
        self.update_identity(|identity| {
            identity.starts += 1;
            identity.past_runs.incarnations.begin(identity.starts, nonce, log_offset);
            identity.past_runs.wal_durable_to = log_offset;
        })
    }

    /// Records that the WAL is durable up to `log_offset`, so that the next start cannot mistake
    /// corruption in the last write for a torn write.
    pub fn note_clean_stop(&self, log_offset: u64) -> Result<(), StorageError> {
        self.update_identity(|identity| identity.past_runs.wal_durable_to = log_offset)
    }

    /// The offset up to which the WAL was durable at the last start or clean stop.
    pub(super) fn wal_durable_to(&self) -> u64 {
        self.identity.lock().past_runs.wal_durable_to
    }

    /// The member's watermark, given that its WAL is durable up to `log_offset`.
    pub fn watermark(&self, log_offset: u64) -> Watermark {
        self.identity.lock().past_runs.incarnations.current(log_offset)
    }

    /// Whether this directory, whose WAL is durable up to `log_offset`, still holds all that it
    /// held when another member saw the watermark `seen`.
    pub fn has_reached(&self, seen: Watermark, log_offset: u64) -> bool {
        self.identity.lock().past_runs.incarnations.has_reached(seen, log_offset)
    }

    pub fn incarnations(&self) -> Incarnations {
        self.identity.lock().past_runs.incarnations.clone()
    }

    /// Records that no member may ever run on this directory again.
    pub fn disqualify(&self, reason: Disqualification) -> Result<(), StorageError> {
        self.update_identity(|identity| identity.past_runs.disqualification = Some(reason))
    }

    /// Fails with the recorded reason if this directory has been [disqualified](Self::disqualify).
    pub fn check_qualified(&self) -> Result<(), StorageError> {
        let Some(reason) = self.identity.lock().past_runs.disqualification else { return Ok(()) };
        let path = self.root.clone();
        Err(match reason {
            Disqualification::Reverted { witness } => StorageError::Reverted { path, witness },
            Disqualification::Diverged { leader } => StorageError::Diverged { path, leader },
        })
    }

    /// Creates the marker from which a later start gets [`DataDir::has_served`].
    pub fn mark_served(&self) -> Result<(), StorageError> {
        let marker = OpenFile::create(&*self.disk, self.root.join(SERVED_MARKER))?;
        // The text is only for people, so only the file's name needs an fsync.
        marker.write(0, SERVED_MARKER_TEXT.as_bytes())?;
        self.disk.sync_dir(&self.root).doing("sync", &self.root)
    }

    /// Writes the administrator's credential to its file, unless the file holds it already.
    pub fn store_admin_token(&self, token: &str) -> Result<(), StorageError> {
        let line = format!("{token}\n").into_bytes();
        if let Some(file) = self.files.open_if_present(ADMIN_TOKEN)?
            && file.read(0, line.len()).is_ok_and(|stored| stored == line)
        {
            return Ok(());
        }
        let temporary = self.files.create_temporary(ADMIN_TOKEN)?;
        temporary.write(0, &line)?;
        self.files.fsync_and_rename(temporary, ADMIN_TOKEN)?;
        Ok(())
    }

    /// Changes the identity on disk, and then in memory.
    ///
    /// The lock is not held during the fsync, so readers never wait for the disk. Callers must
    /// therefore not run concurrently, or one change could overwrite another.
    fn update_identity(&self, change: impl FnOnce(&mut Identity)) -> Result<(), StorageError> {
        let mut identity = self.identity.lock().clone();
        change(&mut identity);
        identity.write(&self.files)?;
        *self.identity.lock() = identity;
        Ok(())
    }
}

/// Writes the identity of a new member into a directory that has none.
fn create_identity(
    config: &Config,
    files: &Folder,
    wal: &Folder,
) -> Result<Identity, StorageError> {
    // The identity is written before any data, so no crash can leave data without it.
    if !segment::list(wal)?.is_empty() || files.open_if_present(SNAPSHOT)?.is_some() {
        return Err(StorageError::NoIdentity { path: files.path().into(), log: wal.path().into() });
    }
    let disk = config.platform.random.u64();
    planted_bug!(WipedMemberVotes => let disk = 1);
    let identity = Identity { member: MemberId { server: config.id, disk }, ..Identity::default() };
    identity.write(files)?;
    Ok(identity)
}
