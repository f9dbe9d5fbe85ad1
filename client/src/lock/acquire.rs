//! Taking a lock: by re-entering it, or by getting a znode and waiting for its turn.

use std::sync::Arc;
use std::time::Duration;

use paddock_proto::lock_names::LockKind;
use paddock_proto::path;
use tokio::time::timeout;

use super::claim_guard::ClaimGuard;
use super::error::LockError;
use super::guard::LockGuard;
use super::handle::Lock;
use super::owner::Hold;
use super::trace::LockTrace;
use super::{deadlock, unfair};
use crate::client::Client;
use crate::error::{Error, Outcome};
use crate::session::{ClaimOptions, ClaimState, CohortKey};

/// What to do on finding another contender in the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Wait,
    /// Wait for a limited time. Such a wait ends by itself, so it is no part of a deadlock.
    WaitBriefly,
    /// Fail with [`LockError::TimedOut`], as a wait with no time at all would.
    Try,
}

impl Mode {
    /// Runs an attempt that may wait for `limit`. With no time at all, it still asks the cluster.
    pub async fn within<T, F: Future<Output = Result<T, LockError>>>(
        limit: Duration,
        client: &Client,
        attempt: impl FnOnce(Self) -> F,
    ) -> Result<T, LockError> {
        if limit.is_zero() {
            // If the znode is created after the deadline, the session deletes it at once.
            let unanswered = Error::Deadline(Outcome::NoEffect).into();
            timeout(client.deadline, attempt(Self::Try)).await.unwrap_or(Err(unanswered))
        } else {
            timeout(limit, attempt(Self::WaitBriefly)).await.unwrap_or(Err(LockError::TimedOut))
        }
    }
}

/// Taking the lock.
impl Lock {
    /// Waits for the lock, however long that takes. The wait goes on through reconnects and changes
    /// of the cluster's leader.
    ///
    /// The lock can be lost while you hold the guard. [`Lock::run`] deals with that for you.
    ///
    /// # Errors
    /// - [`LockError::SessionEnded`] or [`LockError::Evicted`] if this contender loses its place.
    /// - [`LockError::Deadlock`] if this wait closes a ring of waits that could never end.
    /// - [`LockError::WrongKind`] or [`LockError::WrongSize`] if the path is used in another way.
    ///
    /// # Cancel safety
    /// Dropping this future gives up your place. Your znode is removed in the background, even if
    /// it was still being created.
    pub async fn lock(&self) -> Result<LockGuard, LockError> {
        self.acquire(Mode::Wait).await
    }

    /// Waits for the lock for at most `limit`. The call returns on time even if the cluster is out
    /// of reach. With a limit of zero it tries once, and waits for the cluster's answer as
    /// [`Lock::try_lock`] does.
    ///
    /// # Errors
    /// [`LockError::TimedOut`] if the time passes, or any error of [`Lock::lock`] but a deadlock.
    ///
    /// # Cancel safety
    /// Dropping this future gives up your place, as with [`Lock::lock`].
    pub async fn lock_within(&self, limit: Duration) -> Result<LockGuard, LockError> {
        Mode::within(limit, &self.client, |mode| self.acquire(mode)).await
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
        match self.lock_within(Duration::ZERO).await {
            Err(LockError::TimedOut) => Ok(None),
            result => result.map(Some),
        }
    }

    pub(super) async fn acquire(&self, mode: Mode) -> Result<LockGuard, LockError> {
        let path = self.client.server_path(&self.path)?;
        let Some(owner) = &self.owner else {
            return Ok(LockGuard::new(self.contend(&path, mode).await?));
        };

        // An owner's tasks go one at a time, so that the second re-enters what the first has taken.
        let key = self.owners_key();
        let _acquiring = match mode {
            Mode::Wait => owner.wait_to_acquire(&key, deadlock::enclosing()).await,
            Mode::WaitBriefly => owner.acquiring.lock(&key).await,
            Mode::Try => owner.acquiring.try_lock(&key).ok_or(LockError::TimedOut)?,
        };
        if let Some(hold) = owner.find_hold(&key) {
            return self.reenter(hold);
        }
        let hold = self.contend(&path, mode).await?;
        Ok(LockGuard::new(hold.owned_by(owner, key)))
    }

