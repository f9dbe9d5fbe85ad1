//! The client for programs that are not async.
//!
//! ```
//! # let runtime = tokio::runtime::Runtime::new()?;
//! # let cluster = runtime.block_on(paddock_server::LocalCluster::start(1))?;
//! # let hosts = cluster.connect_string();
//! let client = paddock_client::blocking::Client::connect(&hosts)?;
//!
//! let guard = client.fair_lock("/locks/report").lock()?;
//! println!("mine, with token {}", guard.fencing_token());
//! guard.unlock()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The client has a thread of its own, which keeps the session alive while yours is busy.
//!
//! Blocking work cannot be cancelled when its lock is lost. So it should call `is_held` or `renew`
//! on the guard between its steps, and fence what it writes.
//!
//! The calls in this module panic if they are made from async code, as any blocking call into tokio
//! does.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::{ClientBuilder, CreateOptions, Created, Error, LockError, Stat};

/// The blocking form of [`crate::Client`].
///
/// Clones share one session. Dropping the last clone, lock and guard closes the session, and waits
/// for that.
#[derive(Clone, Debug)]
pub struct Client(Arc<Background>);

/// The async client, and the runtime that its session runs on.
#[derive(Debug)]
struct Background {
    client: crate::Client,
    /// This is `None` only during the drop.
    runtime: Option<Runtime>,
}

impl Drop for Background {
    fn drop(&mut self) {
        let runtime = self.runtime.take().expect("only the drop takes the runtime");
        let client = &self.client;
        // The present thread may belong to another runtime, where blocking or dropping ours would
        // panic.
        std::thread::scope(|scope| {
            scope.spawn(move || runtime.block_on(client.close()));
        });
    }
}

impl Client {
    /// Connects to a cluster with the default settings.
    ///
    /// # Errors
    /// Any error of [`crate::Client::connect`].
    pub fn connect(connect_string: &str) -> Result<Self, Error> {
        Self::connect_with(crate::Client::builder(), connect_string)
    }

    /// Connects to a cluster with the builder's settings.
    ///
    /// # Errors
    /// Any error of [`ClientBuilder::connect`].
    pub fn connect_with(builder: ClientBuilder, connect_string: &str) -> Result<Self, Error> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("paddock-client")
            .enable_all()
            .build()
            .map_err(|error| Error::Unreachable(format!("no runtime: {error}")))?;
        let client = runtime.block_on(builder.connect(connect_string))?;
        Ok(Self(Arc::new(Background { client, runtime: Some(runtime) })))
    }

    /// Runs any call of the async client, and waits for it. Use this for whatever has no method
    /// here.
    pub fn call<T>(&self, call: impl AsyncFnOnce(&crate::Client) -> T) -> T {
        self.wait(call(&self.0.client))
    }

    /// Reads a znode's data and its stat.
    ///
    /// # Errors
    /// Any error of [`crate::Client::get`].
    pub fn get(&self, path: &str) -> Result<(Vec<u8>, Stat), Error> {
        self.wait(self.0.client.get(path))
    }

    /// Reads a znode's stat, or returns `None` if there is no such znode.
    ///
    /// # Errors
    /// Any error of [`crate::Client::exists`].
    pub fn exists(&self, path: &str) -> Result<Option<Stat>, Error> {
        self.wait(self.0.client.exists(path))
    }

    /// Lists the names of a znode's children, sorted.
    ///
    /// # Errors
    /// Any error of [`crate::Client::children`].
    pub fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        self.wait(self.0.client.children(path))
    }

    /// Creates a znode.
    ///
    /// # Errors
    /// Any error of [`crate::Client::create`].
    pub fn create(
        &self,
        path: &str,
        data: impl AsRef<[u8]>,
        options: impl Into<CreateOptions>,
    ) -> Result<Created, Error> {
        self.wait(self.0.client.create(path, data, options))
    }

    /// Sets a znode's data, and returns its new stat.
    ///
    /// # Errors
    /// Any error of [`crate::Client::set`].
    pub fn set(&self, path: &str, data: impl AsRef<[u8]>) -> Result<Stat, Error> {
        self.wait(self.0.client.set(path, data))
    }

    /// Sets a znode's data, or creates it with any missing parents. Returns its new stat.
    ///
    /// # Errors
    /// Any error of [`crate::Client::put`].
    pub fn put(&self, path: &str, data: impl AsRef<[u8]>) -> Result<Stat, Error> {
        self.wait(self.0.client.put(path, data))
    }

    /// Deletes a znode.
    ///
    /// # Errors
    /// Any error of [`crate::Client::delete`].
    pub fn delete(&self, path: &str) -> Result<(), Error> {
        self.wait(self.0.client.delete(path))
    }

    /// Returns a lock that is granted in the order of arrival. See [`crate::Client::fair_lock`].
    pub fn fair_lock(&self, path: &str) -> Lock {
        self.any_lock(|client| client.fair_lock(path))
    }

    /// Returns a lock that trades order for speed. See [`crate::Client::unfair_lock`].
    pub fn unfair_lock(&self, path: &str) -> Lock {
        self.any_lock(|client| client.unfair_lock(path))
    }

    /// Returns a lock of any kind and with any options, as in
    /// `client.any_lock(|client| client.semaphore("/pool", 4).hold_limit(limit))`.
    pub fn any_lock(&self, make: impl FnOnce(&crate::Client) -> crate::Lock) -> Lock {
        Lock { lock: make(&self.0.client), client: self.clone() }
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.runtime.as_ref().expect("only the drop takes the runtime").block_on(future)
    }
}

