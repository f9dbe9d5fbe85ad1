//! The leader's session tracker. Expiry can come late, but never early.
//!
//! Deadlines are not replicated. The [lease](super::barrier) rests on three invariants:
//!
//! 1. A session is expired only when a whole timeout has passed since it was last confirmed.
//! 2. Once its expiry has been proposed, a session is never confirmed under that leadership. It is
//!    marked as expiring for as long as it is in the state, and no session returns to the state.
//! 3. A new leadership gives every session a whole timeout. So does a leader that regains its quorum
//!    or wakes from a pause, since clients could not reach it then.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use paddock_platform::{Bug, Moment};
use paddock_proto::SessionId;
use serde::{Deserialize, Serialize};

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

/// The sessions that were reported alive, and whose leases are not renewed.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unconfirmed {
    /// Their expiry has been proposed, and may or may not be committed.
    pub expiring: BTreeSet<SessionId>,
    /// They have expired or been closed, as every member will find in its log.
    pub ended: BTreeSet<SessionId>,
}

impl Deadlines {
    /// Restarts the timeouts of these sessions, unless it is too late for that.
    pub fn touch(&mut self, alive: &[SessionId], now: Moment) {
        for session in alive {
            // An untracked session's timeout starts at the first look that finds it, later still.
            if let Some(Life::SeenAt(seen)) = self.sessions.get_mut(session) {
                debug_assert!(*seen <= now, "a deadline never moves closer");
                *seen = now;
            }
        }
    }

    /// Promises each session a whole timeout from `now`, and returns those that cannot have it.
    pub fn confirm(&mut self, alive: &[SessionId], state: &State, now: Moment) -> Unconfirmed {
        self.touch(alive, now);
        let mut unconfirmed = Unconfirmed::default();
        for &session in alive {
            if state.session(session).is_none() && !Bug::ExpiredSessionConfirmed.is_planted() {
                unconfirmed.ended.insert(session);
            } else if let Some(Life::ExpiryProposedAt(_)) = self.sessions.get(&session) {
                unconfirmed.expiring.insert(session);
            }
        }
        unconfirmed
    }

    /// Returns the sessions to expire. Call it regularly, and only while `leadership` has a quorum.
    pub fn look(&mut self, leadership: Leadership, state: &State, now: Moment) -> Vec<SessionId> {
        assert!(self.leadership <= Some(leadership), "a leadership that has ended never returns");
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

#[cfg(test)]
mod tests {
    use paddock_proto::Password;

    use super::*;
    use crate::state::{Command, Outcome};

    const TIMEOUT_MS: u64 = 2000;

    /// A leader with one session, which it first saw at time zero.
    struct Leader {
        deadlines: Deadlines,
        state: State,
        session: SessionId,
        term: u64,
        now: Moment,
    }

    impl Leader {
        fn new() -> Self {
            let mut state = State::default();
            let open = Command::OpenSession {
                ticket: 0,
                timeout_ms: TIMEOUT_MS as u32,
                arrival: Default::default(),
                password: Password::default(),
            };
            state.apply(&open, 0, &mut Outcome::default());
            let session = SessionId(state.zxid().0);
            let deadlines = Deadlines::default();
            let mut leader = Self { deadlines, state, session, term: 1, now: Moment::default() };
            assert!(!leader.expires_after(0));
            leader
        }

        /// Looks once, after so long.
        fn expires_after(&mut self, millis: u64) -> bool {
            self.now = self.now + Duration::from_millis(millis);
            let leadership = Leadership { term: self.term, node_id: Default::default() };
            self.deadlines.look(leadership, &self.state, self.now) == [self.session]
        }

        /// Looks every 100 ms, and says how long it was until the session was expired.
        fn millis_until_expiry(&mut self) -> u64 {
            (1..100).find(|_| self.expires_after(100)).unwrap() * 100
        }

        fn confirms(&mut self) -> bool {
            self.deadlines.confirm(&[self.session], &self.state, self.now) == Unconfirmed::default()
        }
    }

    #[test]
    fn a_confirmed_session_has_a_whole_timeout() {
        let mut leader = Leader::new();
        assert!(!leader.expires_after(400) && leader.confirms());
        assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS + 100);
    }

    #[test]
    fn a_session_is_never_confirmed_once_its_expiry_has_been_proposed() {
        let mut leader = Leader::new();
        leader.millis_until_expiry();
        assert!(!leader.confirms(), "while the expiry is on its way");
        leader.expires_after(600);
        assert!(!leader.confirms(), "after a pause");
        leader.state.apply(&Command::ExpireSession(leader.session), 0, &mut Outcome::default());
        assert!(!leader.confirms(), "once it has been applied");
        leader.expires_after(100);
        assert!(!leader.confirms(), "once the tracker has forgotten the session");
    }

    #[test]
    fn a_new_leadership_and_a_pause_each_give_a_whole_timeout() {
        let mut leader = Leader::new();
        assert!(!leader.expires_after(10 * TIMEOUT_MS));
        assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS + 100);
        leader.term += 1;
        assert!(!leader.expires_after(0) && leader.confirms());
        assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS + 100);
    }
}
