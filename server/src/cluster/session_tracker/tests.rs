use paddock_proto::{Acl, Password, Zxid};

use super::clock::MAX_TICK_GAP;
use super::*;
use crate::state::{Command, Kind, Meta, Outcome};

const TIMEOUT_MS: u64 = 2000;
const TICK_MS: u64 = 100;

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

fn leadership(term: u64) -> Leadership {
    Leadership { term, node_id: Default::default() }
}

/// A leader with one session, which it first saw at time zero. In the log, each term follows the
/// one before it.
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
        self.tick_after(millis).new == [self.session]
    }

    fn tick_after(&mut self, millis: u64) -> Overdue {
        self.now = self.now + Duration::from_millis(millis);
        let predecessor = Some(leadership(self.term - 1));
        let applied = Succession { leadership: leadership(self.term), predecessor };
        self.tracker.tick(applied, &self.state, self.now)
    }

    /// Keeps ticking for so long, and checks that nothing expires.
    fn serve_for(&mut self, millis: u64) {
        for _ in 0..millis / TICK_MS {
            assert_eq!(self.tick_after(TICK_MS), Overdue::default());
        }
    }

    /// Keeps ticking, and says how long it was until the session was expired.
    fn millis_until_expiry(&mut self) -> u64 {
        (1..100).find(|_| self.expires_after(TICK_MS)).unwrap() * TICK_MS
    }

    fn confirms(&mut self) -> bool {
        let leadership = leadership(self.term);
        let answer = self.tracker.confirm(leadership, &[self.session], &self.state, self.now);
        answer == Some(Unconfirmed::default())
    }

    fn give_up(&mut self) -> IdleTimes {
        self.tracker.give_up(leadership(self.term), self.now).unwrap()
    }

    /// Goes on as another member, whose clock reads quite differently, and ticks once.
    fn become_leader_of(&mut self, term: u64) {
        self.tracker = SessionTracker::default();
        self.term = term;
        self.now = Moment::default() + Duration::from_secs(1000 / term);
        assert!(!self.expires_after(0));
    }

    fn inherit(&mut self, idle_times: IdleTimes) {
        self.tracker.offer(idle_times);
        assert!(!self.expires_after(0));
    }
}

#[test]
fn a_confirmed_session_has_a_whole_timeout() {
    let mut leader = Leader::new();
    leader.serve_for(400);
    assert!(leader.confirms());
    assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS);
}

#[test]
fn a_session_is_never_confirmed_once_its_expiry_has_been_proposed() {
    let mut leader = Leader::new();
    leader.millis_until_expiry();
    assert!(!leader.confirms(), "while the expiry is on its way");
    leader.tracker.touch(&[leader.session], leader.now);
    assert!(!leader.confirms(), "after a touch");
    leader.expires_after(600);
    assert!(!leader.confirms(), "after a pause");
    leader.state.apply(&Command::ExpireSession(leader.session), 0, &mut Outcome::default());
    assert!(!leader.confirms(), "once it has been applied");
    leader.serve_for(TIMEOUT_MS);
    assert!(leader.tracker.deadlines.as_ref().unwrap().sessions.is_empty());
    assert!(!leader.confirms(), "once the tracker has forgotten the session");
}

#[test]
fn a_session_that_is_confirmed_before_a_leaders_first_tick_has_no_more_than_a_timeout() {
    let mut leader = Leader::new();
    leader.serve_for(400);
    leader.term += 1;
    assert!(leader.confirms());
    assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS);
}

#[test]
fn a_touch_keeps_a_session_from_expiring_while_the_quorum_answers() {
    let mut leader = Leader::new();
    leader.serve_for(TIMEOUT_MS - TICK_MS);
    leader.tracker.touch(&[leader.session], leader.now);
    assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS);
}

