//! A session's lease, as the member that has its connection knows it.
//!
//! # The promise
//!
//! **A member tells a client that its session is alive only when the leader has said so.** A client
//! that holds a lock acts on that word, so a member that is cut off from the cluster must fall
//! silent instead of answering from its own copy of the state.
//!
//! The leader's half of the argument is in [`read_index`](crate::cluster::read_index). It ends in
//! this: *a session that a ReadIndex round confirms is not expired within its timeout, T, from when
//! that round began.* This module is the member's half, which carries the guarantee to the two
//! kinds of client.
//!
//! ```text
//! client   ping sent ---------------------------------------> reply
//! member             arrives, joins a round ... round begins ... confirmed, reply queued
//! session                                       |<-------- lasts at least T -------->|
//! lease    |<------ the client counts from here, so it ends first ------>|
//! ```
//!
//! - **Paddock's client** trusts only replies to pings and handshakes, and counts from when it
//!   *sent* the request. A ping, or a handshake that resumes a session, is answered only once a
//!   round that began after its arrival has confirmed the session. So the client's count starts
//!   before the leader's, however long any message takes, and no two clocks are compared. The
//!   client gives up a fifth of T for clocks that run at different rates.
//! - **A stock client** trusts any packet, and gives up after 2T/3 without one. So replies are
//!   withheld unless the last confirming round began at most T/3 ago, which leaves the session
//!   those 2T/3. This is only a best effort: such a client counts from when the reply *arrives*, so
//!   a reply that is delayed makes it trust its session that much too long. So does an event that
//!   is sent while the member knows of no request.
//!
//! # Slow rounds
//!
//! If every round took over T/3, no reply would ever flow. So when two confirming rounds in a row
//! are that slow, the lease stays fresh for just longer than the quicker of them took. A stock
//! client then trusts its session that much too long, as it does after any delayed reply. One slow
//! round alone, as after a pause, changes nothing, and Paddock's client is safe either way.
//!
//! A withheld reply has rounds report its session alive, though its client may be dead. So that
//! must end: if two rounds in a row take over 2T/3, the connection is closed.
//!
//! # States
//!
//! A lease is *unconfirmed* at first, unless the session is new or the handshake's round has
//! confirmed it for its whole timeout. It is *fresh* for T/3 after a confirming round began, and
//! then *stale*. On an open connection, replies flow only while it is fresh. A confirmation makes
//! it fresh again if its round took less than that. A connection that is finishing sends its last
//! bytes regardless and then closes, so those bytes prove nothing about the session. A session that
//! the leader does not confirm gets no call here: its lease goes stale, and its connection is
//! closed.
//!
//! # Who calls it
//!
//! The lease has no lock, clock or I/O of its own. Every caller holds the connection's lock.
//!
//! | task | calls |
//! |---|---|
//! | the connection's, in its handshake | [`Lease::start_at`] or [`Lease::resume`] |
//! | the connection's, as requests arrive | [`Lease::join_round`], then [`Lease::push_ping`] and [`Lease::is_renewal_due`] |
//! | the one that runs the [`rounds`](super::rounds) | [`Lease::confirm`], or [`Lease::join_round`] if a round is given up |
//! | the connection's, before it sends | [`Lease::pop_confirmed_ping`] and [`Lease::allows_replies`] |
//! | the apply loop, before an expiry | [`Lease::may_be_relied_on`], to assert the promise |

use std::collections::VecDeque;
use std::time::Duration;

use paddock_platform::{Moment, planted_bug};

/// A member numbers its ReadIndex rounds from 1, and runs one at a time. Zero stands for no round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(Hash))]
pub struct RoundNumber(pub u64);

#[cfg_attr(test, derive(Clone, Hash))]
pub struct Lease {
    timeout: Duration,
    /// The latest round that reports this session alive. It may not have begun yet.
    joined_round: RoundNumber,
    /// The latest round in which the leader confirmed this session.
    confirmed_round: RoundNumber,
    /// The session lasts for at least `timeout` after this. `None` while the lease is unconfirmed.
    renewed_at: Option<Moment>,
    /// How long the latest confirming round took.
    last_round_time: Duration,
    /// How long the quicker of the last two took.
    usual_round_time: Duration,
    /// Unanswered pings, oldest first.
    pings: VecDeque<Ping>,
}

#[cfg_attr(test, derive(Clone, Hash))]
struct Ping {
    arrived: Moment,
    /// The ReadIndex round that will answer it.
    round: RoundNumber,
}

