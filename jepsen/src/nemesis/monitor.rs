//! Records when service is expected, and holds the faults still while it is overdue.
//!
//! The [checker](crate::checkers::service) allows the whole bound again whenever a fault begins or
//! ends, and faults change more often than that. So once service has been out for a quarter of the
//! bound, nothing changes until it is back or the bound has passed. Shorter outages are left alone,
//! so that faults still strike in the middle of a recovery.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::impact::{Impact, has_connected_majority};
use super::kind::FaultKind;
use crate::checkers::service::Expectation;
use crate::cluster::Cluster;
use crate::history::{EventType, NO_KEY, SERVICE};
use crate::process::{Invocation, Process};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const VOTES_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Members adapt their timeouts to what they have measured, so a slow disk or a far link counts
/// towards the bound for this long after its end.
const AFTERMATH: Duration = Duration::from_secs(30);

/// The bound's allowance for real processes, which share their machine with other programs.
const REAL_SLACK: Duration = Duration::from_secs(10);

/// An election this soon after a fault may still be due to that fault.
const SETTLING_TIME: Duration = Duration::from_secs(5);

pub struct Monitor<'a, C> {
    cluster: &'a C,
    /// The process that records the periods, or `None` if the run has no probes.
    process: Option<&'a Process>,
    state: RefCell<State<'a>>,
}

#[derive(Default)]
struct State<'a> {
    in_force: Vec<(FaultKind, Impact)>,
    /// The faults that have ended within the [`AFTERMATH`], each with the time of its end.
    ended: Vec<(Duration, Impact)>,
    /// The members that have not been seen to vote since they were new, wiped or removed.
    may_lack_votes: BTreeSet<usize>,
    /// When a fault last began or ended.
    changed_at: Duration,
    /// When a fault last ended that may have caused an election.
    disturbed_at: Duration,
    period: Option<Period<'a>>,
    has_missed_bound: bool,
}

/// A time in which the faults stay the same, and service is expected.
struct Period<'a> {
    expectation: Expectation,
    began: Duration,
    invocation: Invocation<'a>,
}

impl<'a, C: Cluster> Monitor<'a, C> {
    pub fn new(cluster: &'a C, process: Option<&'a Process>) -> Self {
        let state = State { may_lack_votes: (0..cluster.size()).collect(), ..State::default() };
        let monitor = Self { cluster, process, state: RefCell::new(state) };
        monitor.change(|_| {});
        monitor
    }

    pub fn fault_begins(&self, kind: FaultKind, impact: Impact) {
        self.change(|state| {
            state.changed_at = self.now();
            state.in_force.push((kind, impact));
        });
    }

    pub fn fault_ends(&self, kind: FaultKind) {
        self.change(|state| {
            let now = self.now();
            state.changed_at = now;
            state.ended.retain(|(end, _)| now < *end + AFTERMATH);
            for (_, impact) in state.in_force.extract_if(.., |(other, _)| *other == kind) {
                if impact.costs_votes {
                    state.may_lack_votes.extend(&impact.down);
                }
                if impact.may_cause_election() {
                    state.disturbed_at = now;
                }
                state.ended.push((now, impact));
            }
        });
    }

    pub fn fault_changes(&self, kind: FaultKind, impact: Impact) {
        self.fault_ends(kind);
        self.fault_begins(kind, impact);
    }

    /// Ends the last period.
    pub fn finish(&self) {
        if let Some(period) = self.state.borrow_mut().period.take() {
            period.invocation.ok(());
        }
    }

    /// The time at which the last fault ended, if the cluster has had no cause for an election
    /// lately.
    pub fn calm_since(&self) -> Option<Duration> {
        let state = self.state.borrow();
        let is_calm = !state.in_force.iter().any(|(_, impact)| impact.may_cause_election())
            && state.may_lack_votes.is_empty()
            && self.now() > state.disturbed_at + SETTLING_TIME;
        is_calm.then_some(state.disturbed_at)
    }

    /// Keeps looking whether the members that may lack their votes have them.
    pub async fn watch_votes(&self) -> Infallible {
        loop {
            sleep(VOTES_POLL_INTERVAL).await;
            let changed_at = self.state.borrow().changed_at;
            let is_in_doubt =
                self.process.is_some() && !self.state.borrow().may_lack_votes.is_empty();
            if is_in_doubt
                && self.cluster.all_vote().await
                && self.state.borrow().changed_at == changed_at
            {
                self.change(|state| state.may_lack_votes.clear());
            }
        }
    }

    /// Returns at once, unless service has been out for a quarter of the bound.
    pub async fn hold_while_overdue(&self) {
        if let Some(since) = self.overdue_since() {
            self.wait_for_reads(1, since).await;
        }
    }

