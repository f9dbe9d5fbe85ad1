//! When this member is ready for an election. Until then it neither asks for a pre-vote nor grants
//! one.
//!
//! | the member is waiting | since | for |
//! |---|---|---|
//! | to hear of any leader | it started | 400 ms and two round trips |
//! | to hear its leader again | it last did | 400 ms and the time of an election |
//! | for an election to end | it voted | a back-off from 100 ms, and the time of an election |
//!
//! A silent leader is given as long as it would take to replace it, so a pause costs at most twice
//! what the best choice would have. An election is given the time that it needs, so that the next
//! one does not cut it short.
//!
//! Each member judges by its own disk. That is enough, because a pre-vote needs a majority: if an
//! election is still waiting for slow voters, every majority includes one of them. A slow
//! candidate may be overtaken, which only shortens the outage.

use std::time::Duration;

use paddock_platform::planted_bug;
use tokio::time::Instant;

use super::types::Vote;

/// On a fast cluster, a follower refuses pre-votes for this long after it has heard its leader.
pub const LEADER_LEASE: Duration = Duration::from_millis(400);

/// The wait for an election doubles with each term that finds no leader.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_DOUBLINGS: u32 = 5;

/// A refused connection counts against the leader for this long. A dead leader refuses the next one
/// too.
const REFUSAL_COUNTS_FOR: Duration = Duration::from_millis(250);

/// What slow disks and far links add to the waits.
#[derive(Clone, Copy, Default)]
pub struct Slowness {
    pub round_trip: Duration,
    pub election: Duration,
}

pub struct ElectionTimer {
    vote: Option<Vote>,
    awaited: Awaited,
    since: Instant,
    /// How many terms have begun since this member last heard a leader.
    leaderless_terms: u32,
    /// Whether the leader's last heartbeat said that it cannot lead.
    is_leader_unfit: bool,
    /// When the leader last refused this member's connection.
    refused_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    AnyLeader,
    OwnLeader,
    EndOfElection,
}

impl ElectionTimer {
    pub fn new(stored_vote: Option<Vote>, now: Instant) -> Self {
        Self {
            vote: stored_vote,
            awaited: Awaited::AnyLeader,
            since: now,
            leaderless_terms: 0,
            is_leader_unfit: false,
            refused_at: None,
        }
    }

    /// Begins a new wait if the member's vote has changed.
    pub fn see_vote(&mut self, vote: Vote, now: Instant) {
        if self.vote == Some(vote) {
            return;
        }
        let is_new_term = self.vote.is_none_or(|old| old.leader_id.term < vote.leader_id.term);
        *self = Self {
            awaited: if vote.committed { Awaited::OwnLeader } else { Awaited::EndOfElection },
            leaderless_terms: self.leaderless_terms + u32::from(is_new_term),
            ..Self::new(Some(vote), now)
        };
    }

    /// Begins the wait for an election again at `start`. A vote's fsync may have used up the first.
    pub fn note_vote_sent(&mut self, start: Instant) {
        self.since = start;
    }

    /// Notes the last message from the leader, or on the leader the last answer of a quorum.
    pub fn hear_leader(&mut self, at: Instant) {
        if at > self.since && !self.is_leader_unfit {
            self.awaited = Awaited::OwnLeader;
            self.since = at;
            self.leaderless_terms = 0;
        }
    }

    /// A leader that says that it cannot lead counts as silent, until it says otherwise.
    pub fn note_heartbeat(&mut self, sender: Vote, can_lead: bool) {
        if self.vote == Some(sender) {
            self.is_leader_unfit = !can_lead;
        }
    }

    pub fn note_refusal(&mut self, leader: Vote, now: Instant) {
        if self.vote == Some(leader) {
            self.refused_at = Some(now);
        }
    }

    /// When the present wait ends.
    pub fn deadline(&self, slowness: Slowness) -> Instant {
        self.since + self.wait(slowness)
    }

