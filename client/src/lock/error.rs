//! Why a lock was not granted, or not kept.

use crate::{Error, LossReason};

/// Why a lock was not granted, or not kept. The failed call holds nothing.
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
    /// The lock was not granted within the time given.
    #[error("the lock was not granted in time")]
    TimedOut,
    /// The contenders that are there already use another size, or this one's is zero.
    #[error(
        "{path:?} cannot have a size of {size}: it must be at least 1, and the same for every contender"
    )]
    WrongSize {
        /// The path of the lock, semaphore or barrier.
        path: String,
        /// This contender's size, which is 1 for a lock.
        size: u32,
    },
    /// An owner that holds a read lock asked for the write lock, and would wait for itself.
    #[error("a read lock cannot be upgraded; release it, and then take the write lock")]
    Upgrade,
    /// Only a write lock that is held once can be downgraded.
    #[error("only the sole guard of a write lock can be downgraded")]
    Downgrade,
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
