//! Decides when a member that cannot serve its clients sends them on to the other members.
//!
//! **A client is sent on while most of its session's timeout is still left.** The member closes
//! its connection, or refuses its handshake, once an outage has lasted for a sixth of that
//! timeout. A short election is thus only a pause, and a member that has long been cut off
//! refuses at once, as ZooKeeper does.
//!
//! ```text
//!  starting --a round ends--> serving --an outage of MAX_PATIENCE--> cut off
//!                                ^------------a round ends--------------'
//! ```
//!
//! The decision is pure. The task that runs the [`rounds`](super::rounds) says what it finds.

use std::time::Duration;

use paddock_platform::Moment;

/// After an outage of this length, plus the time that an election takes in its cluster, the member
/// is cut off and has no clients left.
const MAX_PATIENCE: Duration = Duration::from_secs(2);

/// A client pings after a third of its timeout. If an outage holds it for this part of the timeout,
/// it has about half left in which to reach another member.
const SESSION_TIMEOUT_DIVISOR: u32 = 6;

/// What keeps a member from serving. In each message, "it" is the member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it is out of touch with a leader that has a quorum")]
    NoLeader,
    #[error("it is waiting for its leader to answer")]
    NoAnswer,
    #[error("it is catching up with the leader")]
    CatchingUp,
    #[error("its cluster is waiting for an earlier cluster's leases")]
    ClusterClosed,
}

#[derive(Clone, Copy, Default)]
pub struct Availability {
    is_serving: bool,
    /// What slow disks and far links add to an election.
    election_time: Duration,
    outage: Option<Outage>,
}

#[derive(Clone, Copy)]
struct Outage {
    began: Moment,
    lasted: Duration,
    max_patience: Duration,
    obstacle: Obstacle,
    obstacle_since: Moment,
    /// The obstacle that was last given as the reason for being cut off.
    reported: Option<Obstacle>,
}

impl Availability {
    /// Whether a round has ended since the member started or was last cut off.
    pub fn is_serving(&self) -> bool {
        self.is_serving
    }

    /// Whether a round that ends would change nothing.
    pub fn is_untroubled(&self) -> bool {
        self.is_serving && self.outage.is_none()
    }

    /// The cause of the present outage.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.outage.map(|outage| outage.obstacle)
    }

    pub fn is_cut_off(&self) -> bool {
        self.sends_on(Duration::MAX)
    }

    /// Whether a client with this session timeout should try another member.
    pub fn sends_on(&self, session_timeout: Duration) -> bool {
        self.outage.is_some_and(|outage| {
            outage.lasted >= outage.max_patience.min(session_timeout / SESSION_TIMEOUT_DIVISOR)
        })
    }

    /// The other members have no leader during an election either, so an outage allows for one.
    pub fn set_election_time(&mut self, election_time: Duration) {
        self.election_time = election_time;
    }

    /// Notes what the member finds at `now`. Returns an obstacle that is news for an operator.
    pub fn observe(&mut self, obstacle: Option<Obstacle>, now: Moment) -> Option<Obstacle> {
        let Some(obstacle) = obstacle else {
            // Only a round can show that a member which is not serving has caught up.
            self.outage.take_if(|_| self.is_serving);
            return None;
        };
        let outage = self.outage.get_or_insert(Outage {
            began: now,
            lasted: Duration::ZERO,
            max_patience: MAX_PATIENCE,
            obstacle,
            obstacle_since: now,
            reported: None,
        });
        // The failure may have left a slower majority. A member that is cut off stays so.
        if outage.lasted < outage.max_patience {
            outage.max_patience = MAX_PATIENCE + self.election_time;
        }
        outage.lasted = now.since(outage.began);
        if outage.obstacle != obstacle {
            outage.obstacle = obstacle;
            outage.obstacle_since = now;
        }
        if outage.lasted < outage.max_patience {
            return None;
        }
        self.is_serving = false;
        // Every recovery passes through other obstacles, which are news only if they last.
        let has_lasted = now.since(outage.obstacle_since) >= MAX_PATIENCE;
        let is_news = outage.reported.is_none_or(|reported| reported != obstacle && has_lasted);
        is_news.then(|| *outage.reported.insert(obstacle))
    }

    /// Ends any outage, and returns the obstacle that was last reported in it.
    pub fn note_round_ended(&mut self) -> Option<Obstacle> {
        self.is_serving = true;
        self.outage.take()?.reported
    }
}

#[cfg(test)]
mod tests {
    use super::Obstacle::*;
    use super::*;

    const SHORT: Duration = Duration::from_secs(6);
    const LONG: Duration = Duration::from_secs(60);

    fn at(millis: u64) -> Moment {
        Moment::default() + Duration::from_millis(millis)
    }

    fn serving() -> Availability {
        let mut availability = Availability::default();
        availability.note_round_ended();
        availability
    }

    #[test]
    fn a_short_session_is_sent_on_first_and_every_session_in_the_end() {
        let mut member = serving();
        let sent_on = [0, 999, 1000, 2000].map(|millis| {
            member.observe(Some(NoLeader), at(millis));
            [SHORT, LONG].map(|timeout| member.sends_on(timeout))
        });
        assert_eq!(sent_on, [[false, false], [false, false], [true, false], [true, true]]);
        assert!(!member.is_serving());
    }

    #[test]
    fn a_slow_election_holds_only_the_sessions_that_can_afford_it() {
        let mut member = serving();
        member.set_election_time(Duration::from_secs(6));
        let sent_on = [0, 1000, 7999, 8000].map(|millis| {
            member.observe(Some(NoLeader), at(millis));
            [SHORT, LONG].map(|timeout| member.sends_on(timeout))
        });
        assert_eq!(sent_on, [[false, false], [true, false], [true, false], [true, true]]);
    }

    #[test]
    fn short_outages_do_not_add_up() {
        let mut member = serving();
        for began in [0, 1000, 2000] {
            member.observe(Some(NoLeader), at(began));
            member.observe(Some(NoLeader), at(began + 900));
            assert!(!member.sends_on(SHORT));
            member.observe(None, at(began + 950));
        }
        assert!(member.is_untroubled());
    }

    #[test]
    fn a_member_that_was_cut_off_reports_each_lasting_cause_once_and_serves_after_a_round() {
        let mut member = serving();
        let found = [NoLeader, NoLeader, NoLeader, NoAnswer, CatchingUp, CatchingUp, CatchingUp];
        let news =
            (0..).zip(found).map(|(step, found)| member.observe(Some(found), at(step * 2000)));
        assert_eq!(Vec::from_iter(news.flatten()), [NoLeader, CatchingUp]);

        member.observe(None, at(20_000));
        assert!(member.is_cut_off());
        assert_eq!(member.note_round_ended(), Some(CatchingUp));
        assert!(member.is_untroubled());
    }
}
