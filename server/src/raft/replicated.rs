//! What the apply loop shares with the rest of the member.

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::batch::Leadership;
use super::pending_hashes::PendingHashes;
use super::proposer::Proposer;
use super::types::LogId;
use crate::state::State;

/// A leadership that has an entry in the log, and the one that has the entry before its first.
#[derive(Clone, Copy)]
pub struct Succession {
    pub leadership: Leadership,
    pub predecessor: Option<Leadership>,
}

impl Succession {
    /// The succession that `entry` begins, if it is the first of its leadership. `previous` is the
    /// entry before it.
    pub fn begun_by(entry: LogId, previous: Option<LogId>) -> Option<Self> {
        let leadership = entry.leader_id;
        let predecessor = previous.map(|previous| previous.leader_id);
        (predecessor != Some(leadership)).then_some(Self { leadership, predecessor })
    }
}

/// This member's copy of the state, and its way to change it.
pub struct Replicated {
    /// Only the apply loop takes the write lock.
    pub state: RwLock<State>,
    pub proposer: Proposer,
    pub pending_hashes: PendingHashes,
    /// The last applied entry. It is set after the state has changed, so it may lag but never
    /// leads.
    pub(super) applied: watch::Sender<Option<LogId>>,
    last_succession: Mutex<Option<Succession>>,
}

impl Replicated {
    pub(super) fn new(state: State, proposer: Proposer) -> Self {
        Self {
            state: RwLock::new(state),
            proposer,
            pending_hashes: PendingHashes::default(),
            applied: watch::Sender::default(),
            last_succession: Mutex::default(),
        }
    }

    /// The state holds at least the entries up to this one.
    pub fn last_applied(&self) -> Option<LogId> {
        *self.applied.borrow()
    }

    /// Gives nothing unless `leadership` is the last whose first entry this member has applied.
    pub fn succession_of(&self, leadership: Leadership) -> Option<Succession> {
        self.last_succession.lock().filter(|succession| succession.leadership == leadership)
    }

    /// Notes that `entry` has been applied, right after `previous`.
    pub(super) fn note_succession(&self, previous: Option<LogId>, entry: LogId) {
        if let Some(succession) = Succession::begun_by(entry, previous) {
            *self.last_succession.lock() = Some(succession);
        }
    }

    /// A receiver that is told whenever an entry has been applied.
    pub fn watch_applied(&self) -> watch::Receiver<Option<LogId>> {
        self.applied.subscribe()
    }

    /// Waits until this entry, or any entry of a later leadership, has been applied.
    pub async fn until_applied(&self, entry: LogId) {
        let mut applied = self.watch_applied();
        applied.wait_for(|applied| *applied >= Some(entry)).await.expect("`self` holds the sender");
    }
}
