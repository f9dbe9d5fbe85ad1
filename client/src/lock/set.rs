//! Several locks that are taken together.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all, try_join_all};
use paddock_platform::planted_bug;

use super::acquire::Mode;
use super::claim_view::ClaimView;
use super::deadlock;
use super::error::LockError;
use super::guard::LockGuard;
use super::handle::Lock;
use super::run::{RunError, WorkError, unless_lost};
use crate::client::Client;
use crate::session::LossReason;

/// This bounds the attempts that are wasted on each lock for which a set has to wait.
const TRIED_AT_ONCE: usize = 16;

/// Several locks that are taken together. Get one from [`Lock::all`].
///
/// A set waits for its locks in the order of their paths, so two sets that overlap can never deadlock
/// each other. After each wait it asks for the later locks together, and gives those back unless all
/// are granted within two round trips.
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
    /// Joins locks of any kinds into a set.
    ///
    /// A path that is named twice is taken once. It is taken exclusively if either lock is
    /// exclusive.
    pub fn all(locks: impl IntoIterator<Item = Self>) -> LockSet {
        // The order must be the same for everyone, and others may see these locks through another
        // chroot.
        let identity = |lock: &Self| {
            let full_path = [&lock.client.chroot, lock.path.trim_end_matches('/')].concat();
            (full_path, lock.client.cluster_id())
        };
        let mut locks = Vec::from_iter(locks);
        planted_bug!(LockSetUnsorted => return LockSet(locks));
        locks.sort_by_cached_key(|lock| (identity(lock), lock.kind));
        locks.dedup_by_key(|lock| identity(lock));
        LockSet(locks)
    }
}

impl LockSet {
    /// Waits for all the locks, runs `work`, and releases them. The work is cancelled at its next
    /// await if any of the locks is lost.
    ///
    /// # Errors
    /// [`LockError::Lost`] if a lock was lost before the work finished, or any error of
    /// [`LockSet::lock`].
    ///
    /// # Cancel safety
    /// Dropping this future drops the work first, and then releases the locks and leaves any queue.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&LockSetGuard) -> T) -> Result<T, LockError> {
        let guard = self.lock().await?;
        let output = guard.protect(work(&guard)).await?;
        let releases = guard.0.into_iter().map(|lock| lock.guard.unlock_after_work());
        join_all(releases).await.into_iter().collect::<Result<(), _>>()?;
        Ok(output)
    }

    /// Does the same as [`LockSet::run`] for work that can fail, as [`Lock::run_fallible`] does.
    ///
    /// # Errors
    /// [`RunError::Work`] with the work's error, or [`RunError::Lock`] with any of
    /// [`LockSet::run`].
    ///
    /// # Cancel safety
    /// Dropping this future drops the work first, and then releases the locks and leaves any queue.
    pub async fn run_fallible<T>(
        &self,
        work: impl AsyncFnOnce(&LockSetGuard) -> Result<T, WorkError>,
    ) -> Result<T, RunError> {
        self.run(work).await?.map_err(RunError::Work)
    }

    /// Waits for all the locks.
    ///
    /// A lock's hold limit runs while the later locks are waited for, and starts again once all are
    /// held.
    ///
    /// # Errors
    /// [`LockError::Lost`] if an earlier lock is lost during the wait for a later one, or any error
    /// of [`Lock::lock`]. No lock is held after an error.
    ///
    /// # Cancel safety
    /// Dropping this future releases the locks that it has taken, and leaves the queue that it is
    /// in.
    pub async fn lock(&self) -> Result<LockSetGuard, LockError> {
        self.acquire(Mode::Wait).await
    }

    /// Waits for all the locks for at most `limit`. With a limit of zero it tries each once.
    ///
    /// # Errors
    /// [`LockError::TimedOut`] if the time passes, or any error of [`LockSet::lock`].
    ///
    /// # Cancel safety
    /// Dropping this future releases the locks that it has taken, and leaves the queue that it is
    /// in.
    pub async fn lock_within(&self, limit: Duration) -> Result<LockSetGuard, LockError> {
        let Some(first) = self.0.first() else { return self.lock().await };
        Mode::within(limit, &first.client, |mode| self.acquire(mode)).await
    }

    async fn acquire(&self, mode: Mode) -> Result<LockSetGuard, LockError> {
        let mut held = LockSetGuard(Vec::new());
        while let [next, later @ ..] = &self.0[held.0.len()..] {
            let guard = held.protect(next.acquire(mode)).await??;
            held.add(next, guard);

            // Whoever has one lock of a set often finds the rest free.
            if later.len() > 1 {
                let later = &later[..later.len().min(TRIED_AT_ONCE)];
                let guards = held.protect(try_together(later)).await?;
                for (lock, guard) in later.iter().zip(guards.into_iter().flatten()) {
                    held.add(lock, guard);
                }
            }
        }
        held.renew()?;
        Ok(held)
    }
}

