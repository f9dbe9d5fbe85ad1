//! The leader's view of which sessions are alive. Expiry can come late, but never early.
//!
//! Deadlines are not replicated. A leader gives every session a whole timeout when it is elected,
//! when it regains its quorum and when it wakes from a pause, since clients could not reach it then.

use std::time::Duration;

use foldhash::HashMap;
use paddock_platform::Moment;
use paddock_proto::SessionId;

use super::types::Leadership;
use crate::state::State;

/// A longer gap between two looks at the deadlines is a pause or a lost quorum.
const LONGEST_GAP: Duration = Duration::from_millis(500);

/// An expiry that has not been applied by then is proposed again.
const PROPOSE_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// More expiries than this wait for the next look, so that a flood cannot hold up the log.
const EXPIRIES_PER_LOOK: usize = 1000;

#[derive(Default)]
pub struct Deadlines {
    leadership: Option<Leadership>,
    last_look: Moment,
    sessions: HashMap<SessionId, Life>,
}

#[derive(Clone, Copy)]
enum Life {
    SeenAt(Moment),
    /// Final for this leadership, because the expiry may be committed at any time.
    ExpiryProposedAt(Moment),
}

impl Deadlines {
    /// Records signs of life. Returns the sessions for which they come too late.
    pub fn renew(&mut self, alive: &[SessionId], now: Moment) -> Vec<SessionId> {
        let mut expiring = Vec::new();
        for session in alive {
            match self.sessions.get_mut(session) {
                Some(Life::SeenAt(seen)) => *seen = now,
                Some(Life::ExpiryProposedAt(_)) => expiring.push(*session),
                // Its timeout starts at the first look that finds it, which is later still.
                None => {}
            }
        }
        expiring
    }

    /// Returns the sessions to expire. Call it regularly, and only while `leadership` has a quorum.
    pub fn look(&mut self, leadership: Leadership, state: &State, now: Moment) -> Vec<SessionId> {
        if self.leadership.replace(leadership) != Some(leadership) {
            self.sessions.clear();
        }
        let was_away = now.since(self.last_look) > LONGEST_GAP;
        self.last_look = now;
        self.sessions.retain(|id, life| match life {
            Life::SeenAt(_) if was_away => false,
            _ => state.session(*id).is_some(),
        });

        let mut overdue = Vec::new();
        for (id, session) in state.sessions() {
            let is_overdue = match *self.sessions.entry(id).or_insert(Life::SeenAt(now)) {
                Life::SeenAt(seen) => now.since(seen) > session.timeout(),
                Life::ExpiryProposedAt(proposed) => now.since(proposed) > PROPOSE_AGAIN_AFTER,
            };
            overdue.extend(is_overdue.then_some(id));
        }
        overdue.sort_unstable();
        overdue.truncate(EXPIRIES_PER_LOOK);
        self.sessions.extend(overdue.iter().map(|id| (*id, Life::ExpiryProposedAt(now))));
        overdue
    }
}