    pub fn is_ready_for_election(&self, now: Instant, slowness: Slowness) -> bool {
        let refusal_counts_for = REFUSAL_COUNTS_FOR + 2 * slowness.round_trip;
        let was_just_refused = self.refused_at.is_some_and(|at| now < at + refusal_counts_for);
        was_just_refused || now >= self.deadline(slowness)
    }

    /// When the member last heard its leader, if it has one.
    pub fn leader_heard_at(&self) -> Option<Instant> {
        (self.awaited == Awaited::OwnLeader).then_some(self.since)
    }

    fn wait(&self, slowness: Slowness) -> Duration {
        match self.awaited {
            Awaited::AnyLeader => LEADER_LEASE + 2 * slowness.round_trip,
            Awaited::OwnLeader => LEADER_LEASE + slowness.election,
            Awaited::EndOfElection => {
                planted_bug!(ConstantTimeouts => return Duration::ZERO);
                let doublings = self.leaderless_terms.saturating_sub(1).min(MAX_DOUBLINGS);
                FIRST_BACKOFF * (1 << doublings) + slowness.election
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raft::batch::Leadership;
    use crate::storage::MemberId;

    const FAST: Slowness = Slowness { round_trip: Duration::ZERO, election: Duration::ZERO };
    const SLOW_DISK: Slowness = Slowness { election: Duration::from_secs(8), ..FAST };

    fn candidate(term: u64) -> Vote {
        Vote { leader_id: Leadership { term, node_id: MemberId::default() }, committed: false }
    }

    fn leader(term: u64) -> Vote {
        Vote { committed: true, ..candidate(term) }
    }

    /// A timer, and a clock that counts milliseconds from its start.
    fn start() -> (ElectionTimer, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        let timer = ElectionTimer::new(Some(leader(1)), start);
        (timer, move |millis| start + Duration::from_millis(millis))
    }

    #[test]
    fn a_slow_disk_lengthens_the_wait_for_a_known_leader_but_not_the_one_after_a_start() {
        let (mut timer, at) = start();
        assert_eq!(timer.deadline(SLOW_DISK), at(400));
        assert_eq!(timer.leader_heard_at(), None);

        timer.hear_leader(at(100));
        assert_eq!(timer.deadline(FAST), at(500));
        assert_eq!(timer.deadline(SLOW_DISK), at(8500));
        assert_eq!(timer.leader_heard_at(), Some(at(100)));
    }

    #[test]
    fn each_term_without_a_leader_doubles_the_wait_up_to_a_bound() {
        let (mut timer, at) = start();
        let waits = [2, 3, 4, 5, 6, 7, 8].map(|term| {
            timer.see_vote(candidate(term), at(0));
            (timer.deadline(FAST) - at(0)).as_millis()
        });
        assert_eq!(waits, [100, 200, 400, 800, 1600, 3200, 3200]);

        timer.see_vote(leader(8), at(10));
        timer.hear_leader(at(20));
        timer.see_vote(candidate(9), at(1000));
        assert_eq!(timer.deadline(FAST), at(1100));
    }

    #[test]
    fn a_refusal_ends_the_wait_for_a_moment_and_only_for_that_leader() {
        let (mut timer, at) = start();
        timer.hear_leader(at(100));
        timer.note_refusal(leader(1), at(110));
        assert!(timer.is_ready_for_election(at(111), SLOW_DISK));
        assert!(!timer.is_ready_for_election(at(360), SLOW_DISK));

        timer.see_vote(candidate(2), at(120));
        timer.note_refusal(leader(1), at(121));
        assert!(!timer.is_ready_for_election(at(122), SLOW_DISK));
    }

    #[test]
    fn a_leader_that_cannot_lead_counts_as_silent() {
        let (mut timer, at) = start();
        timer.hear_leader(at(100));
        timer.note_heartbeat(leader(1), false);
        timer.hear_leader(at(450));
        assert!(timer.is_ready_for_election(at(500), FAST));

        timer.note_heartbeat(leader(1), true);
        // A deposed leader's word counts for nothing.
        timer.note_heartbeat(leader(0), false);
        timer.hear_leader(at(550));
        assert_eq!(timer.deadline(FAST), at(950));
    }
}