impl Lease {
    /// An unconfirmed lease of a session with this timeout.
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            joined_round: RoundNumber::default(),
            confirmed_round: RoundNumber::default(),
            renewed_at: None,
            last_round_time: Duration::ZERO,
            usual_round_time: Duration::ZERO,
            pings: VecDeque::new(),
        }
    }

    /// Starts the lease of a new session, which lasts a whole timeout from `renewed_at`.
    pub fn start_at(&mut self, renewed_at: Moment) {
        self.renewed_at = Some(renewed_at);
    }

    /// Starts the lease of a resumed session, if the handshake's round has earned it. `renewed_at`
    /// is when that round began, if it confirmed the session. `known_timeout` is the session's
    /// timeout before the round.
    ///
    /// The session may be about to expire, or may have been confirmed for a shorter timeout than it
    /// has after the resume. Its lease then stays unconfirmed, which withholds the handshake's
    /// response, like any reply, until another round has confirmed the session.
    pub fn resume(&mut self, renewed_at: Option<Moment>, known_timeout: Option<Duration>) {
        let is_same_timeout = known_timeout == Some(self.timeout);
        planted_bug!(GrownTimeoutLeased => let is_same_timeout = true);
        if is_same_timeout {
            self.renewed_at = renewed_at;
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn joined_round(&self) -> RoundNumber {
        self.joined_round
    }

    pub fn confirmed_round(&self) -> RoundNumber {
        self.confirmed_round
    }

    /// Notes that `round`, which has not begun, will report this session alive. Returns whether the
    /// session is new to that round.
    pub fn join_round(&mut self, round: RoundNumber) -> bool {
        assert!(round > self.confirmed_round, "a round that has ended cannot be joined");
        let is_new = round > self.joined_round;
        self.joined_round = round;
        is_new
    }

    /// Notes that the leader has confirmed this session in `round`. The lease counts from when the
    /// round `began`, because the leader's answer may have been on its way for any length of time.
    pub fn confirm(&mut self, round: RoundNumber, began: Moment, ended: Moment) {
        assert!(round > self.confirmed_round, "rounds end in order");
        assert!(round <= self.joined_round, "a round confirms only the sessions that joined it");
        self.confirmed_round = round;
        self.renewed_at = Some(began);
        let round_time = ended.since(began);
        self.usual_round_time = round_time.min(self.last_round_time);
        self.last_round_time = round_time;
    }

    /// Whether this member cannot serve the session, so that its connection must be closed.
    pub fn are_rounds_too_slow(&self) -> bool {
        self.usual_round_time > self.timeout * 2 / 3
    }

    /// Queues a ping. The session must have joined a round since the ping arrived.
    pub fn push_ping(&mut self, arrived: Moment) {
        assert!(
            self.joined_round > self.confirmed_round,
            "a ping needs a round that has not ended"
        );
        self.pings.push_back(Ping { arrived, round: self.joined_round });
    }

    pub fn unanswered_pings(&self) -> usize {
        self.pings.len()
    }

    /// Whether the oldest ping may be answered.
    pub fn has_confirmed_ping(&self) -> bool {
        let Some(oldest) = self.pings.front() else { return false };
        planted_bug!(PingWithoutLeader => return true);
        oldest.round <= self.confirmed_round
    }

    /// Takes the oldest ping if it may be answered, and says when it arrived.
    pub fn pop_confirmed_ping(&mut self) -> Option<Moment> {
        if !self.has_confirmed_ping() {
            return None;
        }
        self.pings.pop_front().map(|ping| ping.arrived)
    }

    /// Forgets the pings of a connection that has ended.
    pub fn abandon_pings(&mut self) {
        self.pings.clear();
    }

    /// Whether the lease is fresh: the session will outlast the trust that a stock client puts in a
    /// reply.
    pub fn allows_replies(&self, now: Moment) -> bool {
        planted_bug!(PingWithoutLeader => return true);
        // The last twelfth is the time in which the connection's task can send after a slow round.
        let fresh_for = self.usual_round_time.max(self.timeout / 4) + self.timeout / 12;
        self.was_renewed_within(fresh_for, now)
    }

    /// Whether half of the fresh time has gone. A round that starts now keeps a busy connection's
    /// replies from ever being withheld.
    pub fn is_renewal_due(&self, now: Moment) -> bool {
        !self.was_renewed_within(self.timeout / 6, now)
    }

    /// Whether Paddock's client could still be holding a lock on the strength of this lease.
    pub fn may_be_relied_on(&self, now: Moment) -> bool {
        self.was_renewed_within(self.timeout * 4 / 5, now)
    }

    fn was_renewed_within(&self, age: Duration, now: Moment) -> bool {
        self.renewed_at.is_some_and(|renewed_at| now.since(renewed_at) <= age)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    fn second(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    /// A lease whose first round began at second 100, and confirmed it.
    fn confirmed_lease() -> Lease {
        let mut lease = Lease::new(TIMEOUT);
        lease.join_round(RoundNumber(1));
        lease.confirm(RoundNumber(1), second(100), second(100));
        lease
    }

    #[test]
    fn a_ping_is_not_answered_by_a_round_that_began_before_it_arrived() {
        let mut lease = Lease::new(TIMEOUT);
        lease.join_round(RoundNumber(1));
        lease.push_ping(second(1));
        // Round 1 begins at second 2, so the next ping joins round 2.
        lease.join_round(RoundNumber(2));
        lease.push_ping(second(3));
        assert_eq!(lease.pop_confirmed_ping(), None);

        lease.confirm(RoundNumber(1), second(2), second(2));
        assert_eq!(lease.pop_confirmed_ping(), Some(second(1)));
        assert_eq!(lease.pop_confirmed_ping(), None);

        lease.confirm(RoundNumber(2), second(4), second(4));
        assert_eq!(lease.pop_confirmed_ping(), Some(second(3)));
    }

    #[test]
    fn a_ping_whose_round_failed_is_answered_by_a_later_one() {
        let mut lease = Lease::new(TIMEOUT);
        lease.join_round(RoundNumber(1));
        lease.push_ping(second(1));
        lease.join_round(RoundNumber(2));
        lease.confirm(RoundNumber(2), second(6), second(6));
        assert_eq!(lease.pop_confirmed_ping(), Some(second(1)));
    }

    #[test]
    fn a_session_joins_each_round_once() {
        let mut lease = Lease::new(TIMEOUT);
        assert!(lease.join_round(RoundNumber(1)));
        assert!(!lease.join_round(RoundNumber(1)));
        assert!(lease.join_round(RoundNumber(2)));
    }

    #[test]
    fn replies_are_withheld_from_a_third_of_the_timeout_after_the_round_began() {
        let mut lease = confirmed_lease();
        assert!(lease.allows_replies(second(110)));
        assert!(!lease.allows_replies(second(111)));

        lease.join_round(RoundNumber(2));
        assert!(!lease.allows_replies(second(111)), "asking the leader proves nothing");
        lease.confirm(RoundNumber(2), second(111), second(111));
        assert!(lease.allows_replies(second(112)));
    }

    /// Confirms the lease in a round that begins and ends at these seconds.
    fn renew(lease: &mut Lease, began: u64, ended: u64) {
        let round = RoundNumber(lease.joined_round().0 + 1);
        lease.join_round(round);
        lease.confirm(round, second(began), second(ended));
    }

    #[test]
    fn replies_flow_after_a_second_slow_round_and_a_quick_one_ends_that() {
        let mut lease = confirmed_lease();
        renew(&mut lease, 200, 215);
        assert!(!lease.allows_replies(second(215)));
        renew(&mut lease, 215, 230);
        assert!(lease.allows_replies(second(232)) && !lease.allows_replies(second(233)));
        renew(&mut lease, 240, 241);
        assert!(!lease.allows_replies(second(251)));
    }

    #[test]
    fn rounds_that_never_let_a_reply_flow_end_the_connection() {
        let mut lease = confirmed_lease();
        renew(&mut lease, 200, 300);
        assert!(!lease.allows_replies(second(300)) && !lease.are_rounds_too_slow());
        renew(&mut lease, 300, 320);
        assert!(!lease.are_rounds_too_slow());
        renew(&mut lease, 320, 341);
        renew(&mut lease, 341, 362);
        assert!(lease.are_rounds_too_slow());
    }

    #[test]
    fn a_renewal_is_due_while_replies_are_still_allowed() {
        let lease = confirmed_lease();
        assert!(!lease.is_renewal_due(second(105)));
        assert!(lease.is_renewal_due(second(106)));
        assert!(lease.allows_replies(second(106)));
    }

    #[test]
    fn only_a_lease_that_the_handshake_started_allows_replies_before_its_first_round() {
        let mut lease = Lease::new(TIMEOUT);
        assert!(!lease.allows_replies(second(0)));

        lease.start_at(second(0));
        assert!(lease.allows_replies(second(10)));
        assert!(!lease.allows_replies(second(11)));
    }

    #[test]
    fn a_resume_starts_the_lease_only_if_its_round_confirmed_the_whole_timeout() {
        let allows_replies = |renewed_at, known_timeout| {
            let mut lease = Lease::new(TIMEOUT);
            lease.resume(renewed_at, known_timeout);
            lease.allows_replies(second(1))
        };
        assert!(allows_replies(Some(second(0)), Some(TIMEOUT)));
        assert!(!allows_replies(Some(second(0)), Some(TIMEOUT / 2)));
        assert!(!allows_replies(Some(second(0)), None));
        assert!(!allows_replies(None, Some(TIMEOUT)));
    }

    #[test]
    fn pings_are_counted_until_they_are_answered_or_abandoned() {
        let mut lease = confirmed_lease();
        lease.join_round(RoundNumber(2));
        lease.push_ping(second(101));
        lease.push_ping(second(102));
        assert_eq!(lease.unanswered_pings(), 2);
        lease.abandon_pings();
        assert_eq!(lease.unanswered_pings(), 0);
    }

    #[test]
    fn a_client_relies_on_four_fifths_of_the_timeout() {
        let lease = confirmed_lease();
        assert!(lease.may_be_relied_on(second(124)));
        assert!(!lease.may_be_relied_on(second(125)));
    }
}
