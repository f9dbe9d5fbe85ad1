//! Re-entry. Async tasks have no thread to tell them apart, so the owner is named explicitly.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::guard::Hold;
use crate::LockGuard;
use crate::turnstile::{Passage, Turnstiles};

/// One piece of work, which may take a lock that it already holds. Clones are the same owner.
///
/// Each re-entry gives another guard with the same fencing token and the first one's hold limit. The
/// lock is released with the last guard. An owner that holds a write lock can take the read lock too.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
/// let request = paddock_client::Owner::new();
/// let outer = client.fair_lock("/locks/cart").owned_by(&request).lock().await?;
/// let inner = client.fair_lock("/locks/cart").owned_by(&request).lock().await?;
/// assert_eq!(inner.fencing_token(), outer.fencing_token());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Owner {
    /// By client and path.
    holds: Arc<Mutex<HashMap<String, Weak<Hold>>>>,
    turnstiles: Turnstiles,
}

impl Owner {
    /// An owner that is distinct from all others.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn turnstiles(&self) -> &Turnstiles {
        &self.turnstiles
    }

    pub(super) fn hold(&self, key: &str) -> Option<Arc<Hold>> {
        self.holds.lock().get(key)?.upgrade()
    }

    pub(super) fn register(&self, key: String, hold: Hold) -> LockGuard {
        LockGuard::new(Hold { entry: Some(Entry { owner: self.clone(), key }), ..hold })
    }
}

/// A hold's place among its owner's. Dropping it removes the place.
#[derive(Debug)]
pub struct Entry {
    owner: Owner,
    key: String,
}

impl Entry {
    pub fn point_at(&self, hold: &Arc<Hold>) {
        self.owner.holds.lock().insert(self.key.clone(), Arc::downgrade(hold));
    }

    /// Keeps the owner from taking the lock meanwhile.
    pub async fn turn(&self) -> Passage {
        self.owner.turnstiles.pass(&self.key).await
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut holds = self.owner.holds.lock();
        // The owner may have taken the lock afresh already.
        if holds.get(&self.key).is_some_and(|hold| hold.strong_count() == 0) {
            holds.remove(&self.key);
        }
    }
}
