//! Proof of holding a lock.

use std::sync::Arc;
use std::time::Duration;

use paddock_proto::lock_names::token_marker;
use paddock_proto::path::{self, SEQUENCE_DIGITS};

use super::claim::Claim;
use super::kind::Kind;
use super::owner::Entry;
use crate::{Client, LockError, LossReason};

/// One grant of a lock. Each re-entry shares it, and it ends with the last guard.
#[derive(Debug)]
pub struct Hold {
    pub claim: Claim,
    pub kind: Kind,
    pub token: u64,
    pub label: String,
    pub entry: Option<Entry>,
}

/// A lock that is held. Dropping it starts the release; [`LockGuard::unlock`] waits for that.
///
/// No lock can stop a holder that is paused, so protect what matters: make writes to the cluster
/// through [`LockGuard::client`], and send [`LockGuard::fencing_token`] with writes to anything else.
#[derive(Debug)]
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard(pub(super) Arc<Hold>);

impl LockGuard {
    pub(super) fn new(hold: Hold) -> Self {
        let hold = Arc::new(hold);
        hold.entry.as_ref().inspect(|entry| entry.point_at(&hold));
        Self(hold)
    }

    /// A number that rises from each exclusive holder to the next. Have the protected resource
    /// refuse a token lower than the highest that it has seen.
    pub fn fencing_token(&self) -> u64 {
        self.0.token
    }

    /// Whether the lock is still held. It reads the clock, so it is right even just after a pause.
    /// Once it is false it stays so.
    pub fn is_held(&self) -> bool {
        self.0.claim.check().is_ok()
    }

    /// Waits until the lock is lost, and says why. After a partition or a hold limit, that is a fifth
    /// of the session timeout before anyone else can be granted it. Cancel safe.
    pub async fn lost(&self) -> LossReason {
        self.0.claim.lost().await
    }

    /// How long [`LockGuard::is_held`] will stay true even if the cluster says nothing more, unless the
    /// lock is taken by force. Pings and renewals keep pushing that back.
    pub fn time_left(&self) -> Duration {
        self.0.claim.time_left()
    }

    /// Says that the work is making progress, which starts the [hold limit](crate::Lock::hold_limit)
    /// again. It sends nothing, so call it as often as you like.
    ///
    /// # Errors
    /// [`LockError::Lost`] if it is too late.
    pub fn renew(&self) -> Result<(), LockError> {
        self.0.claim.renew()
    }

    /// A view of the client whose writes commit only while this guard holds the lock. After that
    /// they fail with [`ErrorCode::Fenced`](crate::ErrorCode::Fenced). One that had been sent before a
    /// loss may still commit, but never after the next grant.
    ///
    /// ```
    /// # use paddock_client::{Client, CreateMode, ErrorCode};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = paddock_server::LocalCluster::start(1).await?;
    /// # let client = Client::connect(&cluster.connect_string()).await?;
    /// let guard = client.fair_lock("/locks/report").lock().await?;
    /// let guarded = guard.client();
    /// guarded.create("/report", "draft", CreateMode::Persistent).await?;
    ///
    /// guard.unlock().await?;
    /// assert_eq!(guarded.set("/report", "late").await.unwrap_err().code(), Some(ErrorCode::Fenced));
    /// # Ok(())
    /// # }
    /// ```
    pub fn client(&self) -> Client {
        Client { fences: [self.0.claim.fence()].into(), ..self.0.claim.client().clone() }
    }

    /// Runs `work` and then releases the lock, as [`Lock::run`](crate::Lock::run) does.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock was lost before the work finished.
    ///
    /// # Cancel safety
    /// Dropping this future drops the work first, and then releases the lock.
    pub async fn run<T>(self, work: impl AsyncFnOnce(&Self) -> T) -> Result<T, LockError> {
        let output = unless_lost(self.lost(), work(&self)).await?;
        settle(self.is_held(), self.unlock().await).map(|()| output)
    }

    /// Turns a write lock into a read lock, with no gap in which a writer could get in. The token
    /// stays the same. Clients from the old guard's [`LockGuard::client`] are fenced from here on.
    ///
    /// # Errors
    /// [`LockError::Downgrade`] unless this is the only guard of a write lock, or
    /// [`LockError::Lost`]. The guard is dropped on any error.
    ///
    /// # Cancel safety
    /// Dropping this future releases the lock.
    pub async fn downgrade(self) -> Result<Self, LockError> {
        let _turn = match &self.0.entry {
            Some(entry) => Some(entry.turn().await),
            None => None,
        };
        let sole = Arc::into_inner(self.0).filter(|hold| hold.kind == Kind::Write);
        let mut hold = sole.ok_or(LockError::Downgrade)?;
        // The same number keeps the same place, as in Curator.
        let old = &hold.claim.node.path;
        let (lock, number) =
            (path::split(old).unwrap_or_default().0, &old[old.len() - SEQUENCE_DIGITS..]);
        let prefix = &hold.claim.client().session().node_prefix;
        let new = path::join(
            lock,
            &[prefix, &token_marker(hold.token), &Kind::Read.marker(), number].concat(),
        );
        hold.claim.swap(&new, hold.label.as_bytes()).await?;
        hold.kind = Kind::Read;
        Ok(Self::new(hold))
    }

    /// Releases the lock, and waits until the cluster has it. If its owner has re-entered the lock,
    /// only the last guard releases it.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock had been lost. After
    /// [`Error::Deadline`](crate::Error::Deadline), the release goes on in the background.
    ///
    /// # Cancel safety
    /// The release goes on in the background.
    pub async fn unlock(self) -> Result<(), LockError> {
        let was_held = self.0.claim.check();
        match Arc::into_inner(self.0) {
            Some(hold) => hold.claim.release().await,
            None => was_held,
        }
    }
}

/// The loss is looked at first, so work is never resumed after its lock has gone.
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

/// Whether work that has finished was done under its lock.
pub(super) fn settle(was_held: bool, released: Result<(), LockError>) -> Result<(), LockError> {
    match released {
        // A delete from outside may have come before the work ended, unheard.
        Err(LockError::Lost(LossReason::Deleted)) => released,
        // Whatever becomes of the release, it came after the work.
        _ if was_held => Ok(()),
        _ => released,
    }
}
