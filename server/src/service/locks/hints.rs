//! The successor's side of an early hand-off: when a hint may be acted on, and whom it is for.

use paddock_platform::planted_bug;
use paddock_proto::SessionId;

use crate::raft::HandOffHint;
use crate::state::{Kind, State};

/// Early hints beyond this many are dropped, which only leaves their grants to the commit.
const MAX_EARLY_HINTS: usize = 4096;

/// Whether this member has applied all that the holder's member had. Before that, the successor
/// could read from this member and miss the last holder's writes.
pub fn is_due(hint: &HandOffHint, state: &State) -> bool {
    planted_bug!(HandOffAheadOfState => return true);
    hint.as_of <= state.zxid()
}

/// The session whose contender a hint names, unless that znode has gone. A later znode at the same
/// path has another czxid, and may be far from its turn.
pub fn recipient(hint: &HandOffHint, state: &State) -> Option<SessionId> {
    let tree = state.tree();
    let meta = tree[tree.find(&hint.path)?].meta;
    match meta.kind {
        Kind::Ephemeral(owner) if meta.czxid == hint.czxid => Some(owner),
        _ => None,
    }
}

/// The hints that came before they were due.
#[derive(Default)]
pub struct EarlyHints(Vec<HandOffHint>);

impl EarlyHints {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keep(&mut self, hint: HandOffHint) {
        if self.0.len() < MAX_EARLY_HINTS {
            self.0.push(hint);
        }
    }

    pub fn take_due(&mut self, state: &State) -> Vec<HandOffHint> {
        self.0.extract_if(.., |hint| is_due(hint, state)).collect()
    }
}