/// The blocking form of [`crate::Lock`].
#[derive(Clone, Debug)]
#[must_use = "a lock does nothing until it is locked"]
pub struct Lock {
    lock: crate::Lock,
    client: Client,
}

impl Lock {
    /// Waits for the lock, however long that takes.
    ///
    /// # Errors
    /// Any error of [`crate::Lock::lock`].
    pub fn lock(&self) -> Result<LockGuard, LockError> {
        self.client.wait(self.lock.lock()).map(|guard| self.wrap(guard))
    }

    /// Waits for the lock for at most `limit`.
    ///
    /// # Errors
    /// Any error of [`crate::Lock::lock_within`].
    pub fn lock_within(&self, limit: Duration) -> Result<LockGuard, LockError> {
        self.client.wait(self.lock.lock_within(limit)).map(|guard| self.wrap(guard))
    }

    /// Takes the lock if no other contender is in the way, and otherwise returns `None`.
    ///
    /// # Errors
    /// Any error of [`crate::Lock::try_lock`].
    pub fn try_lock(&self) -> Result<Option<LockGuard>, LockError> {
        Ok(self.client.wait(self.lock.try_lock())?.map(|guard| self.wrap(guard)))
    }

    fn wrap(&self, guard: crate::LockGuard) -> LockGuard {
        LockGuard { guard, client: self.client.clone() }
    }
}

/// The blocking form of [`crate::LockGuard`]. It dereferences to that type, which provides
/// `fencing_token`, `is_held` and `renew`.
#[derive(Debug)]
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    guard: crate::LockGuard,
    client: Client,
}

impl LockGuard {
    /// Runs any call of the async client, and waits for it. The call's writes commit only while the
    /// lock is held, as with [`crate::LockGuard::client`].
    pub fn call<T>(&self, call: impl AsyncFnOnce(&crate::Client) -> T) -> T {
        self.client.wait(call(&self.guard.client()))
    }

    /// Releases the lock, and waits until the release has committed.
    ///
    /// # Errors
    /// Any error of [`crate::LockGuard::unlock`].
    pub fn unlock(self) -> Result<(), LockError> {
        self.client.wait(self.guard.unlock())
    }
}

impl Deref for LockGuard {
    type Target = crate::LockGuard;

    fn deref(&self) -> &Self::Target {
        &self.guard
    }
}
