//! What a holder can do with its lock.

use std::sync::Arc;
use std::time::Duration;

use paddock_proto::Malformed;
use paddock_proto::lock_names::{LockKind, token_marker};
use paddock_proto::path::{self, SEQUENCE_DIGITS};

use super::error::LockError;
use super::owner::Hold;
use super::view::GuardView;
use crate::client::Client;
use crate::error::Error;
use crate::session::LossReason;

/// A lock that has been granted. Dropping the guard starts the release, and [`LockGuard::unlock`]
/// also waits for it.
///
/// The lock can be lost while you have the guard, and no lock can stop a holder that is paused and
/// then acts. So protect the writes that matter. Make writes to the cluster through
/// [`LockGuard::client`], and send [`LockGuard::fencing_token`] with writes to anything else.
#[derive(Debug)]
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    pub(super) hold: Arc<Hold>,
}

impl LockGuard {
    pub(super) fn new(hold: Hold) -> Self {
        Self { hold: hold.into_shared() }
    }

    /// Returns a number that rises from each exclusive holder to the next.
    ///
    /// Send it with each write to the protected resource, and have the resource refuse a token that
    /// is lower than the highest that it has seen.
    pub fn fencing_token(&self) -> u64 {
        self.hold.claim.token
    }

    /// Returns whether the lock is still held. Once this is false, it stays false.
    ///
    /// The call reads the clock, so it is right even just after the process was paused.
    pub fn is_held(&self) -> bool {
        self.hold.claim.check().is_ok()
    }

    /// Waits until the lock is lost, and says why.
    ///
    /// After a partition or a hold limit, this returns a fifth of the session timeout before anyone
    /// else can be granted the lock.
    ///
    /// # Cancel safety
    /// Dropping this future has no effect.
    pub async fn lost(&self) -> LossReason {
        self.hold.claim.lost().await
    }

    /// Returns how long [`LockGuard::is_held`] will stay true even if the cluster says nothing
    /// more, unless the lock is taken by force. The session's pings and your renewals keep
    /// extending that time.
    pub fn time_left(&self) -> Duration {
        self.hold.claim.time_left()
    }

    /// Reports that the work is making progress, which starts the [hold
    /// limit](crate::Lock::hold_limit) again. The call sends nothing, so make it as often as you
    /// like.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock has been lost already.
    pub fn renew(&self) -> Result<(), LockError> {
        self.hold.claim.renew()
    }

    /// Returns a view of the client whose writes commit only while this guard holds the lock.
    ///
    /// Once the lock is released or lost, the view's writes fail with
    /// [`ErrorCode::Fenced`](crate::ErrorCode::Fenced). A write that had been sent before a loss
    /// may still commit, but never after the next holder's grant.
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
        self.hold.claim.fenced_client()
    }

    /// Returns a view of this guard that can be cloned and moved into a spawned task.
    pub fn view(&self) -> GuardView {
        GuardView((*self.hold.claim).clone())
    }

    /// Turns a write lock into a read lock, with no gap in which another writer could get in.
    ///
    /// The fencing token stays the same. The old guard's [views](LockGuard::view) report a release,
    /// and the writes of its [clients](LockGuard::client) are fenced from here on.
    ///
    /// # Errors
    /// [`LockError::Downgrade`] unless this is the only guard of a write lock, or
    /// [`LockError::Lost`] if the lock has been lost. The guard is dropped on any error.
    ///
    /// # Cancel safety
    /// Dropping this future releases the lock.
    pub async fn downgrade(self) -> Result<Self, LockError> {
        // The owner cannot find the hold during the swap, and must not queue behind it instead.
        let _no_reentry = self.hold.block_reentry().await;
        let mut hold = match Arc::into_inner(self.hold) {
            Some(hold) if hold.kind == LockKind::Write => hold,
            _ => return Err(LockError::Downgrade),
        };
        let reader_path = reader_path_for(&hold).map_err(Error::from)?;
        hold.claim.swap(&reader_path, hold.label.as_bytes()).await?;
        hold.kind = LockKind::Read;
        hold.trace = hold.trace.again_as(hold.kind, &hold.label);
        hold.trace.granted(&hold.claim);
        Ok(Self::new(hold))
    }

    /// Releases the lock, and waits until the release has committed. An unfair lock that passes to
    /// another task of this client has nothing to commit.
    ///
    /// If the lock's [`Owner`](crate::Owner) has re-entered it, only the last guard releases it.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock had been lost. After
    /// [`Error::Deadline`], the release goes on in the background.
    ///
    /// # Cancel safety
    /// If this future is dropped, the release goes on in the background.
    pub async fn unlock(self) -> Result<(), LockError> {
        let limit = self.hold.claim.client.deadline;
        self.unlock_within(limit).await
    }

    pub(super) async fn unlock_within(self, limit: Duration) -> Result<(), LockError> {
        let still_held = self.hold.claim.check();
        let Some(hold) = Arc::into_inner(self.hold) else { return still_held };
        let committed = hold.claim.release(limit);
        drop(hold.trace);
        committed.await
    }
}

/// The path of the reader's znode that replaces a writer's in a downgrade. It has the writer's
/// sequence number, which keeps its place in the queue. Its name carries the token, since its czxid
/// will be new.
fn reader_path_for(writer: &Hold) -> Result<String, Malformed> {
    let old = &writer.claim.node().path;
    let queue = path::split(old).unwrap_or_default().0;
    // The path came in the server's reply, so it is checked like any other input.
    let number = path::Contender::parse(old.as_bytes()).ok_or(Malformed)?.number;
    let prefix = &writer.claim.client.session().node_prefix;
    let token = token_marker(writer.claim.token);
    let marker = LockKind::Read.marker();
    Ok(path::join(queue, &format!("{prefix}{token}{marker}{number:0SEQUENCE_DIGITS$}")))
}
