//! **Property:** a work queue hands out its jobs in order, each to one worker at a time. No job is
//! lost, and each is completed at most once.
//!
//! **Why the check is sound:** a token is the czxid of a worker's claim, so tokens give the order
//! in which jobs were taken. A job may come back at any time, so only first takes have a certain
//! order: an earlier job that had never been taken was free, and must have gone first. A worker's
//! belief ends where its job last said "held", so an overlap in the history was one in real time.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::select::{final_read, successes};
use crate::history::{EventType, Operation, Point};
use crate::verdict::{Verdict, violation};

/// The output of a `work`, whose input is the job's name.
#[derive(Serialize, Deserialize)]
pub struct Held {
    pub token: u64,
    pub granted: Point,
    /// The last point at which the job said that it was held.
    pub until: Point,
    /// Whether the job is known to have had no worker before.
    pub is_first: bool,
}

/// The output of the `final` read.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    /// The names of the jobs that are still in the queue.
    pub left: Vec<String>,
    /// The name of the job of each recorded result.
    pub completed: Vec<String>,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    check_takes(operations)?;
    check_completions(operations)
}

fn check_takes(operations: &[&Operation]) -> Verdict {
    let mut by_token = BTreeMap::new();
    for work in successes(operations, "work") {
        let held: Held = work.output()?;
        by_token.insert(held.token, (held, work));
    }

    let mut last_holds = BTreeMap::new();
    let mut last_first_take: Option<(String, &Operation)> = None;
    for (held, work) in by_token.into_values() {
        let name: String = work.input()?;
        if let Some((until, earlier)) = last_holds.insert(name.clone(), (held.until, work))
            && until.line > held.granted.line
        {
            return violation(format!("two workers had {name} at once"), [earlier, work]);
        }
        if held.is_first
            && let Some((ahead, other)) = last_first_take.replace((name.clone(), work))
            && ahead >= name
        {
            return violation(format!("{ahead} was handed out before {name}"), [other, work]);
        }
    }
    Ok(())
}

fn check_completions(operations: &[&Operation]) -> Verdict {
    let final_read = final_read(operations)?;
    let Ending { left, completed } = final_read.output()?;
    let mut results = BTreeMap::<_, usize>::new();
    for name in completed {
        *results.entry(name).or_default() += 1;
    }

    let mut attempts = BTreeMap::<String, Vec<&Operation>>::new();
    for &complete in operations.iter().filter(|operation| operation.f == "complete") {
        attempts.entry(complete.input()?).or_default().push(complete);
    }
    for (name, attempts) in attempts {
        let count = |outcome| attempts.iter().filter(|attempt| attempt.outcome == outcome).count();
        let certain = count(EventType::Ok);
        let possible = attempts.len() - count(EventType::Fail);
        let recorded = results.get(&name).copied().unwrap_or(0);
        if !(certain..=possible.min(1)).contains(&recorded) {
            let reason = format!("{name} has {recorded} result(s), after {certain} completion(s)");
            return violation(reason, attempts.into_iter().chain([final_read]));
        }
    }

    for push in successes(operations, "push") {
        let name: String = push.output()?;
        if !results.contains_key(&name) && !left.contains(&name) {
            return violation(format!("{name} was lost"), [push, final_read]);
        }
    }
    Ok(())
}
