//! The model of leases, expiries and resumes.
//!
//! Two clients are in a lock's queue, and both are as bold as the protocol lets them be. The first
//! holds the lock whenever its real lease is valid. The second holds it from the moment at which
//! the first one's expiry is committed, and for good. So a grant with a lower token than an earlier
//! one shows as two holders too.
//!
//! Time passes in steps, and any number of things can happen within a step. Messages between the
//! client and its member take no time, because a delay there only shortens the lease. A round shows
//! its quorum as it begins, for the same reason. All else can be late or never happen.

mod cluster;
mod member;
mod tests;

// The client's crate does not export its lease.
#[path = "../../../../client/src/session/lease.rs"]
#[expect(dead_code, reason = "the model needs only a part of it")]
mod client_lease;

use std::time::Duration;

use paddock_platform::Moment;
use paddock_proto::SessionId;

use super::checker::{Property, World};
use super::log::{Contender, Log, Payload};
use crate::cluster::session_tracker::Unconfirmed;
use cluster::Cluster;
use member::{Member, Round};

/// A step of time is the longest gap between two ticks that counts in full.
const STEP_MS: u32 = 200;

const ONE_HOLDER: &str = "no two clients hold the lock";

/// The bounds of a search. In a state, the counts are those that are left.
#[derive(Clone, Copy, Default, Hash)]
struct Size {
    /// The holder's first timeout, in steps.
    timeout: u32,
    steps: u8,
    pings: u8,
    elections: u8,
    /// How many leaders may give up their idle times.
    transfers: u8,
    resumes: u8,
    /// The timeouts that a resume may ask for, in steps.
    resume_timeouts: &'static [u32],
}

#[derive(Clone, Hash)]
struct Leases {
    left: Size,
    now: Moment,
    cluster: Cluster,
    member: Member,
    /// The first contender's session, and the lease that its client has.
    session: SessionId,
    lease: client_lease::Lease,
    next: Contender,
    /// The index at which both contenders were in the queue. No member is further behind.
    start: u64,
}

/// The fields named `applied` say how far the one who acts has applied the log.
#[derive(Clone, Debug, PartialEq)]
enum Action {
    Wait,

    // The client.
    Ping,
    /// It connects to another member, which may propose the resume before its round.
    Resume {
        timeout: u32,
        applied: u64,
        is_early: bool,
    },

    // Its member.
    BeginRound,
    AbandonRound,
    EndRound,
    Apply,

    // The leaders.
    Tick {
        term: u64,
        applied: u64,
    },
    Confirm {
        applied: u64,
    },
    GiveUp {
        term: u64,
    },
    DeliverIdleTimes,

    // Raft.
    Append {
        proposal: usize,
    },
    Commit {
        index: u64,
    },
    /// The winner has the log of the latest leader, or of the one before, up to `index`.
    Elect {
        has_old_log: bool,
        index: u64,
    },
}

impl Leases {
    fn new(size: Size) -> Self {
        let mut log = Log::new();
        let session = log.add_contender(0, size.timeout * STEP_MS).caller.session;
        let next = log.add_contender(1, u32::MAX);
        let now = Moment::default();
        let mut lease = client_lease::Lease::default();
        lease.extend(now, Duration::from_millis((size.timeout * STEP_MS).into()), now);
        let cluster = Cluster::new(log, now);
        let member = Member::connected(session, log, now);
        Self { left: size, now, cluster, member, session, lease, next, start: log.last.index }
    }

    fn client_actions(&self, actions: &mut Vec<Action>) {
        if self.left.pings > 0 && self.member.is_connected() {
            actions.push(Action::Ping);
        }
        if self.left.resumes > 0 {
            for &timeout in self.left.resume_timeouts {
                for applied in self.start..=self.cluster.committed.last.index {
                    let resume = |is_early| Action::Resume { timeout, applied, is_early };
                    actions.extend([false, true].map(resume));
                }
            }
        }
    }

    fn member_actions(&self, actions: &mut Vec<Action>) {
        let Self { member, cluster, .. } = self;
        if member.wants_round() {
            actions.push(Action::BeginRound);
        }
        match &member.round {
            Some(Round { answer: Some(_), .. }) => actions.push(Action::EndRound),
            Some(round) if round.read_index.term < cluster.term() => {
                actions.push(Action::AbandonRound);
            }
            _ => {}
        }
        // At any other time, applying more could only close the connection.
        let awaits_resume = member.handshake.as_ref().is_some_and(|shake| shake.is_proposed);
        if awaits_resume && member.applied.last < cluster.committed.last {
            actions.push(Action::Apply);
        }
    }

    fn leader_actions(&self, actions: &mut Vec<Action>) {
        let cluster = &self.cluster;
        for leader in cluster.leaders() {
            let term = leader.first.term;
            for applied in cluster.may_have_applied(leader) {
                actions.push(Action::Tick { term, applied });
                if self.asked_term() == Some(term) {
                    actions.push(Action::Confirm { applied });
                }
            }
            if self.left.transfers > 0 {
                actions.push(Action::GiveUp { term });
            }
        }
        if cluster.idle_times.as_ref().is_some_and(|idle| idle.leadership.term < cluster.term()) {
            actions.push(Action::DeliverIdleTimes);
        }
    }

    fn raft_actions(&self, actions: &mut Vec<Action>) {
        let cluster = &self.cluster;
        actions.extend((0..cluster.proposals.len()).map(|proposal| Action::Append { proposal }));
        actions.extend(cluster.may_commit().map(|index| Action::Commit { index }));
        if self.left.elections > 0 {
            for (has_old_log, log) in [(false, Some(cluster.log)), (true, cluster.old_log)] {
                let Some(log) = log else { continue };
                let indexes = cluster.committed.last.index..=log.last.index;
                actions.extend(indexes.map(|index| Action::Elect { has_old_log, index }));
            }
        }
    }

