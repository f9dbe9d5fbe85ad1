//! Raft as an abstract log, and the leaders' real session trackers.
//!
//! Raft's guarantees are taken as given. Only the latest leader can commit, or show a quorum for a
//! ReadIndex. A new leader has all that is committed, and any part of the tail behind that. Leaders
//! apply the log at their own pace, and a deposed one goes on as if it still led.
//!
//! The methods stand in for `cluster/leader.rs`, `read_index.rs` and `idle_times.rs`.

use std::mem;
use std::sync::Arc;

use paddock_platform::Moment;
use paddock_proto::SessionId;

use crate::cluster::session_tracker::{Overdue, SessionTracker, Unconfirmed};
use crate::models::log::{Log, Payload, Position, leadership};
use crate::raft::IdleTimes;

#[derive(Clone, Hash)]
pub struct Cluster {
    pub committed: Log,
    /// The latest leader's log.
    pub log: Log,
    /// The log of the leader before it, whose tail can come back until a later entry is committed.
    pub old_log: Option<Log>,
    pub leader: Leader,
    pub deposed: Option<Leader>,
    /// Commands on their way to the log. Any later leader may append them, or none may.
    pub proposals: Vec<Payload>,
    /// Idle times on their way to any later leader.
    pub idle_times: Option<IdleTimes>,
    /// Whether a leader has expired a session at the very start of its count.
    pub has_expired_at_once: bool,
}

#[derive(Clone, Hash)]
pub struct Leader {
    /// The first entry of this leadership.
    pub first: Position,
    /// It has applied the log at least up to this index.
    applied: u64,
    /// Whether it has ticked or confirmed, which starts its count.
    is_counting: bool,
    tracker: Arc<SessionTracker>,
}

impl Leader {
    fn new(first: Position) -> Self {
        Self { first, applied: first.index, is_counting: false, tracker: Arc::default() }
    }

    fn tracker(&mut self) -> &mut SessionTracker {
        Arc::make_mut(&mut self.tracker)
    }
}

impl Cluster {
    /// A cluster that has committed this log, and whose leader has just ticked.
    pub fn new(log: Log, now: Moment) -> Self {
        let mut cluster = Self {
            committed: log,
            log,
            old_log: None,
            leader: Leader::new(log.through(0).last),
            deposed: None,
            proposals: Vec::new(),
            idle_times: None,
            has_expired_at_once: false,
        };
        cluster.tick(log.last.term, log.last.index, now).expect("the leader has an entry");
        cluster
    }

    pub fn term(&self) -> u64 {
        self.leader.first.term
    }

    pub fn leaders(&self) -> impl Iterator<Item = &Leader> {
        self.deposed.iter().chain([&self.leader])
    }

    /// The indexes up to which a leader may have applied the log by its next step.
    pub fn may_have_applied(&self, leader: &Leader) -> impl Iterator<Item = u64> {
        leader.applied..=self.committed.last.index
    }

    /// The indexes that can be committed next. As in Raft, they hold the leader's own entries.
    pub fn may_commit(&self) -> impl Iterator<Item = u64> {
        self.leader.first.index.max(self.committed.last.index + 1)..=self.log.last.index
    }

    pub fn append(&mut self, proposal: usize) {
        let payload = self.proposals.remove(proposal);
        self.log.append(self.term(), payload);
    }

    pub fn commit(&mut self, index: u64) {
        self.committed = self.log.through(index);
        self.old_log = None;
    }

    /// Elects a member that has this log. It is the one that led before the latest leader, if there
    /// was one, since only that one's tracker can be out of date.
    pub fn elect(&mut self, mut log: Log) {
        log.append(self.term() + 1, Payload::Blank);
        self.old_log = Some(mem::replace(&mut self.log, log));
        let tracker = self.deposed.take().map(|deposed| deposed.tracker).unwrap_or_default();
        let winner = Leader { tracker, ..Leader::new(log.last) };
        self.deposed = Some(mem::replace(&mut self.leader, winner));
    }

    pub fn read_index(&self) -> Position {
        self.committed.last.max(self.leader.first)
    }

    pub fn tick(&mut self, term: u64, applied: u64, now: Moment) -> Option<()> {
        let (leader, log) = self.catch_up(term, applied)?;
        let is_new = !mem::replace(&mut leader.is_counting, true);
        let Overdue { new, repeated } = leader.tracker().tick(log.succession, &log.state, now);
        self.has_expired_at_once |= is_new && !new.is_empty();
        for session in new.into_iter().chain(repeated) {
            self.proposals.push(Payload::Expiry { session, decided_in: term });
        }
        Some(())
    }

    /// The leader's answer to a ReadIndex for which it has already shown a quorum.
    pub fn confirm(
        &mut self,
        read_index: Position,
        applied: u64,
        session: SessionId,
        now: Moment,
    ) -> Option<Unconfirmed> {
        let (leader, log) = self.catch_up(read_index.term, applied)?;
        if log.last < read_index {
            return None;
        }
        leader.is_counting = true;
        leader.tracker().confirm(log.succession.leadership, &[session], &log.state, now)
    }

    pub fn give_up(&mut self, term: u64, now: Moment) -> Option<()> {
        self.idle_times = Some(self.leader_of(term)?.tracker().give_up(leadership(term), now)?);
        Some(())
    }

    pub fn deliver_idle_times(&mut self) -> Option<()> {
        self.leader.tracker().offer(self.idle_times.take()?);
        Some(())
    }

    /// Has a leader apply the log. It can act only while its last applied entry is its own.
    fn catch_up(&mut self, term: u64, applied: u64) -> Option<(&mut Leader, Log)> {
        let log = self.committed.through(applied);
        let leader = self.leader_of(term)?;
        leader.applied = applied;
        (log.succession.leadership == leadership(term)).then_some((leader, log))
    }

    fn leader_of(&mut self, term: u64) -> Option<&mut Leader> {
        self.deposed.iter_mut().chain([&mut self.leader]).find(|leader| leader.first.term == term)
    }
}
