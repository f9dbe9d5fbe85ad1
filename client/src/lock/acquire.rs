//! Taking a lock: by re-entering it, by standing in its queue, or by racing for its znode.

use std::sync::Arc;
use std::time::Duration;

use paddock_proto::lock_names::UNFAIR_MARKER;
use paddock_proto::request::CreateFlags;
use paddock_proto::{ErrorCode, path};
use tokio::time::timeout;

use super::claim_guard::ClaimGuard;
use super::error::LockError;
use super::guard::LockGuard;
use super::handle::Lock;
use super::kind::Kind;
use super::owner::Hold;
use crate::error::{Error, Outcome};
use crate::keyed_mutex::{KeyGuard, KeyedMutex};
use crate::session::{ClaimOptions, ClaimState, FOREVER};

/// What to do on finding another contender in the way.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Wait,
    /// Fail with [`LockError::TimedOut`], as a wait with no time at all would.
    Try,
}

/// Taking the lock.
impl Lock {
    /// Waits for the lock, runs `work`, and releases the lock.
    ///
    /// If the lock is lost meanwhile, the work is cancelled at its next await.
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

    /// Waits for the lock, however long that takes. The wait goes on through reconnects and changes
    /// of the cluster's leader.
    ///
    /// The lock can be lost while you hold the guard. [`Lock::run`] deals with that for you.
    ///
    /// # Errors
    /// - [`LockError::SessionEnded`] or [`LockError::Evicted`] if this contender loses its place.
    /// - [`LockError::WrongKind`] or [`LockError::WrongSize`] if the path is used in another way.
    ///
    /// # Cancel safety
    /// Dropping this future gives up your place. Your znode is removed in the background, even if
    /// it was still being created.
    pub async fn lock(&self) -> Result<LockGuard, LockError> {
        self.acquire(Mode::Wait).await
    }

    /// Waits for the lock for at most `limit`. The call returns on time even if the cluster is out
    /// of reach.
    ///
    /// # Errors
    /// [`LockError::TimedOut`] if the time passes, or any error of [`Lock::lock`].
    ///
    /// # Cancel safety
    /// Dropping this future gives up your place, as with [`Lock::lock`].
    pub async fn lock_within(&self, limit: Duration) -> Result<LockGuard, LockError> {
        timeout(limit, self.lock()).await.unwrap_or(Err(LockError::TimedOut))
    }

    /// Takes the lock if no other contender is in the way, and otherwise returns `None`.
    ///
    /// A holder whose release has not committed yet still counts as a contender.
    ///
    /// # Errors
    /// [`Error::Deadline`] if the cluster does not answer, or any error of [`Lock::lock`].
    ///
    /// # Cancel safety
    /// Dropping this future gives up your place, as with [`Lock::lock`].
    pub async fn try_lock(&self) -> Result<Option<LockGuard>, LockError> {
        match timeout(self.client.deadline, self.acquire(Mode::Try)).await {
            Ok(Ok(guard)) => Ok(Some(guard)),
            Ok(Err(LockError::TimedOut)) => Ok(None),
            Ok(Err(error)) => Err(error),
            // If the znode is created after all, the session deletes it at once.
            Err(_) => Err(Error::Deadline(Outcome::NoEffect).into()),
        }
    }

    async fn acquire(&self, mode: Mode) -> Result<LockGuard, LockError> {
        let path = self.client.server_path(&self.path)?;
        let Some(owner) = &self.owner else {
            return Ok(LockGuard::new(self.contend(&path, mode).await?));
        };

        // An owner's tasks go one at a time, so that the second re-enters what the first has taken.
        // The key includes the client's prefix, because an owner may be used with several clients.
        let key = [&self.client.session().node_prefix, &*path].concat();
        let _acquiring = lock_locally(&owner.acquiring, &key, mode).await?;
        if let Some(hold) = owner.find_hold(&key) {
            return self.reenter(hold);
        }
        let hold = self.contend(&path, mode).await?;
        Ok(LockGuard::new(hold.owned_by(owner, key)))
    }

