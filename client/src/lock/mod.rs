//! Locks. Each is a claim on an ephemeral node, so the session does all the recovering.

mod acquire;
pub(crate) mod claim;
mod contenders;
mod error;
mod guard;
mod kind;
mod owner;
mod set;

use std::time::Duration;

use tokio::time::timeout;

use crate::session::Tenure;
use crate::{Client, Error, Outcome};
use acquire::Patience;
pub use contenders::Contender;
pub use error::LockError;
pub use guard::LockGuard;
pub(crate) use kind::Kind;
pub use kind::RwLock;
pub use owner::Owner;
pub use set::{LockSet, LockSetGuard};

/// A lock that processes anywhere can contend for. The handle itself holds nothing, and is cheap
/// to make and to clone. Get one from [`Client::fair_lock`], [`Client::unfair_lock`],
/// [`Client::rw_lock`], [`Client::semaphore`] or [`Client::election`].
///
/// Every call contends on its own, so tasks that share a client or a handle exclude each other. To
/// let one piece of work take a lock twice, give it an [`Owner`].
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
/// # async fn migrate(_: &str) {}
/// let lock = client.fair_lock("/locks/migration").hold_limit(Duration::from_secs(30));
/// lock.run(async |guard| {
///     for table in ["users", "orders"] {
///         migrate(table).await;
///         guard.renew()?; // Progress earns another 30 s.
///     }
///     Ok::<_, paddock_client::LockError>(())
/// })
/// .await??;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a lock does nothing until it is locked"]
pub struct Lock {
    client: Client,
    path: String,
    kind: Kind,
    tenure: Tenure,
    label: Option<String>,
    owner: Option<Owner>,
}

impl Lock {
    pub(crate) fn new(client: &Client, path: &str, kind: Kind) -> Self {
        let tenure = if kind == Kind::Leader { Tenure::Lasting } else { Tenure::Brief };
        Self {
            client: client.unfenced(),
            path: path.into(),
            kind,
            tenure,
            label: None,
            owner: None,
        }
    }

    /// Makes a holder lose the lock once `limit` passes without a [`LockGuard::renew`], so that work
    /// that is stuck cannot keep it while its process lives. Without one, a hold of a minute is logged.
    pub fn hold_limit(self, limit: Duration) -> Self {
        Self { tenure: Tenure::Limited(limit), ..self }
    }

    /// Sets the name under which this contender is listed, in place of the client's.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Contends in `owner`'s name, so that the lock is re-entered if `owner` holds it already.
    pub fn owned_by(self, owner: &Owner) -> Self {
        Self { owner: Some(owner.clone()), ..self }
    }

    /// The lock's path.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Waits for the lock, runs `work`, and releases the lock. If the lock is lost meanwhile, the
    /// work is cancelled at its next await.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock was lost before the work finished, or as for [`Lock::lock`].
    ///
    /// # Cancel safety
    /// Dropping this future drops the work first, and then releases the lock or leaves the queue.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&LockGuard) -> T) -> Result<T, LockError> {
        self.lock().await?.run(work).await
    }

    /// Waits for the lock, however long that takes, through reconnects and elections.
    ///
    /// The lock can be lost while you hold the guard. [`Lock::run`] deals with that for you.
    ///
    /// # Errors
    /// [`LockError::SessionEnded`] or [`LockError::Evicted`] if this contender loses its place, and
    /// [`LockError::WrongKind`] or [`LockError::WrongSize`] if the path is in other use.
    ///
    /// # Cancel safety
    /// Dropping this future gives up your place. The node is removed in the background, even if it
    /// was still being made.
    pub async fn lock(&self) -> Result<LockGuard, LockError> {
        self.acquire(Patience::Wait).await
    }

    /// Waits for the lock for at most `limit`. It returns on time even if the cluster is out of reach.
    ///
    /// # Errors
    /// [`LockError::TimedOut`], or as for [`Lock::lock`].
    ///
    /// # Cancel safety
    /// As for [`Lock::lock`].
    pub async fn lock_within(&self, limit: Duration) -> Result<LockGuard, LockError> {
        timeout(limit, self.lock()).await.unwrap_or(Err(LockError::TimedOut))
    }

    /// Takes the lock if that needs no wait for another contender. One whose release is still on its
    /// way counts as a contender.
    ///
    /// # Errors
    /// [`Error::Deadline`] if the cluster does not answer, or as for [`Lock::lock`].
    ///
    /// # Cancel safety
    /// As for [`Lock::lock`].
    pub async fn try_lock(&self) -> Result<Option<LockGuard>, LockError> {
        match timeout(self.client.deadline, self.acquire(Patience::None)).await {
            Ok(Err(LockError::TimedOut)) => Ok(None),
            Ok(result) => result.map(Some),
            // A node that is made later is removed at once.
            Err(_) => Err(Error::Deadline(Outcome::NoEffect).into()),
        }
    }
}
