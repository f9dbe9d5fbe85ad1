//! **Property:** each add to a counter takes effect exactly once, or at most once if its outcome is
//! unknown. An `add` and a `get` show all the adds that came before them.
//!
//! **Why the check is sound:** every delta is positive, so a counter only rises, and each `add`
//! takes it through values that no other does. No result can be below one that came before it, or
//! above the sum of the adds that had begun and did not fail.

use crate::checkers::select::{Highest, by_key, successes};
use crate::history::{EventType, Operation};
use crate::verdict::{Verdict, violation};

pub fn check(operations: &[&Operation]) -> Verdict {
    for operations in by_key(operations) {
        check_adds_are_apart(&operations)?;
        check_results_are_in_bounds(&operations)?;
    }
    Ok(())
}

fn check_adds_are_apart(operations: &[&Operation]) -> Verdict {
    let mut adds = Vec::new();
    for add in successes(operations, "add") {
        adds.push((add.output::<u64>()?, add));
    }
    adds.sort_by_key(|(sum, _)| *sum);
    for (&(lower_sum, lower), &(sum, add)) in adds.iter().zip(adds.iter().skip(1)) {
        if sum - lower_sum < add.input()? {
            return violation("two adds overlap, so one of them was lost", [lower, add]);
        }
    }
    Ok(())
}

fn check_results_are_in_bounds(operations: &[&Operation]) -> Verdict {
    // After each add's invocation, the counter is at most this total.
    let mut totals = Vec::new();
    let mut total = 0u64;
    let mut results = Vec::new();
    for &operation in operations {
        if operation.f == "add" && operation.outcome != EventType::Fail {
            total = total.saturating_add(operation.input()?);
            totals.push((operation.invoked, total));
        }
        if operation.is_ok() && matches!(&*operation.f, "add" | "get") {
            results.push((operation.output::<u64>()?, operation));
        }
    }

    let highest = Highest::new(results.clone());
    for (result, operation) in results {
        let delta = operation.input::<Option<u64>>()?.unwrap_or(0);
        let (floor, earlier) = highest.before(operation).unwrap_or((0, operation));
        if result < floor.saturating_add(delta) {
            return violation("a counter lost an add", [earlier, operation]);
        }
        let begun = &totals[..totals.partition_point(|(at, _)| *at < operation.completed)];
        if result > begun.last().map_or(0, |(_, total)| *total) {
            return violation("a counter is above the sum of its adds", [earlier, operation]);
        }
    }
    Ok(())
}
