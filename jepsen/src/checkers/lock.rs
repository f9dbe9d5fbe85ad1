//! Exclusion, order, fencing and cleaning up, for every kind of lock.
//!
//! One rule covers exclusion, rising tokens and the order of arrival: when a contender is granted
//! the lock, fewer than `permits` conflicting contenders with lower tokens may believe that they
//! hold it, then or later. A holder whose lock was taken by force is outside that promise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Verdict, final_read, successes, violation};
use crate::history::{Kind, Operation, Point};

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub shared: bool,
    pub permits: usize,
    /// The token of the last contender that was listed before this one asked.
    pub behind: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub token: u64,
}

/// What a guard said during a hold. A downgraded lock has a second, shared one.
#[derive(Serialize, Deserialize)]
pub struct Belief {
    /// The last point at which it said that the lock was held.
    pub until: Point,
    pub shared: bool,
    pub loss: Option<String>,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    let forces = operations
        .iter()
        .filter(|operation| operation.f == "force" && operation.kind != Kind::Fail);
    let forced = forces.map(|force| force.input()).collect::<anyhow::Result<BTreeSet<u64>>>()?;
    holders_exclude_each_other(operations, &forced)?;
    for leftovers in successes(operations, "leftovers") {
        if !leftovers.output::<Vec<String>>()?.is_empty() {
            return violation("a contender left a node behind", [leftovers]);
        }
    }
    for read in successes(operations, "read-own") {
        if read.output::<u64>()? != read.input::<u64>()? {
            return violation("a holder's read showed what the next holder wrote", [read]);
        }
    }
    no_update_is_lost(operations)
}

fn holders_exclude_each_other(operations: &[&Operation], forced: &BTreeSet<u64>) -> Verdict {
    let mut beliefs = BTreeMap::<u64, Vec<_>>::new();
    for hold in successes(operations, "hold") {
        let (token, belief): (u64, Belief) = (hold.input()?, hold.output()?);
        if forced.contains(&token) {
            continue;
        }
        if belief.loss.as_deref() == Some("Deleted") {
            return violation("a holder's node was deleted, though nobody forced that", [hold]);
        }
        beliefs.entry(token).or_default().push((belief, hold));
    }
    let mut grants = BTreeMap::new();
    for acquire in successes(operations, "acquire") {
        if let Some(other) = grants.insert(acquire.output::<Grant>()?.token, acquire) {
            return violation("two grants have the same token", [other, acquire]);
        }
    }

    // The beliefs of all lower tokens, by when they ended.
    let mut earlier = BTreeMap::<(usize, u64), (bool, &Operation)>::new();
    for (token, acquire) in &grants {
        let request: Request = acquire.input()?;
        if request.behind.is_some_and(|listed| listed >= *token) {
            return violation("a contender got ahead of one that was there before it", [*acquire]);
        }
        let conflicts = earlier
            .range((acquire.completed.line, 0)..)
            .filter(|(_, (shared, _))| !(*shared && request.shared));
        let conflicts: BTreeMap<_, _> =
            conflicts.map(|((_, other), (_, hold))| (*other, *hold)).collect();
        if conflicts.len() >= request.permits && !forced.contains(token) {
            let evidence = conflicts.iter().flat_map(|(other, hold)| [grants[other], *hold]);
            return violation(
                "the lock was granted while an earlier contender held it, or had yet to",
                evidence.chain([*acquire]),
            );
        }
        for (belief, hold) in beliefs.remove(token).unwrap_or_default() {
            earlier.entry((belief.until.line, *token)).or_insert((belief.shared, hold));
        }
    }
    Ok(())
}

fn no_update_is_lost(operations: &[&Operation]) -> Verdict {
    let mut written = BTreeMap::new();
    for increment in successes(operations, "increment") {
        if let Some(other) = written.insert(increment.input::<u64>()?, increment) {
            return violation(
                "two holders wrote the same count, so an update was lost",
                [other, increment],
            );
        }
    }
    let last = final_read(operations)?;
    match written.pop_last() {
        Some((highest, increment)) if last.output::<u64>()? < highest => {
            violation("the counter went back", [increment, last])
        }
        _ => Ok(()),
    }
}
