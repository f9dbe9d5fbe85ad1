//! Lets the model checker tell trackers apart. The patterns name every field, so none is missed.

use std::hash::{Hash, Hasher};

use super::{Deadlines, SessionTracker};
use crate::raft::{IdleTimes, Leadership};

impl Hash for SessionTracker {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self { leadership, deadlines, offered } = self;
        let leadership = leadership.map(|Leadership { term, node_id }| (term, node_id));
        (leadership, deadlines, offered).hash(hasher);
    }
}

impl Hash for Deadlines {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // The queue follows from the sessions.
        let Self {
            clock,
            sessions,
            queue: _,
            tracked_through,
            inherited,
            inherited_at,
            costly_work,
            quorum_lost_at,
            grace,
        } = self;
        (clock, sessions, tracked_through, inherited.as_slice(), inherited_at).hash(hasher);
        (costly_work, quorum_lost_at, grace).hash(hasher);
    }
}

impl Hash for IdleTimes {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self { leadership: Leadership { term, node_id }, idle_ms } = self;
        (term, node_id, idle_ms).hash(hasher);
    }
}