    /// Shares a hold that the owner has already, if it is at least as strong as this lock.
    fn reenter(&self, hold: Arc<Hold>) -> Result<LockGuard, LockError> {
        hold.claim.check()?;
        match (hold.kind, self.kind) {
            (held, wanted) if held == wanted => Ok(LockGuard { hold }),
            (Kind::Mutex | Kind::Write, Kind::Mutex | Kind::Write | Kind::Read) => {
                Ok(LockGuard { hold })
            }
            (Kind::Read, Kind::Mutex | Kind::Write) => Err(LockError::Upgrade),
            _ => Err(self.wrong_kind()),
        }
    }

    /// Gets a new grant from the cluster.
    async fn contend(&self, path: &str, mode: Mode) -> Result<Hold, LockError> {
        let label = self.label.as_ref().unwrap_or(&self.client.session().settings.label).clone();
        let mut claim = match self.kind {
            Kind::Unfair => self.race(path, &label, mode).await?,
            _ => self.join_queue(path, &label, mode).await?,
        };
        claim.granted().await?;
        Ok(Hold::new(claim, self.kind, label))
    }

    async fn join_queue(
        &self,
        path: &str,
        label: &str,
        mode: Mode,
    ) -> Result<ClaimGuard, LockError> {
        let name = self.client.session().node_prefix.clone() + &self.kind.marker();
        let prefix = path::join(path, &name);
        let options = self.claim_options(None);
        let claim =
            ClaimGuard::join_queue(&self.client, &prefix, label.as_bytes(), options).await?;
        if mode == Mode::Try && claim.state() == ClaimState::Waiting {
            // Waiting for the release keeps this znode from standing in the way of the next
            // attempt.
            _ = claim.release().await;
            return Err(LockError::TimedOut);
        }
        Ok(claim)
    }

    /// Tries to create the lock's znode, and tries again each time that the holder's znode goes.
    async fn race(&self, path: &str, label: &str, mode: Mode) -> Result<ClaimGuard, LockError> {
        // The race stays in one session, so that a waiter hears of an expiry, as it would in a
        // queue.
        let racer = self.client.this_session().local_reads().with_deadline(FOREVER);
        let local_guard = Arc::new(lock_locally(&racer.shared.unfair_races, path, mode).await?);
        let data = [UNFAIR_MARKER, label].concat();
        loop {
            let options = self.claim_options(Some(local_guard.clone()));
            let flags = CreateFlags::EPHEMERAL;
            match ClaimGuard::create(&racer, path, data.as_bytes(), flags, options).await? {
                Ok(claim) => return Ok(claim.with_client(&self.client)),
                Err(ErrorCode::NodeExists) => {}
                Err(code) => return Err(Error::refused(&self.path)(code).into()),
            }

            let (holder, changed) = racer.watch_exists(&self.path).await?;
            if holder.is_some_and(|stat| !stat.is_ephemeral()) {
                return Err(self.wrong_kind());
            }
            if mode == Mode::Try {
                return Err(LockError::TimedOut);
            }
            if holder.is_some() {
                changed.await?;
            }
        }
    }

    fn claim_options(&self, local_guard: Option<Arc<KeyGuard>>) -> ClaimOptions {
        ClaimOptions {
            permits: self.kind.permits(),
            hands_off: self.kind.hands_off(),
            hold_policy: self.hold_policy,
            local_guard,
        }
    }

    fn wrong_kind(&self) -> LockError {
        LockError::WrongKind { path: self.path.clone() }
    }
}

async fn lock_locally(mutexes: &KeyedMutex, key: &str, mode: Mode) -> Result<KeyGuard, LockError> {
    match mode {
        Mode::Wait => Ok(mutexes.lock(key).await),
        Mode::Try => mutexes.try_lock(key).ok_or(LockError::TimedOut),
    }
}
