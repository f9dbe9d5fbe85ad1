//! Why a lock was not granted, or not kept.

use super::deadlock::Deadlock;
use crate::error::Error;
use crate::session::LossReason;

/// Why a lock was not granted, or not kept. A call that fails holds no lock afterwards.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// The lock was held, and then lost. Another holder may have begun since.
    #[error("the lock was lost: {0}")]
    Lost(#[source] LossReason),
    /// The session ended while this contender waited. After an expiry, ask for the lock again to
    /// queue in the new session.
    #[error("the session ended while waiting for the lock")]
    SessionEnded,
    /// Someone deleted this contender's znode while it waited.
    #[error("this contender was removed from the lock's queue")]
    Evicted,
    /// The path is in use by another kind of lock, or by a znode that is no lock.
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
    /// This contender's size is zero, or differs from that of the contenders that are there
    /// already.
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
    /// The guard to downgrade is not a write lock's, or its owner has another guard of the same
    /// lock.
    #[error("only the sole guard of a write lock can be downgraded")]
    Downgrade,
    /// This wait closed a ring in which every contender waits for the next, so that none could ever
    /// go on. Only this one fails. The others go on once its owner has released what it holds.
    #[error("deadlock: {0}")]
    Deadlock(Deadlock),
    /// A call to the cluster failed.
    #[error(transparent)]
    Client(Error),
}

impl LockError {
    /// Whether the lock was taken away or the session ended, so that asking again may succeed.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Evicted | Self::SessionEnded)
    }
}

impl From<Error> for LockError {
    fn from(error: Error) -> Self {
        match error {
            Error::SessionEnded(_) => Self::SessionEnded,
            error => Self::Client(error),
        }
    }
}
