//! Locks. Each is a claim on an ephemeral node, so the session does all the recovering.

mod claim;
mod error;
mod guard;

use paddock_proto::ErrorCode;
use paddock_proto::request::CreateFlags;

use crate::session::{FOREVER, Terms};
use crate::{Client, Error, Outcome};
use claim::Claim;
pub use error::LockError;
pub use guard::LockGuard;

/// A lock that processes anywhere can contend for. Get one from [`Client::fair_lock`] or
/// [`Client::unfair_lock`]. The handle itself holds nothing, and is cheap to make and to clone.
///
/// Every call contends on its own, so tasks that share a client or a handle exclude each other.
#[derive(Clone, Debug)]
#[must_use = "a lock does nothing until it is locked"]
pub struct Lock {
    client: Client,
    path: String,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Fair,
    Unfair,
}

/// Whether to wait for other contenders.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Patience {
    Wait,
    Try,
}

impl Client {
    /// A lock that is granted in the order of arrival. A release wakes only the next in line.
    ///
    /// Contenders are children of `path`, which is made when needed and goes after the last one.
    pub fn fair_lock(&self, path: &str) -> Lock {
        Lock::new(self, path, Kind::Fair)
    }

    /// A lock that goes to whoever asks first once it is free, so a waiter may be passed over.
    ///
    /// The holder's node is `path` itself. Of the tasks of one client, only one races at a time.
    pub fn unfair_lock(&self, path: &str) -> Lock {
        Lock::new(self, path, Kind::Unfair)
    }
}

impl Lock {
    fn new(client: &Client, path: &str, kind: Kind) -> Self {
        Self { client: Client { fence: None, ..client.clone() }, path: path.into(), kind }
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
    /// [`LockError::WrongKind`] if the path is in other use.
    ///
    /// # Cancel safety
    /// Dropping this future gives up your place. The node is removed in the background, even if it
    /// was still being made.
    pub async fn lock(&self) -> Result<LockGuard, LockError> {
        loop {
            if let Some(guard) = self.acquire(Patience::Wait).await? {
                return Ok(guard);
            }
        }
    }

    /// Takes the lock if nobody holds it or waits for it.
    ///
    /// # Errors
    /// [`Error::Deadline`] if the cluster does not answer, or as for [`Lock::lock`].
    ///
    /// # Cancel safety
    /// As for [`Lock::lock`].
    pub async fn try_lock(&self) -> Result<Option<LockGuard>, LockError> {
        let attempt = tokio::time::timeout(self.client.deadline, self.acquire(Patience::Try)).await;
        attempt.unwrap_or(Err(Error::Deadline(Outcome::NoEffect).into()))
    }

    async fn acquire(&self, patience: Patience) -> Result<Option<LockGuard>, LockError> {
        let claim = match self.kind {
            Kind::Fair => self.queue(patience).await?,
            Kind::Unfair => self.race(patience).await?,
        };
        match claim {
            Some(claim) => Ok(Some(LockGuard::new(claim.granted().await?))),
            None => Ok(None),
        }
    }

    async fn queue(&self, patience: Patience) -> Result<Option<Claim>, LockError> {
        let name = [&self.client.session().node_prefix, "lock-"].concat();
        let prefix = paddock_proto::path::join(&self.client.server_path(&self.path)?, &name);
        let terms = Terms { permits: 1, passage: None };
        let claim = match self.contend(&prefix, CreateFlags::EPHEMERAL_SEQUENTIAL, terms).await? {
            Ok(claim) => claim,
            Err(ErrorCode::NoChildrenForEphemerals) => return Err(self.wrong_kind()),
            Err(code) => return Err(Error::refused(&self.path)(code).into()),
        };
        if patience == Patience::Try && claim.is_waiting() {
            // Waiting for this keeps the node from standing in the way of the next attempt.
            claim.release().await.ok();
            return Ok(None);
        }
        Ok(Some(claim))
    }

    async fn race(&self, patience: Patience) -> Result<Option<Claim>, LockError> {
        let path = self.client.server_path(&self.path)?;
        let turnstiles = &self.client.shared.turnstiles;
        let passage = match (turnstiles.try_pass(&path), patience) {
            (Some(passage), _) => passage,
            (None, Patience::Wait) => turnstiles.pass(&path).await,
            (None, Patience::Try) => return Ok(None),
        };
        let passage = std::sync::Arc::new(passage);
        let observer = self.client.local_reads().with_deadline(FOREVER);
        loop {
            let terms = Terms { permits: 0, passage: Some(passage.clone()) };
            match self.contend(&path, CreateFlags::EPHEMERAL, terms).await? {
                Ok(claim) => return Ok(Some(claim)),
                Err(ErrorCode::NodeExists) => {}
                Err(code) => return Err(Error::refused(&self.path)(code).into()),
            }
            match observer.watch_exists(&self.path).await? {
                (Some(node), _) if !node.is_ephemeral() => return Err(self.wrong_kind()),
                _ if patience == Patience::Try => return Ok(None),
                (Some(_), released) => drop(released.await?),
                (None, _) => {}
            }
        }
    }

    async fn contend(
        &self,
        path: &str,
        flags: CreateFlags,
        terms: Terms,
    ) -> Result<Result<Claim, ErrorCode>, Error> {
        Claim::make(
            &self.client,
            path,
            self.client.session().settings.label.as_bytes(),
            flags,
            terms,
        )
        .await
    }

    fn wrong_kind(&self) -> LockError {
        LockError::WrongKind { path: self.path.clone() }
    }
}