    /// How an owner knows this lock. It may be used with several clients, so the key names the
    /// client.
    pub(super) fn owners_key(&self) -> String {
        let path = self.path.trim_end_matches('/');
        [&self.client.session().node_prefix, &*self.client.chroot, path].concat()
    }

    /// Shares a hold that the owner has already, if it is at least as strong as this lock.
    fn reenter(&self, hold: Arc<Hold>) -> Result<LockGuard, LockError> {
        hold.claim.check()?;
        match (hold.kind, self.kind) {
            (held, wanted) if held == wanted => Ok(LockGuard { hold }),
            (
                LockKind::Fair | LockKind::Write,
                LockKind::Fair | LockKind::Write | LockKind::Read,
            ) => Ok(LockGuard { hold }),
            (LockKind::Read, LockKind::Fair | LockKind::Write) => Err(LockError::Upgrade),
            _ => Err(LockError::WrongKind { path: self.path().into() }),
        }
    }

    /// Gets a new grant.
    async fn contend(&self, path: &str, mode: Mode) -> Result<Hold, LockError> {
        let label = self.label.as_ref().unwrap_or(&self.client.session().settings.label).clone();
        let mut trace = LockTrace::begin(&self.client, self.path.clone(), self.kind, &label);
        let options = ClaimOptions {
            permits: self.kind.permits(),
            // Only a queue's sole holder can hand off. An election's leader does not, because other
            // clients read who leads from the tree, which would still show the old one.
            hands_off: matches!(self.kind, LockKind::Unfair | LockKind::Fair | LockKind::Write),
            hold_policy: self.hold_policy,
            cohort: None,
            span: Some(trace.span.clone()),
        };

        let claim = if self.kind == LockKind::Unfair {
            // The znode stands in no queue, unless the server puts it in one.
            let key = CohortKey { path: path.into(), label: label.clone() };
            let options = ClaimOptions { permits: 0, cohort: Some(key.clone()), ..options };
            let mut claim = ClaimGuard::add(&self.client, options)?;
            unfair::get_znode(&mut claim, &key, mode).await?;
            claim
        } else {
            let name = self.client.session().node_prefix.clone() + &self.kind.marker();
            let prefix = path::join(path, &name);
            ClaimGuard::join_queue(&self.client, &prefix, label.as_bytes(), options).await?
        };

        if mode == Mode::Try && claim.state() == ClaimState::Waiting {
            // Waiting for the release keeps this znode from standing in the way of the next
            // attempt.
            _ = claim.release(self.client.deadline).await;
            return Err(LockError::TimedOut);
        }
        let may_deadlock = mode == Mode::Wait && self.may_deadlock();
        let kept_by_owner = || {
            let owner = self.owner.as_ref();
            owner.map(|owner| owner.claims_kept_for(&self.owners_key())).unwrap_or_default()
        };
        tokio::select! {
            biased;
            granted = claim.granted() => granted?,
            deadlock = deadlock::detect(&claim, kept_by_owner), if may_deadlock => {
                return Err(LockError::Deadlock(deadlock));
            }
        }
        trace.granted(&claim);
        Ok(Hold::new(claim, trace, self.kind, label))
    }

    /// Whether a wait for this lock, here, could be known to be part of a deadlock.
    fn may_deadlock(&self) -> bool {
        let may_hold_others = self.owner.is_some() || deadlock::is_inside_run();
        // A writer that holds nothing still keeps out the readers behind it.
        let blocks_others = may_hold_others || self.kind == LockKind::Write;
        // A semaphore's waiter needs only one of the holders to finish, so a ring proves nothing.
        blocks_others && self.kind.permits() == 1
    }
}