    /// The term of the leader whose answer the member waits for.
    fn asked_term(&self) -> Option<u64> {
        let round = self.member.round.as_ref()?;
        round.answer.is_none().then_some(round.read_index.term)
    }

    fn send_answers(&mut self) {
        self.member
            .send(self.now, |sent_at, timeout| self.lease.extend(sent_at, timeout, self.now));
    }

    /// Forgets what can change nothing more, so that states which differ only in that are one. A
    /// deposed leader that has nothing to answer or give up could only propose void expiries.
    fn forget_the_past(&mut self) {
        let asked_term = self.asked_term();
        if self.left.transfers == 0 && self.left.elections == 0 {
            self.cluster.deposed.take_if(|deposed| asked_term != Some(deposed.first.term));
        }
        if self.left.elections == 0 {
            self.cluster.old_log = None;
        }
    }

    fn has_passed_on(&self) -> bool {
        self.next.has_turn(&self.cluster.committed.state)
    }

    fn answered_round(&self, holds: impl Fn(&Round, &Unconfirmed) -> bool) -> bool {
        let round = self.member.round.as_ref();
        round.is_some_and(|round| round.answer.as_ref().is_some_and(|answer| holds(round, answer)))
    }
}

impl World for Leases {
    type Action = Action;

    fn actions(&self, actions: &mut Vec<Action>) {
        if self.left.steps > 0 {
            actions.push(Action::Wait);
        }
        self.client_actions(actions);
        self.member_actions(actions);
        self.leader_actions(actions);
        self.raft_actions(actions);
    }

    fn step(&mut self, action: Action) -> Option<()> {
        let Self { left, cluster, member, .. } = self;
        let now = self.now;
        match action {
            Action::Wait => {
                left.steps -= 1;
                self.now = now + Duration::from_millis(STEP_MS.into());
                self.lease.lapse_if_due(self.now);
            }
            Action::Ping => {
                left.pings -= 1;
                member.take_ping(now);
                self.send_answers();
            }
            Action::Resume { timeout, applied, is_early } => {
                left.resumes -= 1;
                let applied = cluster.committed.through(applied);
                let ticket = left.resumes.into();
                *member = Member::resuming(self.session, applied, timeout * STEP_MS, ticket, now)?;
                if is_early {
                    cluster.proposals.extend(member.propose_resume());
                }
            }
            Action::BeginRound => member.begin_round(cluster.read_index(), now),
            Action::AbandonRound => member.abandon_round(),
            Action::EndRound => {
                member.end_round(cluster.committed, now)?;
                cluster.proposals.extend(member.propose_resume());
                self.send_answers();
            }
            Action::Apply => {
                member.apply_next(cluster.committed);
                self.send_answers();
            }
            Action::Tick { term, applied } => cluster.tick(term, applied, now)?,
            Action::Confirm { applied } => {
                let round = member.round.as_mut()?;
                round.answer =
                    Some(cluster.confirm(round.read_index, applied, self.session, now)?);
            }
            Action::GiveUp { term } => {
                left.transfers -= 1;
                cluster.give_up(term, now)?;
            }
            Action::DeliverIdleTimes => cluster.deliver_idle_times()?,
            Action::Append { proposal } => cluster.append(proposal),
            Action::Commit { index } => cluster.commit(index),
            Action::Elect { has_old_log, index } => {
                left.elections -= 1;
                let log = if has_old_log { cluster.old_log? } else { cluster.log };
                cluster.elect(log.through(index));
            }
        }
        self.forget_the_past();
        Some(())
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let sometimes = Property::<Self>::sometimes;
        let mut properties = vec![
            Property::<Self>::always(ONE_HOLDER, |_, world| {
                !(world.lease.is_valid() && world.has_passed_on())
            }),
            sometimes("the lock passes on", |_, world| world.has_passed_on()),
            sometimes("the holder keeps the lock to the end", |_, world| {
                world.left.steps == 0 && world.lease.is_valid()
            }),
            sometimes("a session whose expiry is proposed is not confirmed", |_, world| {
                world.answered_round(|_, answer| !answer.expiring.is_empty())
            }),
            sometimes("a session has ended beyond the read index", |_, world| {
                world.answered_round(|round, answer| {
                    let read = world.cluster.committed.through(round.read_index.index);
                    !answer.ended.is_empty() && read.state.session(world.session).is_some()
                })
            }),
        ];
        if self.left.elections > 0 {
            properties.push(sometimes("an old leader's expiry is skipped", |_, world| {
                let log = world.cluster.committed;
                let Payload::Expiry { decided_in, .. } = log.payload else { return false };
                decided_in < log.last.term && log.state.session(world.session).is_some()
            }));
            properties.push(sometimes("a deposed leader's confirmation counts", |_, world| {
                world.answered_round(|round, answer| {
                    round.read_index.term < world.cluster.committed.last.term
                        && !answer.contains(world.session)
                })
            }));
        }
        if self.left.transfers > 0 {
            properties.push(sometimes("inherited idle time ends a session", |_, world| {
                world.cluster.has_expired_at_once
            }));
        }
        if self.left.resumes > 0 {
            properties.push(sometimes("a handshake's response is withheld", |_, world| {
                world.member.withheld_response.is_some()
            }));
            properties.push(sometimes("a resume is answered", |_, world| {
                world.left.resumes == 0 && world.member.is_connected()
            }));
        }
        properties
    }
}
