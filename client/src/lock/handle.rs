//! Making a lock's handle, and setting its options. Taking the lock is in `acquire`.

use std::sync::Arc;
use std::time::Duration;

use paddock_proto::lock_names::LockKind;

use super::owner::Owner;
use crate::client::Client;
use crate::session::HoldPolicy;

/// A lock that processes anywhere can contend for.
///
/// Get one from [`Client::fair_lock`], [`Client::unfair_lock`], [`Client::rw_lock`],
/// [`Client::semaphore`] or [`Client::election`]. The handle itself holds nothing, and is cheap to
/// make and to clone.
///
/// Every call that takes the lock is a contender of its own, so tasks exclude each other even if
/// they share a client or a handle. To let one piece of work take a lock twice, give it an
/// [`Owner`].
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
/// # async fn migrate(_: &str) {}
/// let lock = client.fair_lock("/locks/migration").hold_limit(Duration::from_secs(30));
/// lock.run_fallible(async |guard| {
///     for table in ["users", "orders"] {
///         migrate(table).await;
///         guard.renew()?; // The work has made progress, so it gets another 30 s.
///     }
///     Ok(())
/// })
/// .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a lock does nothing until it is locked"]
pub struct Lock {
    pub(super) client: Client,
    pub(super) path: Arc<str>,
    pub(super) kind: LockKind,
    pub(super) hold_policy: HoldPolicy,
    pub(super) label: Option<Arc<str>>,
    pub(super) owner: Option<Owner>,
}

impl Lock {
    pub(crate) fn new(client: &Client, path: &str, kind: LockKind) -> Self {
        let is_long_hold_normal = kind == LockKind::Election;
        Self {
            client: client.unfenced(),
            path: path.into(),
            kind,
            hold_policy: if is_long_hold_normal {
                HoldPolicy::Unlimited
            } else {
                HoldPolicy::WarnIfLong
            },
            label: None,
            owner: None,
        }
    }

    /// Makes a holder lose the lock once `limit` passes without a call to
    /// [`LockGuard::renew`](crate::LockGuard::renew).
    ///
    /// Without a limit, work that is stuck keeps the lock for as long as its process lives, and the
    /// client only logs a warning after a minute.
    pub fn hold_limit(self, limit: Duration) -> Self {
        Self { hold_policy: HoldPolicy::Limit(limit), ..self }
    }

    /// Sets the name under which this contender is listed. The default is the
    /// [client's label](crate::ClientBuilder::label).
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into().into()), ..self }
    }

    /// Contends on behalf of `owner`, so that the lock is re-entered if `owner` holds it already.
    pub fn owned_by(self, owner: &Owner) -> Self {
        Self { owner: Some(owner.clone()), ..self }
    }

    /// Returns the lock's path.
    pub fn path(&self) -> &str {
        &self.path
    }
}

/// Locks. These methods only make a handle, and send nothing.
impl Client {
    /// Returns a lock that is granted in the order of arrival. A release wakes only the next in
    /// line.
    ///
    /// The contenders are children of `path`. That znode is created when it is needed, and is
    /// removed after its last contender has gone.
    pub fn fair_lock(&self, path: &str) -> Lock {
        Lock::new(self, path, LockKind::Fair)
    }

    /// Returns a lock that is quicker than the fair one under contention, because it is not granted
    /// in the order of arrival.
    ///
    /// Clients take turns. For up to a millisecond of its turn, a client passes the lock among its
    /// own tasks without any message, ahead of other clients' waiters. The holder's znode is `path`
    /// itself, and the clients that wait are below `path` with `#waiters` appended.
    pub fn unfair_lock(&self, path: &str) -> Lock {
        Lock::new(self, path, LockKind::Unfair)
    }

    /// Returns a fair lock that up to `permits` contenders can hold at once.
    ///
    /// All contenders must give the same number. A contender that gives another gets
    /// [`LockError::WrongSize`](crate::LockError::WrongSize).
    pub fn semaphore(&self, path: &str, permits: u32) -> Lock {
        Lock::new(self, path, LockKind::Semaphore { permits })
    }

    /// Returns a lock that many readers can share, or one writer can hold alone.
    pub fn rw_lock(&self, path: &str) -> RwLock {
        RwLock { client: self.clone(), path: path.into() }
    }
}

/// A read-write lock. Get one from [`Client::rw_lock`].
///
/// Readers and writers stand in one queue. So a reader that arrives after a waiting writer waits
/// for that writer, and neither side starves.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
/// let schema = client.rw_lock("/locks/schema");
/// let writing = schema.write().lock().await?;
/// assert!(schema.read().try_lock().await?.is_none());
///
/// let _reading = writing.downgrade().await?;
/// assert!(schema.read().try_lock().await?.is_some());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RwLock {
    client: Client,
    path: String,
}

impl RwLock {
    /// Returns the read lock, which readers share.
    pub fn read(&self) -> Lock {
        Lock::new(&self.client, &self.path, LockKind::Read)
    }

    /// Returns the write lock, which is exclusive. Its guard can be
    /// [downgraded](crate::LockGuard::downgrade) to a read lock's.
    pub fn write(&self) -> Lock {
        Lock::new(&self.client, &self.path, LockKind::Write)
    }
}