#[test]
fn a_session_is_unconfirmed_if_it_is_expiring_or_has_ended() {
    let [expiring, ended, alive] = [1, 2, 3].map(SessionId);
    let unconfirmed = Unconfirmed { expiring: [expiring].into(), ended: [ended].into() };
    assert_eq!([expiring, ended, alive].map(|id| unconfirmed.contains(id)), [true, true, false]);
}

#[test]
fn a_session_is_not_examined_again_before_its_deadline() {
    let leader = Leader::new();
    let deadline = Reading::default() + Duration::from_millis(TIMEOUT_MS);
    assert_eq!(leader.tracker.deadlines.unwrap().queue, [(deadline, leader.session)].into());
}

#[test]
fn a_pause_shifts_a_deadline_by_its_length() {
    let mut leader = Leader::new();
    leader.serve_for(1000);
    assert!(!leader.expires_after(10 * TIMEOUT_MS));
    assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS - 1000 - MAX_TICK_GAP.as_millis() as u64);
}

#[test]
fn a_session_that_is_confirmed_right_after_a_pause_has_a_whole_timeout() {
    let mut leader = Leader::new();
    leader.now = leader.now + Duration::from_secs(60);
    assert!(leader.confirms() && !leader.expires_after(0));
    assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS);
}

#[test]
fn clients_have_as_long_to_come_back_as_the_quorum_was_lost_but_at_most_a_timeout() {
    for (outage_ms, left_ms) in [(300, 800), (1500, 1500), (60_000, TIMEOUT_MS)] {
        let mut leader = Leader::new();
        leader.serve_for(1000);
        leader.tracker.tick_without_quorum(leader.now);
        assert!(!leader.expires_after(outage_ms));
        assert_eq!(leader.millis_until_expiry(), left_ms);
    }
}

#[test]
fn an_unplanned_election_gives_a_whole_timeout_even_to_an_expiring_session() {
    let mut leader = Leader::new();
    leader.millis_until_expiry();
    leader.term += 1;
    assert!(!leader.expires_after(0));
    assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS);
}

#[test]
fn idle_time_adds_up_over_transfers() {
    let mut leader = Leader::new();
    for term in 2..=4 {
        leader.serve_for(500);
        let idle_times = leader.give_up();
        leader.become_leader_of(term);
        leader.inherit(idle_times);
    }
    assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS - 3 * 500);
}

#[test]
fn a_leadership_that_has_given_up_confirms_and_expires_nothing_but_the_next_one_does() {
    let mut leader = Leader::new();
    leader.give_up();
    assert!(!leader.confirms());
    leader.serve_for(2 * TIMEOUT_MS);
    leader.term += 1;
    assert!(leader.confirms());
    leader.term -= 1;
    assert!(!leader.confirms());
    assert!(leader.tracker.give_up(leadership(leader.term), leader.now).is_none());
}

#[test]
fn idle_times_are_not_used_if_another_leadership_came_between() {
    let mut leader = Leader::new();
    leader.serve_for(1500);
    let idle_times = leader.give_up();
    leader.become_leader_of(3);
    leader.inherit(idle_times);
    assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS);
}

#[test]
fn a_leader_that_returns_after_a_transfer_uses_its_idle_times_unless_another_member_won_it() {
    for (term, left_ms) in [(2, TIMEOUT_MS - 1500), (3, TIMEOUT_MS)] {
        let mut leader = Leader::new();
        leader.serve_for(1500);
        let idle_times = leader.give_up();
        leader.term = term;
        leader.inherit(idle_times);
        assert_eq!(leader.millis_until_expiry(), left_ms);
    }
}

#[test]
fn idle_times_that_come_late_do_not_shorten_the_successors_own_promise() {
    let mut leader = Leader::new();
    leader.serve_for(1500);
    let idle_times = leader.give_up();
    leader.become_leader_of(2);
    assert!(leader.confirms());
    leader.inherit(idle_times);
    assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS);
}

