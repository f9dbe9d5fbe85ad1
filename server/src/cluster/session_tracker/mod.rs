//! The leader's session tracker. An expiry can come late, but never early.
//!
//! Only the leader watches sessions' deadlines, and they are not replicated. An expiry takes effect
//! through the log, so every member removes the same ephemeral nodes at the same zxid. The tracker
//! is pure: it is given the time and the state.
//!
//! ```text
//!  untracked --tick--> untouched --touch--> touched
//!                          |                   |
//!                          +--a whole timeout--+--> expiring --applied--> forgotten
//! ```
//!
//! The [lease](super::read_index#the-lease) rests on three invariants:
//!
//! 1. A session's *idle time* is never longer than the time since any ReadIndex began that has
//!    confirmed it, under this leadership or an earlier one. It is expired only when its idle time
//!    has reached its timeout.
//! 2. A session is never confirmed while this member's expiry of it may still take effect, or after
//!    it has. The session is marked as expiring for as long as it is in the state, and no session
//!    returns to the state. The marks are dropped only when the leadership confirms nothing more.
//!    A later one begins only when it has applied an entry of its own, and by then each earlier
//!    expiry has been applied or never will be.
//! 3. A leadership that has given up its [`IdleTimes`] confirms nothing more.
//!
//! # A new leadership
//!
//! Idle times start from zero, which keeps invariant 1 because the election came after every
//! earlier confirming ReadIndex began. After a planned transfer they go on from the old leader's
//! instead. Those keep invariant 1 for that leadership and all before it, and still do later, by
//! invariant 3. So they are used only if no other leadership can have confirmed anything since. The
//! log shows that: a leadership confirms only once an entry of its own is committed, so the new
//! leader's first entry must come right after one of the old leader's.
//!
//! # A lost quorum
//!
//! Members turn their clients away while there is no quorum, and those then back off. So after such
//! an outage no session expires for as long again, or for its whole timeout if that is less. The
//! lease does not need that.
//!
//! # The cost
//!
//! A touch only notes the time. Each session waits in a queue for the deadline that it had when it
//! was last examined, so a tick meets only sessions that are new or may be due, and a bounded
//! number of those.

mod clock;
#[cfg(test)]
mod hashing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;
use std::{mem, vec};

use paddock_platform::{Moment, planted_bug, rare_state};
use paddock_proto::SessionId;
use serde::{Deserialize, Serialize};

use crate::raft::{IdleTimes, Leadership, Succession};
use crate::state::{State, work};
use clock::{Reading, ServingClock};

/// An expiry that has not been applied by then is proposed again.
const PROPOSE_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// A session that has been closed is forgotten within this time, however long its timeout was.
const EXAMINE_WITHIN: Duration = Duration::from_secs(60);

/// Further expiries wait for the next tick, so that a flood of them cannot hold up the log.
const MAX_EXPIRIES_PER_TICK: usize = 1000;

/// A session whose end takes more [work] than this is costly. Costly sessions are expired at no
/// more than so much work a tick on average, and the others do not wait for them.
const COSTLY_WORK: usize = 8 * work::NODE;
const COSTLY_WORK_PER_TICK: usize = 16 << 20;

/// A costly session that has to wait is examined again at the next tick.
const COSTLY_WAIT: Duration = Duration::from_millis(1);

/// Each step of a tick stops after this many sessions, so that it cannot hold up the runtime.
const MAX_SESSIONS_PER_STEP: usize = 10_000;

#[derive(Default)]
#[cfg_attr(test, derive(Clone))]
pub struct SessionTracker {
    /// The latest leadership of this member that the tracker has seen.
    leadership: Option<Leadership>,
    /// What that leadership knows, until it gives up its idle times.
    deadlines: Option<Deadlines>,
    /// The idle times of the latest leadership that has offered any.
    offered: Option<IdleTimes>,
}

#[derive(Default)]
#[cfg_attr(test, derive(Clone))]
struct Deadlines {
    clock: ServingClock,
    sessions: BTreeMap<SessionId, Tracked>,
    /// Each tracked session, under its [`Tracked::examine_at`].
    queue: BTreeSet<(Reading, SessionId)>,
    /// Every session of the state up to this id has been tracked. Later sessions have higher ids.
    tracked_through: SessionId,
    /// The predecessor's idle times that are not yet in `sessions`, and when they were accepted.
    inherited: vec::IntoIter<(SessionId, u32)>,
    inherited_at: Reading,
    /// The work of costly expiries and closes that the ticks so far have not made up for.
    costly_work: usize,
    /// When the leader found that it had no quorum, unless it has ticked with one since.
    quorum_lost_at: Option<Moment>,
    /// The time after the last lost quorum in which clients may still be finding their way back.
    grace: Range<Reading>,
}

