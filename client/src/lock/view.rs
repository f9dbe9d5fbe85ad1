//! A view of a guard, for work that cannot borrow the guard.

use std::time::Duration;

use super::claim_view::ClaimView;
use super::error::LockError;
use crate::client::Client;
use crate::session::LossReason;

/// An owned view of a [`LockGuard`](crate::LockGuard), which can be cloned and moved into a spawned
/// task. Get one from [`LockGuard::view`](crate::LockGuard::view).
///
/// A view does not keep the lock. Once the guard has released it, the view reports
/// [`LossReason::Released`], and its writes are fenced.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
/// let guard = client.fair_lock("/locks/index").lock().await?;
/// let view = guard.view();
/// let helper = tokio::spawn(async move { view.lost().await });
///
/// guard.unlock().await?;
/// assert_eq!(helper.await?, paddock_client::LossReason::Released);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct GuardView(pub(crate) ClaimView);

impl GuardView {
    /// Returns the guard's [fencing token](crate::LockGuard::fencing_token).
    pub fn fencing_token(&self) -> u64 {
        self.0.token
    }

    /// Returns whether the guard still [holds](crate::LockGuard::is_held) the lock.
    pub fn is_held(&self) -> bool {
        self.0.check().is_ok()
    }

    /// Waits until the lock is [lost](crate::LockGuard::lost) or released, and says which.
    ///
    /// # Cancel safety
    /// Dropping this future has no effect.
    pub async fn lost(&self) -> LossReason {
        self.0.lost().await
    }

    /// Returns the guard's [time left](crate::LockGuard::time_left). The guard may release the lock
    /// sooner.
    pub fn time_left(&self) -> Duration {
        self.0.time_left()
    }

    /// [Renews](crate::LockGuard::renew) the guard's hold.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock has been lost or released.
    pub fn renew(&self) -> Result<(), LockError> {
        self.0.renew()
    }

    /// Returns a [client](crate::LockGuard::client) whose writes commit only while the guard holds
    /// the lock.
    pub fn client(&self) -> Client {
        self.0.fenced_client()
    }
}
