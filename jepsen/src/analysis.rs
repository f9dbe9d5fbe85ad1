//! The analysis of a finished run: every workload's checker, applied to its part of the history.
//!
//! An empty history breaks no rule. So a run in which little succeeded, or in which no fault took
//! effect, gets no verdict instead of a pass.

use std::time::Duration;

use crate::checkers::service::{self, Wait};
use crate::history::{self, Operation, Point, SERVICE};
use crate::plan::Plan;
use crate::runner::Record;
use crate::verdict::{NamedVerdict, Validity, Verdict, no_verdict};
use crate::workloads::{PROBES, Workload};

const RUN_LIMITS: Limits = Limits { min_successes: 10, search_time: Duration::from_secs(60) };

#[derive(Clone, Copy)]
pub struct Limits {
    /// A workload with fewer successful operations than this is never called valid.
    pub min_successes: usize,
    /// How long a checker may search.
    pub search_time: Duration,
}

pub struct Analysis {
    pub operations: Vec<Operation>,
    pub verdicts: Vec<NamedVerdict>,
    /// The times for which the probes waited while service was expected.
    pub waits: Vec<Wait>,
}

impl Analysis {
    pub fn new(plan: &Plan, record: &Record) -> Self {
        let operations = history::operations(&record.events);
        let of_service: Vec<_> =
            operations.iter().filter(|operation| operation.is_of(SERVICE)).collect();
        let waits = service::waits(&of_service).expect("the monitor records its expectations");
        let mut analysis = Self { operations, verdicts: Vec::new(), waits };
        for workload in plan.workloads.iter().copied().chain(plan.has_probes().then_some(&PROBES)) {
            analysis.verdicts.push(check_workload(workload, &analysis.operations, RUN_LIMITS));
        }
        analysis.verdicts.extend_from_slice(&record.verdicts);
        let verdict = match analysis.faults().next() {
            Some(_) => Ok(()),
            None => no_verdict("no fault took effect"),
        };
        analysis.verdicts.push(NamedVerdict { name: "faults", verdict });
        analysis
    }

    /// The faults that took effect, and those during which the run was cut short.
    pub fn faults(&self) -> impl Iterator<Item = &Operation> {
        let faults = self.operations.iter().filter(|operation| operation.is_fault());
        faults.filter(|fault| fault.is_ok() || fault.is_open())
    }

    /// The operations of the chosen workloads.
    pub fn client_operations(&self) -> impl Iterator<Item = &Operation> {
        self.operations
            .iter()
            .filter(|operation| !operation.is_fault() && !operation.is_of(SERVICE))
    }

    /// The last point of the history.
    pub fn end(&self) -> Point {
        let points = self.operations.iter().flat_map(|each| [each.invoked, each.completed]);
        points.filter(|point| *point != Point::NEVER).max().unwrap_or(Point { line: 0, micros: 0 })
    }

    pub fn longest_wait(&self) -> Option<&Wait> {
        self.waits.iter().max_by_key(|wait| wait.time)
    }

    /// The worst of the verdicts.
    pub fn validity(&self) -> Validity {
        let validities = self.verdicts.iter().map(NamedVerdict::validity);
        validities.max().expect("there is always a verdict on the faults")
    }
}

/// Checks the operations of `history` that belong to this workload.
pub fn check_workload(workload: &Workload, history: &[Operation], limits: Limits) -> NamedVerdict {
    let operations: Vec<_> = history
        .iter()
        .filter(|operation| operation.workload.as_ref().is_none_or(|name| name == workload.name))
        .collect();
    let verdict = (workload.checker)(&operations, limits.search_time)
        .and_then(|()| check_enough_succeeded(&operations, limits.min_successes));
    NamedVerdict { name: workload.name, verdict }
}

fn check_enough_succeeded(operations: &[&Operation], min_successes: usize) -> Verdict {
    let successes = operations.iter().filter(|operation| operation.is_ok()).count();
    if successes < min_successes {
        return no_verdict(format!("only {successes} operations succeeded"));
    }
    Ok(())
}
