//! Decides, from what a member measures, when a problem begins and when it is over.
//!
//! A problem does not flap. It begins only after several bad checks in a row, and is over only
//! after many good ones. A figure just below its limit counts as neither.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use paddock_proto::admin::Problem;

use crate::ServerId;
use crate::raft::CAUGHT_UP_WITHIN_ENTRIES;

const SLOW_FSYNC: Duration = Duration::from_millis(200);
const FAR_ROUND_TRIP: Duration = Duration::from_millis(100);

const CHECKS_TO_BEGIN: u32 = 5;
const CHECKS_TO_END: u32 = 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ProblemKind {
    SlowDisk,
    FarPeer,
    LaggingFollower,
    VotersDiffer,
}

/// What a member measures in one check. A figure is `None` for a server that does not answer.
#[derive(Default)]
pub struct Signs {
    pub fsync_time: Duration,
    pub round_trips: BTreeMap<ServerId, Option<Duration>>,
    /// How many entries each other server lacks. Only a leader knows that.
    pub lags: BTreeMap<ServerId, Option<u64>>,
    /// How the configured servers differ from the voters, if they do.
    pub voters_difference: Option<String>,
}

/// A kind of problem, and the other server that it is about.
type Subject = (ProblemKind, Option<ServerId>);

enum Finding {
    Bad(String),
    Unclear,
    Good,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    Began(String),
    Ended(String),
}

#[derive(Default)]
pub struct Diagnosis(BTreeMap<Subject, Watched>);

#[derive(Default)]
struct Watched {
    /// The latest description of the problem, while there is one.
    message: Option<String>,
    /// How many checks in a row have said otherwise.
    contrary_checks: u32,
}

impl Diagnosis {
    /// Takes the signs of one check, and returns what the log must say.
    pub fn check(&mut self, signs: Signs) -> Vec<Change> {
        let mut findings = findings_in(signs);
        let subjects = BTreeSet::from_iter(self.0.keys().chain(findings.keys()).copied());
        let mut changes = Vec::new();
        for subject in subjects {
            if let Some(finding) = findings.remove(&subject) {
                changes.extend(self.0.entry(subject).or_default().note(subject, finding));
            } else if self.0.remove(&subject).is_some_and(|watched| watched.message.is_some()) {
                changes.push(Change::Ended(no_longer_watched(subject)));
            }
        }
        changes
    }

    pub fn problems(&self) -> Vec<Problem> {
        let problems = self.0.iter().filter_map(|(&(kind, server), watched)| {
            let mut problem = Problem::default();
            problem.message = watched.message.clone()?;
            problem.kind = kind.to_string();
            problem.server = server;
            Some(problem)
        });
        problems.collect()
    }
}

impl Watched {
    fn note(&mut self, subject: Subject, finding: Finding) -> Option<Change> {
        // The voters are no measurement, so one check is enough.
        let is_certain = subject.0 == ProblemKind::VotersDiffer;
        let checks = std::mem::take(&mut self.contrary_checks) + 1;
        match (finding, &mut self.message) {
            (Finding::Bad(latest), Some(message)) => *message = latest,
            (Finding::Bad(message), None) if is_certain || checks >= CHECKS_TO_BEGIN => {
                self.message = Some(message.clone());
                return Some(Change::Began(message));
            }
            (Finding::Good, Some(_)) if is_certain || checks >= CHECKS_TO_END => {
                self.message = None;
                return Some(Change::Ended(all_clear(subject)));
            }
            (Finding::Bad(_), None) | (Finding::Good, Some(_)) => self.contrary_checks = checks,
            (Finding::Good, None) | (Finding::Unclear, _) => {}
        }
        None
    }
}

fn findings_in(signs: Signs) -> BTreeMap<Subject, Finding> {
    let millis = |time: Duration| time.as_millis() as u64;
    let mut findings = BTreeMap::new();

    let disk = judge(Some(millis(signs.fsync_time)), millis(SLOW_FSYNC), |millis| {
        format!(
            "this member's disk is slow: an fsync of its WAL takes {millis} ms, and writes and \
             elections that need this member wait for that"
        )
    });
    findings.insert((ProblemKind::SlowDisk, None), disk);

    for (server, round_trip) in signs.round_trips {
        let peer = judge(round_trip.map(millis), millis(FAR_ROUND_TRIP), |millis| {
            format!(
                "server {server} is far from this member, or overloaded: a round trip takes {millis} \
                 ms, and requests that need both wait for that"
            )
        });
        findings.insert((ProblemKind::FarPeer, Some(server)), peer);
    }
    for (server, lag) in signs.lags {
        let follower = judge(lag, CAUGHT_UP_WITHIN_ENTRIES, |entries| {
            format!(
                "server {server} lags {entries} entries behind this leader, so its clients wait; \
                 unless it has just started, look at its disk, its link and its load"
            )
        });
        findings.insert((ProblemKind::LaggingFollower, Some(server)), follower);
    }

    let voters = signs.voters_difference.map_or(Finding::Good, Finding::Bad);
    findings.insert((ProblemKind::VotersDiffer, None), voters);
    findings
}

