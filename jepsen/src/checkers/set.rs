//! Nothing acknowledged is lost, nothing appears twice or from nowhere, and numbers only rise.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Verdict, final_read, successes, violation};
use crate::history::{Kind, Operation};

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    numbers_rise(operations)?;
    let mut places = BTreeMap::<u64, Vec<u64>>::new();
    for (number, element) in final_read(operations)?.output::<Vec<(u64, u64)>>()? {
        places.entry(element).or_default().push(number);
    }
    for add in operations.iter().copied().filter(|operation| operation.f == "add") {
        match (&places.remove(&add.input()?).unwrap_or_default()[..], add.kind) {
            ([], Kind::Ok) => {
                return violation("an acknowledged element is missing at the end", [add]);
            }
            ([found], Kind::Ok) if *found != add.output::<u64>()? => {
                return violation(format!("the element ended up under number {found}"), [add]);
            }
            ([_], Kind::Fail) => {
                return violation("an add that had no effect is there at the end", [add]);
            }
            ([] | [_], _) => {}
            (numbers, _) => {
                return violation(format!("the element is there under numbers {numbers:?}"), [add]);
            }
        }
    }
    places
        .keys()
        .next()
        .map_or(Ok(()), |element| violation(format!("nobody added element {element}"), []))
}

/// No two adds share a number, and one that began after another had ended has the higher one.
fn numbers_rise(operations: &[&Operation]) -> Verdict {
    let mut by_number = BTreeMap::new();
    for add in successes(operations, "add") {
        if let Some(other) = by_number.insert(add.output::<u64>()?, add) {
            return violation("two adds got the same number", [other, add]);
        }
    }
    let mut latest_lower: Option<&Operation> = None;
    for add in by_number.into_values() {
        match latest_lower {
            Some(lower) if add.completed < lower.invoked => {
                return violation("a later add got a lower number", [add, lower]);
            }
            Some(lower) if add.invoked < lower.invoked => {}
            _ => latest_lower = Some(add),
        }
    }
    Ok(())
}
