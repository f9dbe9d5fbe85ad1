//! Snapshots of the state that wait to be hashed.
//!
//! Members' state hashes can be compared only at one zxid. So the request for them goes through the
//! log, and each member keeps a copy-on-write snapshot as of that command until it is asked.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::state::StateSnapshot;

/// How long a request waits for its command to be applied, and a snapshot waits for its request.
const WAIT: Duration = Duration::from_secs(3);

/// A snapshot keeps old znodes in memory, so beyond this many the oldest is dropped.
const MAX_PENDING: usize = 4;

/// Newest first.
#[derive(Default)]
pub struct PendingHashes(watch::Sender<VecDeque<Pending>>);

struct Pending {
    request_id: u64,
    taken_at: Instant,
    snapshot: StateSnapshot,
}

impl PendingHashes {
    /// Returns the snapshot that has made room, if one had to.
    pub(super) fn keep(&self, request_id: u64, snapshot: StateSnapshot) -> Option<StateSnapshot> {
        let mut oldest = None;
        self.0.send_modify(|all| {
            all.push_front(Pending { request_id, taken_at: Instant::now(), snapshot });
            oldest = all.remove(MAX_PENDING);
        });
        oldest.map(|pending| pending.snapshot)
    }

    /// Waits until the command with this id has been applied, and takes its snapshot.
    pub async fn take(&self, request_id: u64) -> Option<StateSnapshot> {
        let position = |all: &VecDeque<Pending>| {
            all.iter().position(|pending| pending.request_id == request_id)
        };
        let mut changes = self.0.subscribe();
        timeout(WAIT, changes.wait_for(|all| position(all).is_some())).await.ok()?.ok()?;

        let mut taken = None;
        self.0.send_modify(|all| taken = position(all).and_then(|index| all.remove(index)));
        taken.map(|pending| pending.snapshot)
    }

    /// Takes the oldest snapshot, if nobody has come for it in time.
    pub fn take_stale(&self) -> Option<StateSnapshot> {
        let mut stale = None;
        self.0.send_if_modified(|all| {
            stale = all.pop_back_if(|pending| pending.taken_at.elapsed() >= WAIT);
            // Nobody waits for a removal, so nobody is woken.
            false
        });
        stale.map(|pending| pending.snapshot)
    }
}
