//! **Property:** an acknowledged write is never lost, no write takes effect twice, a failed one has
//! no effect, and the sequence numbers of sequential znodes rise in real-time order.
//!
//! **Why the check is sound:** every `add` has a unique element, nothing is ever removed, and the
//! final read comes after all adds have completed. So that read must have the element of each `ok`
//! add exactly once, of each `info` add at most once, and of each `fail` add not at all.

use std::collections::BTreeMap;
use std::time::Duration;

use super::select::{final_read, successes};
use crate::history::{EventType, Operation};
use crate::prose::list;
use crate::verdict::{Verdict, violation};

/// The input of an `add`.
type Element = u64;

/// The output of an `add`.
type SequenceNumber = u64;

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    check_numbers_rise(operations)?;
    check_final_contents(operations)
}

/// No two adds share a number, and an add that began after another had completed has the higher
/// one.
fn check_numbers_rise(operations: &[&Operation]) -> Verdict {
    let mut adds_by_number = BTreeMap::<SequenceNumber, _>::new();
    for add in successes(operations, "add") {
        if let Some(other) = adds_by_number.insert(add.output()?, add) {
            return violation("two adds got the same number", [other, add]);
        }
    }
    // If any add with a lower number began too late, then the one that began last did.
    let mut last_invoked: Option<&Operation> = None;
    for add in adds_by_number.into_values() {
        if let Some(lower) = last_invoked
            && add.completed < lower.invoked
        {
            return violation("a later add got a lower number", [add, lower]);
        }
        if last_invoked.is_none_or(|lower| lower.invoked < add.invoked) {
            last_invoked = Some(add);
        }
    }
    Ok(())
}

fn check_final_contents(operations: &[&Operation]) -> Verdict {
    let read = final_read(operations)?;
    let contents: Vec<(SequenceNumber, Element)> = read.output()?;
    let mut numbers_by_element = BTreeMap::<Element, Vec<SequenceNumber>>::new();
    for (number, element) in contents {
        numbers_by_element.entry(element).or_default().push(number);
    }
    for add in operations.iter().filter(|operation| operation.f == "add") {
        let numbers = numbers_by_element.remove(&add.input()?).unwrap_or_default();
        check_add(add, read, &numbers)?;
    }
    if let Some(element) = numbers_by_element.keys().next() {
        return violation(format!("nobody added element {element}"), [read]);
    }
    Ok(())
}

/// `numbers` are those under which the final read found the add's element.
fn check_add(add: &Operation, read: &Operation, numbers: &[SequenceNumber]) -> Verdict {
    let reason = match (add.outcome, numbers) {
        (_, [_, _, ..]) => format!("one add took effect under the numbers {}", list(numbers)),
        (EventType::Ok, []) => "an acknowledged element is missing at the end".into(),
        (EventType::Ok, [found]) if *found != add.output::<SequenceNumber>()? => {
            format!("the element ended up under number {found}")
        }
        (EventType::Fail, [_]) => "an add that had no effect is there at the end".into(),
        _ => return Ok(()),
    };
    violation(reason, [add, read])
}
