//! The leader's session tracker. An expiry can come late, but never early.
//!
//! Only the leader watches sessions' deadlines, and they are not replicated. An expiry takes effect
//! through the log, so every member removes the same ephemeral nodes at the same zxid. The tracker
//! is pure: it is given the time and the state.
//!
//! ```text
//!  untracked --tick--> touched --a whole timeout without a touch--> expiring --applied--> forgotten
//! ```
//!
//! The [lease](super::read_index#the-lease) rests on three invariants:
//!
//! 1. A session is expired only when a whole timeout has passed since it was last confirmed.
//! 2. A session is never confirmed while this member's expiry of it may still take effect, or after
//!    it has. The session is marked as expiring for as long as it is in the state, and no session
//!    returns to the state. The marks are dropped only when this member leads again and has applied
//!    an entry of the new leadership. By then each of its earlier expiries has been applied or
//!    never will be.
//! 3. A new leadership gives every session a whole timeout.
//!
//! A leader that has not ticked for a while, because it was paused or had no quorum, also restarts
//! the timeouts. The lease does not need that, but it spares the sessions whose clients could not
//! reach it.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use paddock_platform::{Moment, planted_bug};
use paddock_proto::SessionId;
use serde::{Deserialize, Serialize};

use crate::raft::Leadership;
use crate::state::State;

/// A longer gap between two ticks means that the leader was paused or had no quorum.
const MAX_TICK_GAP: Duration = Duration::from_millis(500);

/// An expiry that has not been applied by then is proposed again.
const PROPOSE_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Further expiries wait for the next tick, so that a flood of them cannot hold up the log.
const MAX_EXPIRIES_PER_TICK: usize = 1000;

#[derive(Default)]
pub struct SessionTracker {
    /// The leadership under which `sessions` was gathered.
    leadership: Option<Leadership>,
    last_tick: Moment,
    sessions: HashMap<SessionId, Tracked>,
}

#[derive(Clone, Copy)]
enum Tracked {
    TouchedAt(Moment),
    /// This is final for the leadership, because the expiry may be committed at any time.
    Expiring {
        proposed_at: Moment,
    },
}

/// The sessions that were reported alive, but whose leases have not been renewed.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unconfirmed {
    /// Sessions whose expiry has been proposed, and may or may not be committed.
    pub expiring: BTreeSet<SessionId>,
    /// Sessions that have expired or been closed, as every member will find in its log.
    pub ended: BTreeSet<SessionId>,
}

impl SessionTracker {
    /// Restarts the timeouts of these sessions, except for those that are expiring.
    pub fn touch(&mut self, alive: &[SessionId], now: Moment) {
        for session in alive {
            // An untracked session's timeout starts at the next tick, which is later still.
            if let Some(Tracked::TouchedAt(touched_at)) = self.sessions.get_mut(session) {
                debug_assert!(*touched_at <= now, "a deadline never moves closer");
                *touched_at = now;
            }
        }
    }

    /// Promises each session a whole timeout from `now`, and returns those that cannot have it.
    pub fn confirm(&mut self, alive: &[SessionId], state: &State, now: Moment) -> Unconfirmed {
        self.touch(alive, now);
        let mut unconfirmed = Unconfirmed::default();
        for &session in alive {
            let has_ended = state.session(session).is_none();
            planted_bug!(ExpiredSessionConfirmed => let has_ended = false);
            if has_ended {
                unconfirmed.ended.insert(session);
            } else if let Some(Tracked::Expiring { .. }) = self.sessions.get(&session) {
                unconfirmed.expiring.insert(session);
            }
        }
        unconfirmed
    }

