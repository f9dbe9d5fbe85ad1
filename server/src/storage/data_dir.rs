//! A member's locked directories, and the identity that ties them to it.
//!
//! While a [`DataDir`] exists, no other server can use its directories. The identity that it shows
//! is what the identity file and the [start markers](super::start_marker) say together. A change
//! is made durable before anything acts on it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use paddock_platform::{Disk, Worker, planted_bug};
use paddock_proto::ClusterId;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::error::{Doing, StorageError};
use super::file::BlockingFile;
use super::folder::Folder;
use super::identity::{Disqualification, Identity, MemberId};
use super::incarnation::{Incarnations, Watermark};
use super::layout::{BOOTSTRAP_SNAPSHOT, FOLDER, IDENTITY, SERVED_MARKER, SNAPSHOT, WAL_FOLDER};
use super::start_marker::StartMarker;
use super::threads::{DroppedOn, on_own_thread};
use super::{ownership, segment};
use crate::config::{Config, ServerId};

/// A member's directories. No method that takes `self` blocks, since those are all on
/// [`BlockingDir`](super::BlockingDir).
pub struct DataDir {
    /// The folder that holds everything but the WAL.
    pub(super) files: DroppedOn<Folder>,
    /// The folder that holds the WAL.
    pub(super) wal: DroppedOn<Folder>,
    /// Whether a member had served clients from this directory before this start.
    pub has_served: bool,
    pub(super) disk: Arc<dyn Disk>,
    /// The configured `dataDir`.
    pub(super) root: PathBuf,
    pub(super) identity: Mutex<Identity>,
    /// See [`DataDir::stop_on_error`].
    pub fatal_error: SetOnce<StorageError>,
}

impl DataDir {
    /// Locks the configured server's directories. At the first start it creates them, and gives
    /// them a new identity. It blocks. The directories will be unlocked on `thread`.
    pub fn open(config: &Config, thread: &Arc<dyn Worker>) -> Result<Self, StorageError> {
        // This check comes before the folders are created, so a refused directory stays as it was.
        ownership::check(config)?;
        let disk = &config.platform.disk;
        let files = Folder::open(disk, config.data_dir.join(FOLDER))?;
        let wal = Folder::open(disk, config.log_dir().join(WAL_FOLDER))?;
        // A marker that cannot be opened counts as present, which can only make a new cluster wait.
        let marker = BlockingFile::open_if_found(&**disk, config.data_dir.join(SERVED_MARKER));
        let has_served = !matches!(marker, Ok(None));

        let mut identity = match files.open_if_present(IDENTITY)? {
            Some(file) => Identity::read(&file)?,
            None => create_identity(config, &files, &wal)?,
        };
        // The first check ran without the lock, so another server could have come in between.
        ownership::check_identity(&identity, config)?;

        for start in StartMarker::list(&files)? {
            identity.count(start);
            // A power cut has lost the marker before this one. No such start told anyone anything,
            // and it must not be counted once the gap has been filled.
            if start.starts > identity.starts {
                start.remove(&files)?;
            }
        }
        // The identity, the WAL's first segment and the count of the first start must become
        // durable in that order, even if an earlier try was killed between a rename and its fsync.
        if identity.starts == 0 {
            files.fsync()?;
            wal.fsync()?;
        }
        files.remove_temporary_files()?;
        wal.remove_temporary_files()?;
        Ok(Self {
            files: DroppedOn::new(thread, files),
            wal: DroppedOn::new(thread, wal),
            has_served,
            disk: disk.clone(),
            root: config.data_dir.clone(),
            identity: Mutex::new(identity),
            fatal_error: SetOnce::new(),
        })
    }

    /// Refuses directories that are ZooKeeper's or another server's, without locking or writing.
    pub async fn inspect(config: &Config) -> Result<(), StorageError> {
        let checked = config.clone();
        let checking = on_own_thread(&*config.platform.disk, move || ownership::check(&checked));
        checking.await.doing("open", &config.data_dir)?
    }

    /// Reads which server the data directory at `root` belongs to.
    pub fn owner(disk: &Arc<dyn Disk>, root: &Path) -> Result<ServerId, StorageError> {
        let file = BlockingFile::open(&**disk, root.join(FOLDER).join(IDENTITY))?;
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

    /// The folder that holds everything but the WAL.
    pub fn files_path(&self) -> &Path {
        self.files.path()
    }

    pub fn wal_path(&self) -> &Path {
        self.wal.path()
    }

    pub fn member(&self) -> MemberId {
        self.identity.lock().member
    }

    /// The member's cluster, once it has bootstrapped or joined one.
    pub fn cluster(&self) -> Option<ClusterId> {
        self.identity.lock().cluster
    }

    /// How many times the member has started on this directory.
    pub fn starts(&self) -> u32 {
        self.identity.lock().starts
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

    /// Passes a result on. An error also stops the member, and is what it reports. Without this, an
    /// error that goes through openraft would come out as text.
    pub fn stop_on_error<T>(&self, result: Result<T, StorageError>) -> Result<T, StorageError> {
        if let Err(error) = &result {
            // Later errors follow from the first.
            self.fatal_error.set(error.clone()).ok();
        }
        result
    }

    /// Fails with the recorded reason if this directory has been disqualified.
    pub fn check_qualified(&self) -> Result<(), StorageError> {
        let Some(reason) = self.identity.lock().past_runs.disqualification else { return Ok(()) };
        let path = self.root.clone();
        Err(match reason {
            Disqualification::Reverted { witness } => StorageError::Reverted { path, witness },
            Disqualification::Diverged { leader } => StorageError::Diverged { path, leader },
        })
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