    /// The same for rare branches, which have just been paused. They may have used up any part of
    /// the wait so far, so their pause gives the whole bound again, as the end of a fault does. It
    /// lasts until a write has succeeded too.
    pub async fn hold_branches_while_overdue(&self) {
        if let Some(since) = self.overdue_since() {
            self.change(|_| {});
            self.wait_for_reads(2, since).await;
        }
    }

    /// The time a quarter of the bound ago, if service has been out since then.
    fn overdue_since(&self) -> Option<Duration> {
        let bound = self.state.borrow().period.as_ref()?.expectation.bound();
        let since = self.now().checked_sub(bound / 4)?;
        self.is_waiting_for_reads(1, since).then_some(since)
    }

    /// Waits for a write and a read that both began after the last change. The second of two reads
    /// is such a read, since a probe writes between them.
    pub async fn wait_for_service(&self) {
        let changed_at = self.state.borrow().changed_at;
        self.wait_for_reads(2, changed_at).await;
    }

    /// Waits until the probes have read `count` times since `since`, or service is not expected. If
    /// the bound passes first, the history holds a violation, and the run's time is up.
    async fn wait_for_reads(&self, count: usize, since: Duration) {
        while self.is_waiting_for_reads(count, since) {
            sleep(POLL_INTERVAL).await;
        }
    }

    fn is_waiting_for_reads(&self, count: usize, since: Duration) -> bool {
        let state = &mut *self.state.borrow_mut();
        let (Some(process), Some(period)) = (self.process, &state.period) else { return false };
        let Period { expectation, began, .. } = period;
        if let Some(limit) = self.now().checked_sub(expectation.bound() + POLL_INTERVAL)
            && *began < limit
            && !have_read(process, expectation, 1, limit)
        {
            state.has_missed_bound = true;
            process.recorder.stop_running();
        }
        !state.has_missed_bound && !have_read(process, expectation, count, since)
    }

    /// Ends the period, changes the state, and begins another period if service is expected.
    fn change(&self, change: impl FnOnce(&mut State<'a>)) {
        self.finish();
        let state = &mut *self.state.borrow_mut();
        change(state);
        if let Some(process) = self.process
            && let Some(expectation) = self.expectation(state)
        {
            let invocation = process.invoke("expect", NO_KEY, &expectation);
            state.period = Some(Period { expectation, began: self.now(), invocation });
        }
    }

    fn expectation(&self, state: &State<'_>) -> Option<Expectation> {
        let size = self.cluster.size();
        let in_force = || state.in_force.iter().map(|(_, impact)| impact);
        let broken: Vec<_> = in_force().flat_map(|impact| impact.broken.clone()).collect();
        let mut down: Vec<_> = in_force().flat_map(|impact| impact.down.clone()).collect();
        // A cluster in which all are up and connected must serve, whoever has a vote.
        let is_whole = down.is_empty() && broken.is_empty();
        down.extend(&state.may_lack_votes);
        if !is_whole && !has_connected_majority(size, &down, &broken) {
            return None;
        }

        // A member may be cut off from the leader, or may never keep up with a faster majority.
        let is_slower = |member| {
            in_force().any(|impact| impact.slow.len() < size && impact.slow.contains(member))
        };
        let all: Vec<_> = (0..size).collect();
        let members = all
            .iter()
            .filter(|member| broken.is_empty() && !down.contains(member) && !is_slower(member));
        let recent = || in_force().chain(state.ended.iter().map(|(_, impact)| impact));
        let millis = |time: Option<Duration>| time.unwrap_or_default().as_millis() as u32;
        Some(Expectation {
            faults: state.in_force.iter().map(|(kind, _)| kind.to_string()).collect(),
            fsync_ms: millis(recent().map(|impact| impact.fsync).max()),
            round_trip_ms: millis(recent().map(|impact| impact.round_trip).max()),
            bulk_writes: recent().map(|impact| impact.bulk_writes).max().unwrap_or_default(),
            slack_ms: millis((!C::IS_SIMULATED).then_some(REAL_SLACK)),
            members: members.map(|member| *member as u64).collect(),
        })
    }

    fn now(&self) -> Duration {
        self.process.map(|process| process.recorder.now().time()).unwrap_or_default()
    }
}

/// Whether some probe, and that of each member that must serve, has read `count` times lately.
fn have_read(process: &Process, expectation: &Expectation, count: usize, since: Duration) -> bool {
    let events = process.recorder.events();
    let readers: Vec<_> = events
        .iter()
        .rev()
        .take_while(|event| Duration::from_micros(event.micros) >= since)
        .filter(|event| event.event_type == EventType::Ok && event.f == "read")
        .filter(|event| event.workload.as_deref() == Some(SERVICE))
        .map(|event| event.key)
        .collect();
    let has_read = |member| readers.iter().filter(|reader| *reader == member).count() >= count;
    readers.iter().any(has_read) && expectation.members.iter().all(has_read)
}
