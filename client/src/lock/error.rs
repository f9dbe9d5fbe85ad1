//! Why a lock was not granted, or not kept.

use crate::{Error, LossReason};

/// Why a lock was not granted, or not kept. In every case the caller does not hold it now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// The lock was held, and then lost. Another holder may have begun since.
    #[error("the lock was lost: {0}")]
    Lost(LossReason),
    /// The session ended while waiting. After an expiry, lock again to queue in the new session.
    #[error("the session ended while waiting for the lock")]
    SessionEnded,
    /// Someone deleted this contender's node while it waited.
    #[error("this contender was removed from the lock's queue")]
    Evicted,
    /// The path cannot serve this kind of lock.
    #[error(
        "{path:?} is in use by another kind of lock, or by a plain node; \
         give fair and unfair locks paths of their own"
    )]
    WrongKind {
        /// The lock's path.
        path: String,
    },
    /// A call to the cluster failed.
    #[error(transparent)]
    Client(Error),
}

impl From<Error> for LockError {
    fn from(error: Error) -> Self {
        match error {
            Error::SessionEnded(_) => Self::SessionEnded,
            error => Self::Client(error),
        }
    }
}