/// A figure is bad from `limit` on, and good only below three quarters of that.
fn judge(figure: Option<u64>, limit: u64, describe: impl FnOnce(u64) -> String) -> Finding {
    match figure {
        Some(figure) if figure >= limit => Finding::Bad(describe(figure)),
        Some(figure) if figure < limit * 3 / 4 => Finding::Good,
        _ => Finding::Unclear,
    }
}

fn all_clear((kind, server): Subject) -> String {
    let server = server.unwrap_or_default();
    match kind {
        ProblemKind::SlowDisk => "this member's disk is quick again".into(),
        ProblemKind::FarPeer => format!("the round trip to server {server} is short again"),
        ProblemKind::LaggingFollower => format!("server {server} has caught up"),
        ProblemKind::VotersDiffer => "the list of servers agrees with the voters again".into(),
    }
}

fn no_longer_watched((kind, server): Subject) -> String {
    let server = server.unwrap_or_default();
    match kind {
        ProblemKind::LaggingFollower => format!("lagging server {server} has left this leader"),
        _ => format!("far server {server} has left the cluster"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fsyncs_of(millis: u64) -> Signs {
        Signs { fsync_time: Duration::from_millis(millis), ..Signs::default() }
    }

    /// Makes `count` checks, and returns all that they log.
    fn check(diagnosis: &mut Diagnosis, count: u32, signs: impl Fn() -> Signs) -> Vec<Change> {
        (0..count).flat_map(|_| diagnosis.check(signs())).collect()
    }

    #[test]
    fn a_disk_that_hovers_around_the_limit_is_logged_once_and_so_is_its_recovery() {
        let mut diagnosis = Diagnosis::default();
        for _ in 0..3 {
            assert_eq!(check(&mut diagnosis, CHECKS_TO_BEGIN - 1, || fsyncs_of(900)), []);
            assert_eq!(check(&mut diagnosis, 1, || fsyncs_of(1)), []);
        }
        let began = check(&mut diagnosis, CHECKS_TO_BEGIN, || fsyncs_of(500));
        assert!(matches!(&began[..], [Change::Began(line)] if line.contains("500 ms")));

        for (count, millis) in [(100, 190), (CHECKS_TO_END - 1, 1), (100, 700)] {
            assert_eq!(check(&mut diagnosis, count, || fsyncs_of(millis)), []);
        }
        assert!(diagnosis.problems()[0].message.contains("700 ms"));

        assert!(matches!(check(&mut diagnosis, 100, || fsyncs_of(1))[..], [Change::Ended(_)]));
        assert_eq!(diagnosis.problems(), []);
    }

    #[test]
    fn each_server_is_judged_alone_and_one_that_is_silent_has_not_recovered() {
        let millis = |millis| Some(Duration::from_millis(millis));
        let mut diagnosis = Diagnosis::default();
        check(&mut diagnosis, CHECKS_TO_BEGIN, || Signs {
            round_trips: [(2, millis(300)), (3, millis(1))].into(),
            lags: [(2, Some(3)), (3, Some(5000))].into(),
            ..Signs::default()
        });
        let found = diagnosis.problems().into_iter().map(|found| (found.kind, found.server));
        assert!(found.eq([("far_peer".into(), Some(2)), ("lagging_follower".into(), Some(3))]));

        // This member has ceased to lead, and server 2 has ceased to answer.
        let later = || Signs { round_trips: [(2, None)].into(), ..Signs::default() };
        assert!(matches!(check(&mut diagnosis, 100, later)[..], [Change::Ended(_)]));
        assert_eq!(diagnosis.problems()[0].kind, "far_peer");
    }

    #[test]
    fn a_difference_from_the_voters_counts_at_once_and_is_over_at_once() {
        let mut diagnosis = Diagnosis::default();
        let differs = Signs { voters_difference: Some("how".into()), ..Signs::default() };
        assert_eq!(diagnosis.check(differs), [Change::Began("how".into())]);
        assert!(matches!(diagnosis.check(Signs::default())[..], [Change::Ended(_)]));
    }
}
