//! An async mutex for each key, within one process. When several tasks of one owner want the same
//! lock, it lets only one of them at a time ask the cluster.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// A set of mutexes, by key. Clones share the set. A key takes memory only while it is in use.
#[derive(Clone, Debug, Default)]
pub struct KeyedMutex(Arc<Mutex<HashMap<Arc<str>, Slot>>>);

#[derive(Debug, Default)]
struct Slot {
    mutex: Arc<AsyncMutex<()>>,
    /// How many tasks hold the mutex or wait for it.
    users: usize,
}

/// Holds one key's mutex until it is dropped.
pub struct KeyGuard {
    set: KeyedMutex,
    key: Arc<str>,
    /// This is `None` while the task waits. The guard exists by then, so that a cancelled wait also
    /// stops counting as a user.
    locked: Option<OwnedMutexGuard<()>>,
}

impl KeyedMutex {
    /// Waits for a key's mutex. Tasks get it in the order of their arrival. Cancel safe.
    pub async fn lock(&self, key: &str) -> KeyGuard {
        let (mutex, mut guard) = self.add_user(key);
        guard.locked = Some(mutex.lock_owned().await);
        guard
    }

    pub fn try_lock(&self, key: &str) -> Option<KeyGuard> {
        let (mutex, mut guard) = self.add_user(key);
        guard.locked = Some(mutex.try_lock_owned().ok()?);
        Some(guard)
    }

    fn add_user(&self, key: &str) -> (Arc<AsyncMutex<()>>, KeyGuard) {
        let key = Arc::<str>::from(key);
        let mut slots = self.0.lock();
        let slot = slots.entry(key.clone()).or_default();
        slot.users += 1;
        (slot.mutex.clone(), KeyGuard { set: self.clone(), key, locked: None })
    }
}

impl Drop for KeyGuard {
    fn drop(&mut self) {
        drop(self.locked.take());
        let mut slots = self.set.0.lock();
        let slot = slots.get_mut(&self.key).expect("a slot stays for as long as it has users");
        slot.users -= 1;
        if slot.users == 0 {
            slots.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_key_excludes_only_itself_and_is_forgotten_with_its_last_user() {
        let mutexes = KeyedMutex::default();
        let held = mutexes.try_lock("a").unwrap();
        assert!(mutexes.try_lock("a").is_none());
        assert!(mutexes.lock("a").now_or_never().is_none());
        assert!(mutexes.try_lock("b").is_some());

        drop(held);
        assert!(mutexes.0.lock().is_empty());
    }
}
