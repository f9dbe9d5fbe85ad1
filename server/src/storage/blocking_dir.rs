//! The data directory, as a job on its I/O thread reaches it.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use paddock_platform::Worker;
use paddock_proto::ClusterId;

use super::data_dir::DataDir;
use super::error::{Doing, StorageError};
use super::file::{BlockingFile, NotSend, OpenFile};
use super::folder::Folder;
use super::identity::{Disqualification, Identity};
use super::layout::{ADMIN_TOKEN, SERVED_MARKER};
use super::start_marker::StartMarker;

const SERVED_MARKER_TEXT: &str = "A Paddock member has served clients from this directory. If a \
    new cluster forms here, it waits until the old one's locks have lapsed.\n";

/// Everything that blocks on a [`DataDir`]. Only [`AsyncDir::run`](super::AsyncDir::run) lends one
/// out, so async code cannot call any of it by mistake.
pub struct BlockingDir<'a> {
    /// The folder that holds everything but the WAL.
    pub files: &'a Folder,
    dir: &'a DataDir,
    thread: &'a Arc<dyn Worker>,
    _not_send: NotSend,
}

impl Deref for BlockingDir<'_> {
    type Target = DataDir;

    fn deref(&self) -> &DataDir {
        self.dir
    }
}

impl<'a> BlockingDir<'a> {
    pub(super) fn new(dir: &'a DataDir, thread: &'a Arc<dyn Worker>) -> Self {
        Self { files: &dir.files, dir, thread, _not_send: PhantomData }
    }

    /// Lets a file outlive this job. It will be closed on this thread, so the room that it takes is
    /// free before any job that is queued after its drop.
    pub fn keep_open(&self, file: BlockingFile) -> OpenFile {
        OpenFile::new(file, self.thread)
    }

    /// Gives this job the use of a file that an earlier job has kept open.
    pub fn blocking(&self, file: &OpenFile) -> BlockingFile {
        file.blocking()
    }

    pub fn join_cluster(&self, cluster: ClusterId) -> Result<(), StorageError> {
        self.update_identity(|identity| identity.cluster = Some(cluster))
    }

    /// Counts a start, which begins an incarnation. The WAL must end at `log_offset`. The count is
    /// durable after [`BlockingDir::fsync_files_folder`].
    pub fn count_start(&self, nonce: u64, log_offset: u64) -> Result<(), StorageError> {
        let start = StartMarker { starts: self.starts() + 1, nonce, log_offset };
        start.create(self.files)?;
        self.identity.lock().count(start);
        Ok(())
    }

    pub fn fsync_files_folder(&self) -> Result<(), StorageError> {
        self.files.fsync()
    }

    /// Records that the WAL is durable up to `log_offset`, so that the next start cannot mistake
    /// corruption before that for a torn write.
    pub fn note_wal_durable_to(&self, log_offset: u64) -> Result<(), StorageError> {
        self.update_identity(|identity| identity.past_runs.wal_durable_to = log_offset)?;
        StartMarker::remove_all(self.files)
    }

    /// Records that no member may ever run on this directory again.
    pub fn disqualify(&self, reason: Disqualification) -> Result<(), StorageError> {
        self.update_identity(|identity| identity.past_runs.disqualification = Some(reason))
    }

    /// Creates the marker from which a later start gets [`DataDir::has_served`].
    pub fn mark_served(&self) -> Result<(), StorageError> {
        let marker = BlockingFile::create(&*self.disk, self.root.join(SERVED_MARKER))?;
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
    /// The lock is not held during the fsync, so readers never wait for the disk. No change can
    /// overwrite another, because all are made on one thread.
    fn update_identity(&self, change: impl FnOnce(&mut Identity)) -> Result<(), StorageError> {
        let mut identity = self.identity.lock().clone();
        change(&mut identity);
        identity.write(self.files)?;
        *self.identity.lock() = identity;
        Ok(())
    }
}
