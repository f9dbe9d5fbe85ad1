//! Holds, and the owners that can re-enter them.
//!
//! A re-entrant mutex usually knows its holder by its thread. Async tasks share threads and move
//! between them, so here the user names the owner.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use paddock_proto::lock_names::LockKind;
use parking_lot::Mutex;

use super::claim_guard::ClaimGuard;
use super::claim_view::ClaimView;
use super::trace::LockTrace;
use crate::keyed_mutex::{KeyGuard, KeyedMutex};

type Shared<K, V> = Arc<Mutex<BTreeMap<K, V>>>;

/// The identity of one piece of work, which may take a lock that it already holds.
///
/// Pass it to [`Lock::owned_by`](crate::Lock::owned_by). Clones are the same owner.
///
/// Each re-entry returns another guard, with the same fencing token and hold limit as the first.
/// The lock is released when the last guard is dropped. An owner that holds a write lock can take
/// the read lock too.
///
/// While an owner waits for a lock, it is taken to keep those that it holds. If that closes a ring
/// of waits, one of them fails with [`LockError::Deadlock`](crate::LockError::Deadlock).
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
    /// The owner's holds, by a key that names the client and the lock's path.
    holds: Shared<String, (Weak<Hold>, ClaimView)>,
    /// Lets one of the owner's tasks at a time take or downgrade each lock, by the same key.
    pub(super) acquiring: KeyedMutex,
    /// The enclosing locks of the tasks that wait in `acquiring`, by key and in order of arrival.
    held_up: Shared<(String, u64), Vec<ClaimView>>,
}

impl Owner {
    /// Makes an owner that is distinct from all others.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn has_hold(&self, key: &str) -> bool {
        self.holds.lock().contains_key(key)
    }

    pub(super) fn find_hold(&self, key: &str) -> Option<Arc<Hold>> {
        self.holds.lock().get(key)?.0.upgrade()
    }

    /// Waits until none of the owner's other tasks is taking this lock. Meanwhile the `enclosing`
    /// locks outlast the wait of that other task too.
    pub(super) async fn wait_to_acquire(&self, key: &str, enclosing: Vec<ClaimView>) -> KeyGuard {
        let entry = {
            let mut held_up = self.held_up.lock();
            let last = held_up.range(entries_of(key)).next_back();
            let entry = (key.to_owned(), last.map_or(0, |((_, number), _)| number + 1));
            held_up.insert(entry.clone(), enclosing);
            entry
        };
        let _listed = scopeguard::guard((), |()| drop(self.held_up.lock().remove(&entry)));
        self.acquiring.lock(key).await
    }

    /// The claims that are kept until the owner has this lock. Sharing the holds themselves,
    /// however briefly, would keep their last guards from releasing them.
    pub(super) fn claims_kept_for(&self, key: &str) -> Vec<ClaimView> {
        let mut claims = Vec::from_iter(self.holds.lock().values().map(|(_, claim)| claim.clone()));
        let held_up = self.held_up.lock();
        claims.extend(held_up.range(entries_of(key)).flat_map(|(_, enclosing)| enclosing).cloned());
        claims
    }
}

fn entries_of(key: &str) -> RangeInclusive<(String, u64)> {
    (key.into(), 0)..=(key.into(), u64::MAX)
}

/// One grant of a lock. Every re-entry shares it, and it ends with its last guard.
#[derive(Debug)]
pub struct Hold {
    pub claim: ClaimGuard,
    /// This is dropped after the claim, so that the user's observer does not delay the release.
    pub trace: LockTrace,
    pub kind: LockKind,
    pub label: Arc<str>,
    owner: Option<OwnerEntry>,
}

impl Hold {
    pub fn new(claim: ClaimGuard, trace: LockTrace, kind: LockKind, label: Arc<str>) -> Self {
        Self { claim, trace, kind, label, owner: None }
    }

    pub fn owned_by(self, owner: &Owner, key: String) -> Self {
        Self { owner: Some(OwnerEntry { owner: owner.clone(), key }), ..self }
    }

    /// Shares the hold, and lets its owner find it.
    pub fn into_shared(self) -> Arc<Self> {
        let hold = Arc::new(self);
        if let Some(OwnerEntry { owner, key }) = &hold.owner {
            owner.holds.lock().insert(key.clone(), (Arc::downgrade(&hold), (*hold.claim).clone()));
        }
        hold
    }

    /// Keeps the hold's owner, if it has one, from taking the lock until the result is dropped.
    pub async fn block_reentry(&self) -> Option<KeyGuard> {
        let OwnerEntry { owner, key } = self.owner.as_ref()?;
        Some(owner.acquiring.lock(key).await)
    }
}

/// A hold's entry in [`Owner::holds`]. Dropping this removes the entry.
#[derive(Debug)]
struct OwnerEntry {
    owner: Owner,
    key: String,
}

impl Drop for OwnerEntry {
    fn drop(&mut self) {
        let mut holds = self.owner.holds.lock();
        // The entry may belong to a new hold already, if the owner has taken the lock again.
        if holds.get(&self.key).is_some_and(|(hold, _)| hold.strong_count() == 0) {
            holds.remove(&self.key);
        }
    }
}
