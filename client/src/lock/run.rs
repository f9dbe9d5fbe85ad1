//! Running work under a lock, so that it stops when the lock is lost.

use std::error::Error as StdError;

use tracing::Instrument;

use super::deadlock;
use super::error::LockError;
use super::guard::LockGuard;
use super::handle::Lock;
use super::view::GuardView;
use crate::session::LossReason;

/// The error of work that [`Lock::run_fallible`] runs. `?` turns any error into it.
pub type WorkError = Box<dyn StdError + Send + Sync>;

/// Why [`Lock::run_fallible`] failed.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The lock was not granted, or was lost before the work finished.
    #[error(transparent)]
    Lock(#[from] LockError),
    /// The work failed, and the lock was held until then.
    #[error(transparent)]
    Work(WorkError),
}

/// Running work under the lock.
impl Lock {
    /// Waits for the lock, runs `work`, and releases the lock.
    ///
    /// If the lock is lost meanwhile, the work is cancelled at its next await. The call waits for
    /// the release to commit, but no longer than the session's lease lasts.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock was lost before the work finished, or any error of
    /// [`Lock::lock`].
    ///
    /// # Cancel safety
    /// Dropping this future drops the work first, and then releases the lock or leaves the queue.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&LockGuard) -> T) -> Result<T, LockError> {
        self.lock().await?.run(work).await
    }

    /// Does the same as [`Lock::run`] for work that can fail. Inside it, `?` takes any error.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = paddock_server::LocalCluster::start(1).await?;
    /// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
    /// # client.create("/stock", "7", paddock_client::CreateMode::Persistent).await?;
    /// let lock = client.fair_lock("/locks/stock");
    /// let left = lock
    ///     .run_fallible(async |guard| {
    ///         let (data, _) = client.get("/stock").await?;
    ///         let left = String::from_utf8(data)?.parse::<u32>()? - 1;
    ///         guard.client().set("/stock", left.to_string()).await?;
    ///         Ok(left)
    ///     })
    ///     .await?;
    /// assert_eq!(left, 6);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`RunError::Work`] with the work's error, or [`RunError::Lock`] with any of [`Lock::run`].
    ///
    /// # Cancel safety
    /// Dropping this future drops the work first, and then releases the lock or leaves the queue.
    pub async fn run_fallible<T>(
        &self,
        work: impl AsyncFnOnce(&LockGuard) -> Result<T, WorkError>,
    ) -> Result<T, RunError> {
        self.run(work).await?.map_err(RunError::Work)
    }

    /// Runs `work` whenever this contender holds the lock, until the work finishes by itself.
    ///
    /// After each loss the work is cancelled, the contender joins the queue again, and its next
    /// grant starts the work anew. That goes on through new sessions. The future owns the lock, so
    /// it can be spawned.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = paddock_server::LocalCluster::start(1).await?;
    /// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
    /// # async fn schedule(_: paddock_client::Client) {}
    /// let candidate = client.election("/elections/scheduler").candidate("10.0.0.7:8080");
    /// let leading = tokio::spawn(candidate.lead(|term| async move { schedule(term.client()).await }));
    /// # leading.await??;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`LockError::SessionEnded`] once the client has been closed, or any error of [`Lock::lock`]
    /// that joining the queue again would not cure.
    ///
    /// # Cancel safety
    /// Dropping this future drops the work first, and then releases the lock or leaves the queue.
    pub async fn lead<F: Future>(
        self,
        mut work: impl FnMut(GuardView) -> F,
    ) -> Result<F::Output, LockError> {
        loop {
            let term = async {
                let guard = self.lock().await?;
                let output = guard.protect(work(guard.view())).await?;
                guard.unlock_after_work().await?;
                Ok(output)
            };
            match term.await {
                // While the owner has another guard of the lost lock, it would only re-enter that.
                lost @ Err(LockError::Lost(_)) if self.has_other_guard() => return lost,
                Err(error) if error.is_passing() => {}
                result => return result,
            }
            if !self.client.is_open() {
                return Err(LockError::SessionEnded);
            }
        }
    }

    fn has_other_guard(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.has_hold(&self.owners_key()))
    }
}

/// Running work under a lock that has been granted.
impl LockGuard {
    /// Runs `work` and then releases the lock, as [`Lock::run`] does.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock was lost before the work finished.
    ///
    /// # Cancel safety
    /// Dropping this future drops the work first, and then releases the lock.
    pub async fn run<T>(self, work: impl AsyncFnOnce(&Self) -> T) -> Result<T, LockError> {
        let output = self.protect(work(&self)).await?;
        self.unlock_after_work().await?;
        Ok(output)
    }

    /// Runs `work` that can fail and then releases the lock, as [`Lock::run_fallible`] does.
    ///
    /// # Errors
    /// [`RunError::Work`] with the work's error, or [`RunError::Lock`] if the lock was lost.
    ///
    /// # Cancel safety
    /// Dropping this future drops the work first, and then releases the lock.
    pub async fn run_fallible<T>(
        self,
        work: impl AsyncFnOnce(&Self) -> Result<T, WorkError>,
    ) -> Result<T, RunError> {
        self.run(work).await?.map_err(RunError::Work)
    }

    async fn protect<T>(&self, work: impl Future<Output = T>) -> Result<T, LockError> {
        let work = deadlock::holding(vec![self.view().0], work);
        unless_lost(self.lost(), work.instrument(self.hold.trace.span.clone())).await
    }

    /// Releases the lock. Fails unless the work that has just finished was all done under it.
    pub(super) async fn unlock_after_work(self) -> Result<(), LockError> {
        let was_held = self.is_held();
        // Once the lease is over, the session's expiry is about to do the same as the release.
        let client = &self.hold.claim.client;
        let limit = client.deadline.min(client.session().lock().claims.lease_left());
        match self.unlock_within(limit).await {
            // Someone may have deleted the znode before the work ended, with the event still on its
            // way.
            deleted @ Err(LockError::Lost(LossReason::Deleted)) => deleted,
            // Any other failure of the release came after the work.
            _ if was_held => Ok(()),
            release => release,
        }
    }
}

/// Runs `work` until it finishes or the lock is `lost`. Each poll looks for the loss first, so the
/// work is never resumed after its lock has gone.
pub(super) async fn unless_lost<T>(
    lost: impl Future<Output = LossReason>,
    work: impl Future<Output = T>,
) -> Result<T, LockError> {
    tokio::select! {
        biased;
        reason = lost => Err(LockError::Lost(reason)),
        output = work => Ok(output),
    }
}
