//! Why a server cannot start, or has stopped.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::storage::{DataDir, is_out_of_room};
use crate::{ConfigError, ServerId, StorageError};

/// Why a server cannot start, or has stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ServerError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("cannot listen for {whom} on {address}: {cause}; {}", listen_advice(cause))]
    Listen {
        whom: &'static str,
        address: String,
        #[source]
        cause: Arc<io::Error>,
    },
    #[error(
        "data directory {path:?} belongs to a cluster of servers {stored:?}, but servers \
         {configured:?} are configured; list the missing ones too, and then take out any that \
         are to go with `paddock member remove`. For a new cluster, use another directory"
    )]
    OtherMembers { path: PathBuf, stored: BTreeSet<ServerId>, configured: BTreeSet<ServerId> },
    #[error("the local cluster has no running member {0}")]
    NoSuchMember(ServerId),
    #[error(
        "tokio's clock is paused, so timeouts would pass while a member waits for real files and \
         sockets; use `LocalCluster::in_memory` or `Config::in_memory`, or do not pause the clock"
    )]
    PausedClock,
    #[error("cannot start the member's worker threads: {0}")]
    Threads(#[source] Arc<io::Error>),
    #[error(transparent)]
    Client(#[from] paddock_client::Error),
    /// The member has stopped for a reason that is not in its files, such as a bug in Paddock.
    #[error("the server has stopped: {0}")]
    Failed(String),
}

fn listen_advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "free that port, or choose another",
        io::ErrorKind::PermissionDenied => "choose a port that this user may listen on",
        _ => "check that the host names one of this machine's addresses",
    }
}

impl ServerError {
    /// Whether the cause is a disk that is full or over its quota. Nothing that was acknowledged has
    /// been lost then, and the member can start again once there is room.
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Storage(StorageError::Io { cause, .. }) if is_out_of_room(cause))
    }

    /// Why the member on `dir` stops, given the `error` that has ended one of its duties.
    pub(crate) fn stopped(dir: &DataDir, error: io::Error) -> Self {
        match dir.fatal_error.get().cloned().map_or_else(|| error.downcast(), Ok) {
            Ok(cause) => Self::Storage(cause),
            Err(error) => Self::Failed(error.to_string()),
        }
    }
}