#[derive(Clone, Copy)]
#[cfg_attr(test, derive(Hash))]
struct Tracked {
    idle_since: Reading,
    examine_at: Reading,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(test, derive(Hash))]
enum Phase {
    /// This leadership has not heard from the session, so its predecessor's idle time holds.
    Untouched,
    Touched,
    /// This is final for the leadership, because the expiry may be committed at any time.
    Expiring,
}

/// The sessions that were reported alive, but whose leases have not been renewed.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(Clone, Hash))]
pub struct Unconfirmed {
    /// Sessions whose expiry has been proposed, and may or may not be committed.
    pub expiring: BTreeSet<SessionId>,
    /// Sessions that have expired or been closed, as every member will find in its log.
    pub ended: BTreeSet<SessionId>,
}

impl Unconfirmed {
    pub fn contains(&self, session: SessionId) -> bool {
        planted_bug!(UnconfirmedResumeLeased => return false);
        self.expiring.contains(&session) || self.ended.contains(&session)
    }
}

/// The sessions whose expiry the leader must propose.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Overdue {
    pub new: Vec<SessionId>,
    /// Sessions whose expiry has been proposed before, and may have been lost.
    pub repeated: Vec<SessionId>,
}

impl SessionTracker {
    /// Restarts the timeouts of these sessions, except for those that are expiring.
    pub fn touch(&mut self, alive: &[SessionId], now: Moment) {
        if let Some(deadlines) = &mut self.deadlines {
            deadlines.touch(alive, now);
        }
    }

    /// Promises each session a whole timeout from `now`, and returns those that cannot have it. It
    /// gives nothing if `leadership` may confirm no more. `state` must hold an entry of
    /// `leadership`.
    pub fn confirm(
        &mut self,
        leadership: Leadership,
        alive: &[SessionId],
        state: &State,
        now: Moment,
    ) -> Option<Unconfirmed> {
        let deadlines = self.deadlines_of(leadership, now)?;
        deadlines.touch(alive, now);
        let mut unconfirmed = Unconfirmed::default();
        for &session in alive {
            let has_ended = state.session(session).is_none();
            planted_bug!(ExpiredSessionConfirmed => if has_ended { continue });
            if has_ended {
                unconfirmed.ended.insert(session);
            } else if deadlines.sessions[&session].phase == Phase::Expiring {
                unconfirmed.expiring.insert(session);
            }
        }
        Some(unconfirmed)
    }

    /// Decides which sessions expire. Call it regularly, and only while the leadership has a quorum
    /// and `state` holds an entry of it.
    pub fn tick(&mut self, applied: Succession, state: &State, now: Moment) -> Overdue {
        let inherited = self.offered.take_if(|offered| {
            let is_predecessors = Some(offered.leadership) == applied.predecessor;
            planted_bug!(StaleIdleTimes => let is_predecessors = offered.leadership < applied.leadership);
            is_predecessors
        });
        let Some(deadlines) = self.deadlines_of(applied.leadership, now) else {
            return Overdue::default();
        };
        let now = deadlines.advance_to(now);
        if let Some(inherited) = inherited {
            rare_state!(IdleTimesInherited);
            deadlines.inherited = inherited.idle_ms.into_iter();
            deadlines.inherited_at = now;
        }
        deadlines.track_inherited(now);
        deadlines.track_new(state, now);
        deadlines.find_overdue(state, now)
    }

    /// Whether a [costly close](super::closes) may be proposed, which then counts like a
    /// costly expiry. Expiries go first, since each tick makes room and uses it in one step.
    pub fn permit_close(&mut self, work: usize) -> bool {
        let Some(Deadlines { costly_work, .. }) = &mut self.deadlines else { return false };
        let has_room = *costly_work < COSTLY_WORK_PER_TICK;
        if has_room {
            *costly_work = costly_work.saturating_add(work);
        }
        has_room
    }

    /// Takes the place of [`SessionTracker::tick`] while this member leads no quorum.
    pub fn tick_without_quorum(&mut self, now: Moment) {
        if let Some(deadlines) = &mut self.deadlines {
            deadlines.quorum_lost_at.get_or_insert(now);
        }
    }

    /// Ends `leadership`'s right to confirm sessions, and returns its idle times for a successor.
    pub fn give_up(&mut self, leadership: Leadership, now: Moment) -> Option<IdleTimes> {
        let deadlines = self.deadlines.take_if(|_| self.leadership == Some(leadership))?;
        let now = deadlines.clock.read(now);
        let idle_ms = deadlines.sessions.into_iter().map(|(id, tracked)| {
            // Rounding down can only make an expiry later.
            (id, now.since(tracked.idle_since).as_millis().try_into().unwrap_or(u32::MAX))
        });
        Some(IdleTimes { leadership, idle_ms: idle_ms.collect() })
    }