    /// Returns the sessions whose expiry the leader must now propose. Call it regularly, and only
    /// while `leadership` has a quorum and `state` holds an entry of that leadership.
    pub fn tick(&mut self, leadership: Leadership, state: &State, now: Moment) -> Vec<SessionId> {
        assert!(self.leadership <= Some(leadership), "a leadership that has ended never returns");
        // A session that is forgotten here is tracked afresh below, with a whole timeout.
        if self.leadership != Some(leadership) {
            self.sessions.clear();
        } else if now.since(self.last_tick) > MAX_TICK_GAP {
            self.sessions.retain(|_, tracked| matches!(tracked, Tracked::Expiring { .. }));
        }
        self.sessions.retain(|id, _| state.session(*id).is_some());
        self.leadership = Some(leadership);
        self.last_tick = now;

        let mut overdue = Vec::new();
        for (id, session) in state.sessions() {
            let is_overdue = match *self.sessions.entry(id).or_insert(Tracked::TouchedAt(now)) {
                Tracked::TouchedAt(touched_at) => now.since(touched_at) > session.timeout(),
                Tracked::Expiring { proposed_at } => now.since(proposed_at) > PROPOSE_AGAIN_AFTER,
            };
            if is_overdue {
                overdue.push(id);
            }
        }
        // The state's sessions come in no order, and a simulated run must replay from its seed.
        overdue.sort_unstable();
        overdue.truncate(MAX_EXPIRIES_PER_TICK);
        for id in &overdue {
            self.sessions.insert(*id, Tracked::Expiring { proposed_at: now });
        }
        overdue
    }
}

#[cfg(test)]
mod tests {
    use paddock_proto::Password;

    use super::*;
    use crate::state::{Command, Outcome};

    const TIMEOUT_MS: u64 = 2000;

    fn open_session(state: &mut State) -> SessionId {
        let open = Command::OpenSession {
            ticket: 0,
            timeout_ms: TIMEOUT_MS as u32,
            arrival: Default::default(),
            password: Password::default(),
        };
        state.apply(&open, 0, &mut Outcome::default());
        SessionId(state.zxid().0)
    }

    /// A leader with one session, which it first saw at time zero.
    struct Leader {
        tracker: SessionTracker,
        state: State,
        session: SessionId,
        term: u64,
        now: Moment,
    }

    impl Leader {
        fn new() -> Self {
            let mut state = State::default();
            let session = open_session(&mut state);
            let tracker = SessionTracker::default();
            let mut leader = Self { tracker, state, session, term: 1, now: Moment::default() };
            assert!(!leader.expires_after(0));
            leader
        }

        /// Ticks once, after so long.
        fn expires_after(&mut self, millis: u64) -> bool {
            self.tick_after(millis) == [self.session]
        }

        fn tick_after(&mut self, millis: u64) -> Vec<SessionId> {
            self.now = self.now + Duration::from_millis(millis);
            let leadership = Leadership { term: self.term, node_id: Default::default() };
            self.tracker.tick(leadership, &self.state, self.now)
        }

        /// Ticks every 100 ms, and says how long it was until the session was expired.
        fn millis_until_expiry(&mut self) -> u64 {
            (1..100).find(|_| self.expires_after(100)).unwrap() * 100
        }

        fn confirms(&mut self) -> bool {
            self.tracker.confirm(&[self.session], &self.state, self.now) == Unconfirmed::default()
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

    #[test]
    fn a_touch_does_not_save_a_session_whose_expiry_has_been_proposed() {
        let mut leader = Leader::new();
        leader.millis_until_expiry();
        leader.tracker.touch(&[leader.session], leader.now);
        assert!(!leader.confirms());
    }

    #[test]
    fn an_expiry_that_is_not_applied_is_proposed_again() {
        let mut leader = Leader::new();
        leader.millis_until_expiry();
        assert_eq!(leader.millis_until_expiry(), PROPOSE_AGAIN_AFTER.as_millis() as u64 + 100);
    }

    #[test]
    fn a_flood_of_expiries_is_spread_over_ticks_and_the_rest_can_still_be_confirmed() {
        let mut leader = Leader::new();
        let last =
            (0..MAX_EXPIRIES_PER_TICK).map(|_| open_session(&mut leader.state)).max().unwrap();
        leader.tick_after(0);
        let first_expiries = (0..100).map(|_| leader.tick_after(100)).find(|due| !due.is_empty());
        assert_eq!(first_expiries.unwrap().len(), MAX_EXPIRIES_PER_TICK);

        leader.session = last;
        assert!(leader.confirms());
        assert_eq!(leader.tick_after(100), []);
    }
}
