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
//! A thread of its own keeps the session alive. Blocking work cannot be cancelled when its lock is
//! lost, so it should call `is_held` or `renew` between steps, and fence what it writes.
//!
//! As with any blocking call into tokio, these panic if they are made from async code.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::{ClientBuilder, CreateOptions, Created, Error, LockError, Stat};

/// A blocking [`crate::Client`]. Clones share one session, which is closed when the last clone, lock
/// and guard is dropped.
#[derive(Clone, Debug)]
pub struct Client(Arc<Background>);

#[derive(Debug)]
struct Background {
    client: crate::Client,
    runtime: Option<Runtime>,
}

impl Drop for Background {
    fn drop(&mut self) {
        // From another thread, because this one may belong to a runtime.
        let (runtime, client) = (self.runtime.take(), &self.client);
        std::thread::scope(|scope| {
            scope.spawn(move || runtime.map(|runtime| runtime.block_on(client.close())));
        });
    }
}

impl Client {
    /// As [`crate::Client::connect`].
    ///
    /// # Errors
    /// The same.
    pub fn connect(connect_string: &str) -> Result<Self, Error> {
        Self::connect_with(crate::Client::builder(), connect_string)
    }

    /// As [`ClientBuilder::connect`].
    ///
    /// # Errors
    /// The same.
    pub fn connect_with(builder: ClientBuilder, connect_string: &str) -> Result<Self, Error> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("paddock-client")
            .enable_all()
            .build();
        let runtime =
            runtime.map_err(|error| Error::Unreachable(format!("no runtime: {error}")))?;
        let client = runtime.block_on(builder.connect(connect_string))?;
        Ok(Self(Arc::new(Background { client, runtime: Some(runtime) })))
    }

    /// Runs any call of the async client, for all that has no method here.
    pub fn call<T>(&self, call: impl AsyncFnOnce(&crate::Client) -> T) -> T {
        self.wait(call(&self.0.client))
    }

    /// As [`crate::Client::get`].
    ///
    /// # Errors
    /// The same.
    pub fn get(&self, path: &str) -> Result<(Vec<u8>, Stat), Error> {
        self.wait(self.0.client.get(path))
    }

    /// As [`crate::Client::exists`].
    ///
    /// # Errors
    /// The same.
    pub fn exists(&self, path: &str) -> Result<Option<Stat>, Error> {
        self.wait(self.0.client.exists(path))
    }

    /// As [`crate::Client::children`].
    ///
    /// # Errors
    /// The same.
    pub fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        self.wait(self.0.client.children(path))
    }

    /// As [`crate::Client::create`].
    ///
    /// # Errors
    /// The same.
    pub fn create(
        &self,
        path: &str,
        data: impl AsRef<[u8]>,
        options: impl Into<CreateOptions>,
    ) -> Result<Created, Error> {
        self.wait(self.0.client.create(path, data, options))
    }

    /// As [`crate::Client::set`].
    ///
    /// # Errors
    /// The same.
    pub fn set(&self, path: &str, data: impl AsRef<[u8]>) -> Result<Stat, Error> {
        self.wait(self.0.client.set(path, data))
    }

    /// As [`crate::Client::delete`].
    ///
    /// # Errors
    /// The same.
    pub fn delete(&self, path: &str) -> Result<(), Error> {
        self.wait(self.0.client.delete(path))
    }

    /// As [`crate::Client::fair_lock`].
    pub fn fair_lock(&self, path: &str) -> Lock {
        self.any_lock(|client| client.fair_lock(path))
    }

    /// As [`crate::Client::unfair_lock`].
    pub fn unfair_lock(&self, path: &str) -> Lock {
        self.any_lock(|client| client.unfair_lock(path))
    }

    /// A lock of any kind and with any settings, such as
    /// `client.any_lock(|client| client.semaphore("/pool", 4).hold_limit(limit))`.
    pub fn any_lock(&self, make: impl FnOnce(&crate::Client) -> crate::Lock) -> Lock {
        Lock { lock: make(&self.0.client), client: self.clone() }
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.runtime.as_ref().expect("it is taken only on drop").block_on(future)
    }
}

/// A blocking [`crate::Lock`].
#[derive(Clone, Debug)]
#[must_use = "a lock does nothing until it is locked"]
pub struct Lock {
    lock: crate::Lock,
    client: Client,
}

impl Lock {
    /// As [`crate::Lock::lock`].
    ///
    /// # Errors
    /// The same.
    pub fn lock(&self) -> Result<LockGuard, LockError> {
        self.client.wait(self.lock.lock()).map(|guard| self.wrap(guard))
    }

    /// As [`crate::Lock::lock_within`].
    ///
    /// # Errors
    /// The same.
    pub fn lock_within(&self, limit: Duration) -> Result<LockGuard, LockError> {
        self.client.wait(self.lock.lock_within(limit)).map(|guard| self.wrap(guard))
    }

    /// As [`crate::Lock::try_lock`].
    ///
    /// # Errors
    /// The same.
    pub fn try_lock(&self) -> Result<Option<LockGuard>, LockError> {
        Ok(self.client.wait(self.lock.try_lock())?.map(|guard| self.wrap(guard)))
    }

    fn wrap(&self, guard: crate::LockGuard) -> LockGuard {
        LockGuard { guard, client: self.client.clone() }
    }
}

/// A blocking [`crate::LockGuard`], with that one's `fencing_token`, `is_held` and `renew`.
#[derive(Debug)]
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    guard: crate::LockGuard,
    client: Client,
}

impl LockGuard {
    /// Runs a call of the async client whose writes commit only while the lock is held.
    pub fn call<T>(&self, call: impl AsyncFnOnce(&crate::Client) -> T) -> T {
        self.client.wait(call(&self.guard.client()))
    }

    /// As [`crate::LockGuard::unlock`].
    ///
    /// # Errors
    /// The same.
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
