//! The reasons for which a member cannot use its files. Each message names the file and the remedy.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::record::FORMAT_VERSION;
use crate::config::ServerId;

/// The remedy for a member whose own data cannot be trusted.
const REJOIN: &str = "move this member's `paddock` folders away and start it again, and it rejoins; \
                      with no other member, restore a backup";

/// Why a member cannot use its data directory.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum StorageError {
    #[error("cannot {action} {path:?}: {cause}{}", advice(cause))]
    Io {
        action: &'static str,
        path: PathBuf,
        #[source]
        cause: Arc<io::Error>,
    },
    #[error(
        "data directory {path:?} is in use by another server; stop it, or use another directory"
    )]
    InUse { path: PathBuf },
    #[error(
        "data directory {path:?} belongs to server {owner}, but this is server {id}; \
         correct `myid`, or use another directory"
    )]
    WrongServer { path: PathBuf, owner: ServerId, id: ServerId },
    #[error(
        "data directory {path:?} holds ZooKeeper's files and none of Paddock's; stop ZooKeeper and \
         run `paddock import --from {path:?}{} --data-dir {path:?}`, or move its `version-2` \
         folders away if another member has the import",
        logs.as_ref().map(|logs| format!(" --from-logs {logs:?}")).unwrap_or_default()
    )]
    ZooKeeperData { path: PathBuf, logs: Option<PathBuf> },
    #[error("{path:?} holds Paddock's data already; move it away, or use another directory")]
    NotEmpty { path: PathBuf },
    #[error("the member in {path:?} never had any of its cluster's data; use another survivor")]
    NoData { path: PathBuf },
    #[error(
        "{path:?} is in format {version}, but this server reads formats up to {FORMAT_VERSION}; \
         use the release that wrote it, or a later one. If no release did, it is damaged: {REJOIN}"
    )]
    UnknownFormat { path: PathBuf, version: u32 },
    #[error(
        "the cluster is at version {version}, but this server can follow only up to version \
         {highest}; upgrade it to the release that the other members run"
    )]
    NewerCluster { version: u32, highest: u32 },
    #[error("{path:?} is damaged: {problem}; it has been left as it is. To go on, {REJOIN}")]
    Damaged { path: PathBuf, problem: String },
    #[error(
        "data directory {path:?} is an old copy, or has lost the end of its log: server {witness} saw \
         this member acknowledge more than it holds, so its vote could lose committed writes. To go \
         on, {REJOIN}. If most members say this, use `paddock recover`"
    )]
    Reverted { path: PathBuf, witness: ServerId },
    #[error(
        "the leader, server {leader}, lacks writes that the member in {path:?} has committed, so some \
         member has voted from an old copy of its directory. To keep them, and lose what was written \
         since, stop the cluster and use `paddock recover` from here. Otherwise {REJOIN}"
    )]
    Diverged { path: PathBuf, leader: ServerId },
    #[error(
        "{path:?} is an old copy of its member's directory, but has later entries than {other:?}, so \
         each may have acknowledged writes that the other lacks; name only the one to keep"
    )]
    TwoHistories { path: PathBuf, other: PathBuf },
    #[error("{path:?} is from another cluster than {other:?}; name the survivors of only one")]
    OtherCluster { path: PathBuf, other: PathBuf },
    #[error("{path:?} is no whole backup: {problem}; use another one")]
    BadBackup { path: PathBuf, problem: String },
    #[error(
        "this member's log should be in {path:?}, but {problem}; check that `dataDir` and \
         `dataLogDir` are as they were at the last start, and that their disks are mounted. Only if \
         the log is really lost, {REJOIN}"
    )]
    LogElsewhere { path: PathBuf, problem: &'static str },
    #[error(
        "{log:?} or {path:?} holds a member's data, but the latter has no `identity` file; check that \
         `dataDir` and `dataLogDir` are as they were at the last start, and that their disks are \
         mounted. Only if that file is really lost, {REJOIN}"
    )]
    NoIdentity { path: PathBuf, log: PathBuf },
}

/// A remedy to add to an I/O error's message, if there is a known one.
fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "; run this as the owner of the files, or give them to this user with `chown -R`"
        }
        _ if is_out_of_room(cause) => "; make room on that disk, and try again",
        _ => "",
    }
}

pub fn is_out_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl StorageError {
    /// Reports corruption in the file at `path`.
    pub(crate) fn damaged(path: &Path, problem: impl ToString) -> Self {
        Self::Damaged { path: path.into(), problem: problem.to_string() }
    }
}

impl From<StorageError> for io::Error {
    fn from(error: StorageError) -> Self {
        Self::other(error)
    }
}

/// Turns an I/O error into a [`StorageError`] that names the action and the file.
pub trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, StorageError>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Io { action, path: path.into(), cause: cause.into() })
    }
}
