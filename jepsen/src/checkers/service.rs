//! **Property:** while a majority of the members is up and connected, writes and linearizable reads
//! succeed within a [bound](Expectation::bound). A heavy neighbour alone causes no election.
//!
//! Each member has a probe, which keeps performing a `write` and a `read` there, with the member as
//! their key. An `expect` operation spans each period in which the faults stay the same and leave a
//! connected majority. A `neighbour` operation is one heavy load with no other fault beside it, and
//! its result is the Raft term before the first try and after each.
//!
//! **Why the check is sound:** a wait is counted only within one period, so every fault that begins
//! or ends gives the cluster the whole bound again. Nothing is expected outside the periods.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::select::successes;
use crate::history::{Operation, Point};
use crate::verdict::{Verdict, no_verdict, violation};

/// The bound with fast disks and near links. It covers noticing a silent leader or one whose disk
/// hangs, an election that has to be repeated, and a client's pause between two connections.
const BASE_BOUND: Duration = Duration::from_secs(5);

/// Two elections take three fsyncs each, and the leader's first entry takes one. A session's resume
/// and the write take two each, since each may find an fsync under way.
const FSYNCS_IN_BOUND: u32 = 11;

/// New links for votes, entries and proposals take three round trips each. Two elections take four,
/// catching up two, a session's resume three, and the write two.
const ROUND_TRIPS_IN_BOUND: u32 = 20;

/// The value of an `expect`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Expectation {
    /// The faults in force. They are there for the reader.
    pub faults: Vec<String>,
    /// The time that the nemesis adds to the slowest member's fsyncs.
    pub fsync_ms: u32,
    /// The time that the nemesis adds to the longest round trip between members.
    pub round_trip_ms: u32,
    /// The number of large writes that a heavy neighbour has made lately. Each can fill a young
    /// WAL's segment or a small log budget, and so cost the writes behind it an fsync.
    pub bulk_writes: u32,
    /// An allowance for a real machine, which may be busy with other things.
    pub slack_ms: u32,
    /// Some member must serve in any case, and each of these must too.
    pub members: Vec<u64>,
}

impl Expectation {
    /// The longest that a client may have to wait for a write or a read.
    pub fn bound(&self) -> Duration {
        let time = |millis: u32| Duration::from_millis(millis.into());
        BASE_BOUND
            + (FSYNCS_IN_BOUND + self.bulk_writes) * time(self.fsync_ms)
            + ROUND_TRIPS_IN_BOUND * time(self.round_trip_ms)
            + time(self.slack_ms)
    }
}

/// A time in which service was expected, and no operation of one kind succeeded.
#[derive(Clone, Copy)]
pub struct Wait {
    pub time: Duration,
    pub bound: Duration,
    /// The invocation of the `expect`.
    period: Point,
    from: Point,
    f: &'static str,
    /// `None` stands for all members.
    member: Option<u64>,
}

impl Wait {
    pub fn share_of_bound(&self) -> f64 {
        self.time.div_duration_f64(self.bound)
    }
}

impl std::fmt::Display for Wait {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { time, bound, from, f, .. } = self;
        let [time, bound, from] = [*time, *bound, from.time()].map(|time| time.as_secs_f64());
        write!(out, "{time:.1} s of {bound:.1} s allowed, for a {f} at ")?;
        match self.member {
            Some(member) => write!(out, "server {}", member.saturating_add(1))?,
            None => write!(out, "any server")?,
        }
        write!(out, " from {from:.1} s on")
    }
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    let waits = waits(operations)?;
    if let Some(wait) = waits.iter().find(|wait| wait.time > wait.bound) {
        let period = operations.iter().copied().find(|period| period.invoked == wait.period);
        return violation(format!("service was out for {wait}"), period);
    }
    for load in successes(operations, "neighbour") {
        let terms: Vec<u64> = load.output()?;
        if terms.len() > 1 && terms.is_sorted_by(|before, after| before < after) {
            return violation("a heavy neighbour alone caused an election", [load]);
        }
    }
    if waits.is_empty() {
        return no_verdict("service was never expected");
    }
    Ok(())
}

/// The longest wait in each period, for each kind of operation and each place that must serve.
pub fn waits(operations: &[&Operation]) -> Result<Vec<Wait>> {
    let answers = ["write", "read"].map(|f| {
        let mut answers: Vec<_> = successes(operations, f).collect();
        answers.sort_by_key(|answer| answer.completed);
        (f, answers)
    });
    let mut waits = Vec::new();
    for period in successes(operations, "expect") {
        let expectation: Expectation = period.input()?;
        let bound = expectation.bound();
        for member in [None].into_iter().chain(expectation.members.into_iter().map(Some)) {
            for (f, answers) in &answers {
                let (time, from) = longest_gap(period, answers, member);
                waits.push(Wait { time, bound, period: period.invoked, from, f, member });
            }
        }
    }
    Ok(waits)
}

/// The length and the start of the longest part of `period` in which none of `answers` completed at
/// this member. The answers are in the order of their completions.
fn longest_gap(
    period: &Operation,
    answers: &[&Operation],
    member: Option<u64>,
) -> (Duration, Point) {
    let first = answers.partition_point(|answer| answer.completed < period.invoked);
    let completions = answers[first..]
        .iter()
        .take_while(|answer| answer.completed < period.completed)
        .filter(|answer| member.is_none_or(|member| answer.key == member))
        .map(|answer| answer.completed);
    let mut longest = (Duration::ZERO, period.invoked);
    let mut from = period.invoked;
    for to in completions.chain([period.completed]) {
        longest = longest.max((to.time().saturating_sub(from.time()), from));
        from = to;
    }
    longest
}