/// Takes all the locks in one round trip, or none of them. They are granted in any order, so this
/// must give up soon. It allows a second round trip, for releases that were already on their way.
async fn try_together(locks: &[Lock]) -> Option<Vec<LockGuard>> {
    let attempts = try_join_all(locks.iter().map(|lock| lock.acquire(Mode::WaitBriefly)));
    let client = &locks.first()?.client;
    let two_round_trips = async {
        client.sync().await?;
        client.sync().await
    };
    tokio::select! {
        biased;
        guards = attempts => guards.ok(),
        _ = two_round_trips => None,
    }
}

/// The guard of all the locks in a [`LockSet`]. Dropping it releases them.
#[derive(Debug)]
#[must_use = "dropping the guard releases the locks"]
pub struct LockSetGuard(Vec<HeldLock>);

#[derive(Debug)]
struct HeldLock {
    path: Arc<str>,
    guard: LockGuard,
}

impl LockSetGuard {
    /// Returns the guard of the lock at `path`, which has its fencing token. The tokens of
    /// different locks cannot be compared.
    pub fn guard(&self, path: &str) -> Option<&LockGuard> {
        self.0.iter().find(|lock| *lock.path == *path).map(|lock| &lock.guard)
    }

    /// Returns whether all the locks are still held.
    pub fn is_held(&self) -> bool {
        self.guards().all(LockGuard::is_held)
    }

    /// Waits until any of the locks is lost, and says why.
    ///
    /// # Cancel safety
    /// Dropping this future has no effect.
    pub async fn lost(&self) -> LossReason {
        if self.0.is_empty() {
            return pending().await;
        }
        let (reason, ..) = select_all(self.guards().map(|guard| Box::pin(guard.lost()))).await;
        reason
    }

    /// Renews all the locks, as [`LockGuard::renew`] does.
    ///
    /// # Errors
    /// [`LockError::Lost`] if any of the locks has been lost.
    pub fn renew(&self) -> Result<(), LockError> {
        self.guards().try_for_each(LockGuard::renew)
    }

    /// Returns a view of `client` whose writes commit only while all the locks are held.
    ///
    /// If any of the locks was taken through another client, the view's writes never commit.
    pub fn fence(&self, client: &Client) -> Client {
        let existing = client.fences.iter().cloned();
        let added = self.guards().map(|guard| guard.hold.claim.fence());
        Client { fences: existing.chain(added).collect(), ..client.clone() }
    }

    /// Releases all the locks, as [`LockGuard::unlock`] does.
    ///
    /// # Errors
    /// [`LockError::Lost`] if any of the locks had been lost, or else the first release's error.
    ///
    /// # Cancel safety
    /// If this future is dropped, the releases go on in the background.
    pub async fn unlock(self) -> Result<(), LockError> {
        let results = join_all(self.0.into_iter().map(|lock| lock.guard.unlock())).await;
        let loss = results.iter().find(|result| matches!(result, Err(LockError::Lost(_))));
        match loss {
            Some(loss) => loss.clone(),
            None => results.into_iter().collect(),
        }
    }

    fn add(&mut self, lock: &Lock, guard: LockGuard) {
        self.0.push(HeldLock { path: lock.path.clone(), guard });
    }

    async fn protect<T>(&self, work: impl Future<Output = T>) -> Result<T, LockError> {
        let claims: Vec<ClaimView> = self.guards().map(|guard| guard.view().0).collect();
        unless_lost(self.lost(), deadlock::holding(claims, work)).await
    }

    fn guards(&self) -> impl Iterator<Item = &LockGuard> {
        self.0.iter().map(|lock| &lock.guard)
    }
}