    /// Keeps the idle times that a leadership has given up, in case this member succeeds it.
    pub fn offer(&mut self, idle_times: IdleTimes) {
        if self.offered.as_ref().is_none_or(|offered| offered.leadership < idle_times.leadership) {
            self.offered = Some(idle_times);
        }
    }

    /// Gives nothing if `leadership` has given up its idle times, or a later one has begun.
    fn deadlines_of(&mut self, leadership: Leadership, now: Moment) -> Option<&mut Deadlines> {
        if self.leadership < Some(leadership) {
            self.leadership = Some(leadership);
            planted_bug!(OldDeadlinesKept => if self.deadlines.is_some() {
                return self.deadlines.as_mut();
            });
            self.deadlines =
                Some(Deadlines { clock: ServingClock::start(now), ..Deadlines::default() });
        }
        self.deadlines.as_mut().filter(|_| self.leadership == Some(leadership))
    }
}

impl Deadlines {
    fn advance_to(&mut self, now: Moment) -> Reading {
        let reading = self.clock.tick(now);
        if let Some(lost_at) = self.quorum_lost_at.take() {
            rare_state!(QuorumRegained);
            let end = reading + now.since(lost_at);
            if end > self.grace.end {
                self.grace = reading..end;
            }
        }
        reading
    }

    fn touch(&mut self, alive: &[SessionId], now: Moment) {
        let now = self.clock.read(now);
        for &id in alive {
            let tracked = self.track(id, now);
            if tracked.phase != Phase::Expiring {
                debug_assert!(tracked.idle_since <= now, "a touch never moves a deadline closer");
                tracked.idle_since = now;
                tracked.phase = Phase::Touched;
            }
        }
    }

    /// Finds a session. One that is not tracked yet is idle from `now`, and is examined soon.
    fn track(&mut self, id: SessionId, now: Reading) -> &mut Tracked {
        self.sessions.entry(id).or_insert_with(|| {
            self.queue.insert((now, id));
            Tracked { idle_since: now, examine_at: now, phase: Phase::Untouched }
        })
    }

    fn track_new(&mut self, state: &State, now: Reading) {
        for id in state.session_ids_after(self.tracked_through).take(MAX_SESSIONS_PER_STEP) {
            self.track(id, now);
            self.tracked_through = id;
        }
    }

    fn track_inherited(&mut self, now: Reading) {
        let mut inherited = mem::take(&mut self.inherited);
        for (id, idle_ms) in inherited.by_ref().take(MAX_SESSIONS_PER_STEP) {
            let idle_since = self.inherited_at - Duration::from_millis(idle_ms.into());
            let tracked = self.track(id, now);
            if tracked.phase == Phase::Untouched {
                tracked.idle_since = idle_since;
                let was_queued_at = mem::replace(&mut tracked.examine_at, now);
                self.queue.remove(&(was_queued_at, id));
                self.queue.insert((now, id));
            }
        }
        if inherited.len() > 0 {
            self.inherited = inherited;
        }
    }

    fn find_overdue(&mut self, state: &State, now: Reading) -> Overdue {
        let mut overdue = Overdue::default();
        self.costly_work = self.costly_work.saturating_sub(COSTLY_WORK_PER_TICK);
        for _ in 0..MAX_SESSIONS_PER_STEP {
            let is_full = overdue.new.len() + overdue.repeated.len() == MAX_EXPIRIES_PER_TICK;
            if is_full || self.queue.first().is_none_or(|(examine_at, _)| *examine_at > now) {
                break;
            }
            let (_, id) = self.queue.pop_first().expect("the queue has a first session");
            let Some(session) = state.session(id) else {
                self.sessions.remove(&id);
                continue;
            };
            let tracked = self.sessions.get_mut(&id).expect("a queued session is tracked");
            // The timeout is read afresh, because a resumed session may have a longer one.
            let timeout = session.timeout();
            let end_of_grace = self.grace.end.min(self.grace.start + timeout);
            let deadline = end_of_grace.max(tracked.idle_since + timeout);
            if tracked.phase == Phase::Expiring {
                overdue.repeated.push(id);
            } else if deadline <= now {
                let work = work::of_session_end(state.tree(), id);
                let is_costly = work > COSTLY_WORK;
                if !is_costly || self.costly_work < COSTLY_WORK_PER_TICK {
                    self.costly_work += if is_costly { work } else { 0 };
                    overdue.new.push(id);
                    tracked.phase = Phase::Expiring;
                }
            }
            tracked.examine_at = match tracked.phase {
                Phase::Expiring => now + PROPOSE_AGAIN_AFTER,
                _ if deadline <= now => now + COSTLY_WAIT,
                Phase::Untouched | Phase::Touched => deadline.min(now + EXAMINE_WITHIN),
            };
            self.queue.insert((tracked.examine_at, id));
        }
        overdue
    }
}
