//! Proof of holding a lock.

use std::sync::Arc;

use super::claim::Claim;
use crate::session::Phase;
use crate::{Client, LockError, LossReason};

/// A lock that is held. Dropping it starts the release; [`LockGuard::unlock`] waits for that.
///
/// No lock can stop a holder that is paused, so protect what matters: make writes to the cluster
/// through [`LockGuard::client`], and send [`LockGuard::fencing_token`] with writes to anything else.
#[derive(Debug)]
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    claim: Claim,
}

impl LockGuard {
    pub(super) fn new(claim: Claim) -> Self {
        Self { claim }
    }

    /// A number that rises from each exclusive holder to the next. Have the protected resource
    /// refuse a token lower than the highest that it has seen.
    pub fn fencing_token(&self) -> u64 {
        self.claim.node.czxid.0
    }

    /// Whether the lock is still held. It reads the clock, so it is right even just after a pause.
    /// Once it is false it stays so.
    pub fn is_held(&self) -> bool {
        self.claim.phase() == Phase::Held
    }

    /// Waits until the lock is lost. If the cluster cannot be reached, that is a fifth of the
    /// session timeout before anyone else can be granted it. Cancel safe.
    pub async fn lost(&self) -> LossReason {
        self.claim.lost().await
    }

    /// A view of the client whose writes commit only while this guard holds the lock. After that
    /// they fail with [`ErrorCode::Fenced`](crate::ErrorCode::Fenced).
    pub fn client(&self) -> Client {
        Client { fence: Some(Arc::new(self.claim.node.clone())), ..self.claim.client().clone() }
    }

    /// Runs `work` and then releases the lock, as [`Lock::run`](crate::Lock::run) does.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock was lost before the work finished.
    ///
    /// # Cancel safety
    /// Dropping this future drops the work first, and then releases the lock.
    pub async fn run<T>(self, work: impl AsyncFnOnce(&Self) -> T) -> Result<T, LockError> {
        let output = tokio::select! {
            biased;
            reason = self.lost() => return Err(LockError::Lost(reason)),
            output = work(&self) => output,
        };
        let was_held = self.is_held();
        match self.unlock().await {
            // A delete from outside may have come before the work ended, unheard.
            Err(LockError::Lost(reason)) if !was_held || reason == LossReason::Deleted => {
                Err(LockError::Lost(reason))
            }
            // The work was done under the lock, whatever has become of the release.
            _ => Ok(output),
        }
    }

    /// Releases the lock, and waits until the cluster has it.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock had been lost. After [`Error::Deadline`](crate::Error::Deadline), the release goes on
    /// in the background.
    ///
    /// # Cancel safety
    /// The release goes on in the background.
    pub async fn unlock(self) -> Result<(), LockError> {
        self.claim.release().await
    }
}
