//! The kinds of lock. All but the unfair one are the same queue, under different names.

use paddock_proto::path;

use crate::{Client, Lock};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Unfair,
    Mutex,
    Leader,
    Write,
    Semaphore(u32),
    /// Last, so that a set that names one path twice takes the stronger lock.
    Read,
}

impl Kind {
    /// What comes before the number in a contender's name. Curator sorts by what follows these.
    pub fn marker(self) -> String {
        match self {
            Self::Unfair | Self::Mutex => "lock-".into(),
            Self::Leader => "latch-".into(),
            Self::Write => "__WRIT__".into(),
            Self::Read => "__READ__".into(),
            Self::Semaphore(permits) => path::permits_marker(permits) + "lease-",
        }
    }

    pub fn permits(self) -> u32 {
        match self {
            Self::Unfair => 0,
            Self::Semaphore(permits) => permits,
            _ => 1,
        }
    }

    /// An election does not, because its observers read who leads from the tree.
    pub fn hands_off(self) -> bool {
        matches!(self, Self::Mutex | Self::Write)
    }
}

impl Client {
    /// A lock that is granted in the order of arrival. A release wakes only the next in line.
    ///
    /// Contenders are children of `path`, which is made when needed and goes after the last one.
    pub fn fair_lock(&self, path: &str) -> Lock {
        Lock::new(self, path, Kind::Mutex)
    }

    /// A lock that goes to whoever asks first once it is free, so a waiter may be passed over.
    ///
    /// The holder's node is `path` itself. Of the tasks of one client, only one races at a time.
    pub fn unfair_lock(&self, path: &str) -> Lock {
        Lock::new(self, path, Kind::Unfair)
    }

    /// A fair lock that up to `permits` contenders hold at once. All must give the same number, or
    /// get [`LockError::WrongSize`](crate::LockError::WrongSize).
    pub fn semaphore(&self, path: &str, permits: u32) -> Lock {
        Lock::new(self, path, Kind::Semaphore(permits))
    }

    /// A lock that many readers share, or one writer holds alone.
    pub fn rw_lock(&self, path: &str) -> RwLock {
        RwLock { client: self.clone(), path: path.into() }
    }
}

/// The two sides of a read-write lock. They stand in one queue, so a reader that arrives after a
/// waiting writer waits for it, and neither side starves.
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
    /// The shared side.
    pub fn read(&self) -> Lock {
        Lock::new(&self.client, &self.path, Kind::Read)
    }

    /// The exclusive side. Its guard can be [downgraded](crate::LockGuard::downgrade).
    pub fn write(&self) -> Lock {
        Lock::new(&self.client, &self.path, Kind::Write)
    }
}
