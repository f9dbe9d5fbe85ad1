//! Why a server cannot start, or has stopped.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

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
    Listen { whom: &'static str, address: String, cause: Arc<io::Error> },
    #[error(
        "data directory {path:?} belongs to a cluster of servers {stored:?}, but servers \
         {configured:?} are configured; list the missing ones too, and then take out any that \
         are to go with `paddock member remove`. For a new cluster, use another directory"
    )]
    OtherMembers { path: PathBuf, stored: BTreeSet<ServerId>, configured: BTreeSet<ServerId> },
    #[error("the local cluster has no running member {0}")]
    NoSuchMember(ServerId),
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
    pub(crate) fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}
