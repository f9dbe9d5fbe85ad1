//! Several locks taken together.

use std::time::Duration;

use futures_util::future::{join_all, select_all};

use super::guard::{settle, unless_lost};
use crate::{Client, Lock, LockError, LockGuard, LossReason};

/// Locks that are taken one by one in the order of their paths, so that two sets that overlap can
/// never wait for each other. Get one from [`Lock::all`].
///
/// ```
/// # use paddock_client::{Client, Lock};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = Client::connect(&cluster.connect_string()).await?;
/// let accounts = Lock::all(["/accounts/b", "/accounts/a"].map(|path| client.fair_lock(path)));
/// accounts.run(async |held| assert!(held.guard("/accounts/a").is_some())).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a lock does nothing until it is locked"]
pub struct LockSet(Vec<Lock>);

impl Lock {
    /// Joins locks of any kinds into a set. A path that is named twice is taken once, exclusively if
    /// either asks for that.
    pub fn all(locks: impl IntoIterator<Item = Self>) -> LockSet {
        let mut locks: Vec<_> = locks.into_iter().collect();
        // Others may see the same locks through another chroot.
        let full_path =
            |lock: &Self| [&lock.client.chroot, lock.path.trim_end_matches('/')].concat();
        locks.sort_by_cached_key(|lock| (full_path(lock), lock.client.cluster_id(), lock.kind));
        locks.dedup_by_key(|lock| (full_path(lock), lock.client.cluster_id()));
        LockSet(locks)
    }
}

impl LockSet {
    /// As [`Lock::run`]. The work is cancelled if any of the locks is lost.
    ///
    /// # Errors
    /// As for [`Lock::run`].
    ///
    /// # Cancel safety
    /// As for [`Lock::run`].
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&LockSetGuard) -> T) -> Result<T, LockError> {
        let guard = self.lock().await?;
        let output = unless_lost(guard.lost(), work(&guard)).await?;
        settle(guard.is_held(), guard.unlock().await).map(|()| output)
    }

    /// Waits for all the locks. A hold limit counts while later locks are waited for, and starts
    /// again once all are held.
    ///
    /// # Errors
    /// [`LockError::Lost`] if one is lost meanwhile, or as for [`Lock::lock`]. None is held then.
    ///
    /// # Cancel safety
    /// Dropping this future releases those that it has, and leaves the queue that it is in.
    pub async fn lock(&self) -> Result<LockSetGuard, LockError> {
        let mut held = LockSetGuard(Vec::new());
        for lock in &self.0 {
            let guard = unless_lost(held.lost(), lock.lock()).await??;
            held.0.push((lock.path.clone(), guard));
        }
        held.renew().map(|()| held)
    }

    /// Waits for all the locks for at most `limit`.
    ///
    /// # Errors
    /// [`LockError::TimedOut`], or as for [`LockSet::lock`].
    ///
    /// # Cancel safety
    /// As for [`LockSet::lock`].
    pub async fn lock_within(&self, limit: Duration) -> Result<LockSetGuard, LockError> {
        tokio::time::timeout(limit, self.lock()).await.unwrap_or(Err(LockError::TimedOut))
    }
}

/// All the locks of a [`LockSet`], held. Dropping it releases them.
#[derive(Debug)]
#[must_use = "dropping the guard releases the locks"]
pub struct LockSetGuard(Vec<(String, LockGuard)>);

impl LockSetGuard {
    /// One lock's guard, for its fencing token. Tokens of different locks do not compare.
    pub fn guard(&self, path: &str) -> Option<&LockGuard> {
        self.0.iter().find(|(held, _)| held == path).map(|(_, guard)| guard)
    }

    /// Whether all are still held.
    pub fn is_held(&self) -> bool {
        self.guards().all(LockGuard::is_held)
    }

    /// Waits until any is lost. Cancel safe.
    pub async fn lost(&self) -> LossReason {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.guards().map(|guard| Box::pin(guard.lost()))).await.0
    }

    /// Renews all, as [`LockGuard::renew`] does.
    ///
    /// # Errors
    /// [`LockError::Lost`] if any has been lost.
    pub fn renew(&self) -> Result<(), LockError> {
        self.guards().try_for_each(LockGuard::renew)
    }

    /// A view of `client` whose writes commit only while all are held. If any was taken through
    /// another client, they never do.
    pub fn fence(&self, client: &Client) -> Client {
        Client {
            fences: client
                .fences
                .iter()
                .cloned()
                .chain(self.guards().map(|guard| guard.0.claim.fence()))
                .collect(),
            ..client.clone()
        }
    }

    /// Releases all, as [`LockGuard::unlock`] does.
    ///
    /// # Errors
    /// A loss if there was one, or else the first error.
    ///
    /// # Cancel safety
    /// The releases go on in the background.
    pub async fn unlock(self) -> Result<(), LockError> {
        let results = join_all(self.0.into_iter().map(|(_, guard)| guard.unlock())).await;
        let errors = results.into_iter().filter_map(Result::err);
        errors.min_by_key(|error| !matches!(error, LockError::Lost(_))).map_or(Ok(()), Err)
    }

    fn guards(&self) -> impl Iterator<Item = &LockGuard> {
        self.0.iter().map(|(_, guard)| guard)
    }
}