#[test]
fn the_latest_leaderships_idle_times_are_kept_in_whichever_order_they_come() {
    for terms in [[1, 2], [2, 1]] {
        let mut leader = Leader::new();
        leader.become_leader_of(3);
        for term in terms {
            let idle_ms = vec![(leader.session, 500)];
            leader.tracker.offer(IdleTimes { leadership: leadership(term), idle_ms });
        }
        assert!(!leader.expires_after(0));
        assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS - 500);
    }
}

#[test]
fn a_crowds_idle_times_are_taken_up_over_several_ticks() {
    let mut leader = Leader::new();
    leader.become_leader_of(2);
    let ended = (1..=MAX_SESSIONS_PER_STEP as u64).map(|later| leader.session.0 + later);
    let idle_ms = ended.map(SessionId).chain([leader.session]).map(|id| (id, 500)).collect();
    leader.inherit(IdleTimes { leadership: leadership(1), idle_ms });
    assert_eq!(leader.millis_until_expiry(), TIMEOUT_MS - 500);
}

#[test]
fn an_expiry_that_is_not_applied_is_proposed_again() {
    let mut leader = Leader::new();
    leader.millis_until_expiry();
    leader.serve_for(PROPOSE_AGAIN_AFTER.as_millis() as u64 - TICK_MS);
    assert_eq!(leader.tick_after(TICK_MS), Overdue { new: vec![], repeated: vec![leader.session] });
}

#[test]
fn a_crowd_is_tracked_and_expired_over_several_ticks_and_the_rest_can_still_be_confirmed() {
    let mut leader = Leader::new();
    let last = (0..=MAX_SESSIONS_PER_STEP).map(|_| open_session(&mut leader.state)).max().unwrap();
    leader.tick_after(0);
    assert!(!leader.tracker.deadlines.as_ref().unwrap().sessions.contains_key(&last));

    leader.serve_for(TIMEOUT_MS - TICK_MS);
    assert_eq!(leader.tick_after(TICK_MS).new.len(), MAX_EXPIRIES_PER_TICK);
    leader.session = last;
    assert!(leader.confirms());
    let later: usize = (0..15).map(|_| leader.tick_after(TICK_MS).new.len()).sum();
    assert_eq!(MAX_EXPIRIES_PER_TICK + later, leader.state.sessions().len() - 1);
}

#[test]
fn sessions_with_many_ephemeral_nodes_expire_one_after_another_and_hold_up_no_other() {
    let mut leader = Leader::new();
    let costly = [leader.session, open_session(&mut leader.state)];
    let cheap = open_session(&mut leader.state);
    let mut insert = |path: &str, kind| {
        assert!(leader.state.insert(path, None, &Acl::open(), Meta::new(kind, Zxid(1), 0)).is_ok());
    };
    let parent = format!("/{}", "p".repeat(16_000));
    insert(&parent, Kind::Persistent);
    for session in costly {
        for number in 0..600 {
            insert(&format!("{parent}/{session}-{number}"), Kind::Ephemeral(session));
        }
    }
    assert!(!leader.expires_after(0));
    leader.serve_for(TIMEOUT_MS - TICK_MS);

    assert_eq!(leader.tick_after(TICK_MS).new, [costly[0], cheap]);
    assert_eq!(leader.tick_after(TICK_MS).new, []);
    assert_eq!(leader.tick_after(TICK_MS).new, [costly[1]]);
    assert!(!leader.tracker.permit_close(COSTLY_WORK_PER_TICK), "a close waits for an expiry");
}

#[test]
fn a_costly_close_is_permitted_once_the_ticks_have_made_up_for_the_one_before() {
    let mut leader = Leader::new();
    let permitted = [(); 7].map(|()| {
        leader.tick_after(TICK_MS);
        leader.tracker.permit_close(3 * COSTLY_WORK_PER_TICK)
    });
    assert_eq!(permitted, [true, false, false, true, false, false, true]);
}
