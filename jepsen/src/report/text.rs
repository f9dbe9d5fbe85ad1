//! Verdicts and counts as plain text.

use crate::history::{EventType, Operation};
use crate::verdict::NamedVerdict;

/// One line for the verdict, and one for each operation of its evidence.
pub fn describe(verdict: &NamedVerdict) -> String {
    let mut text = format!("{:18}{}", verdict.name, verdict.validity());
    if let Some(reason) = verdict.reason() {
        text += &format!(": {reason}");
    }
    text += "\n";
    for operation in verdict.evidence() {
        text += &format!("    {operation}\n");
    }
    text
}

/// How many of the operations had each outcome.
pub fn tally<'a>(operations: impl IntoIterator<Item = &'a Operation>) -> String {
    let outcomes: Vec<_> = operations.into_iter().map(|operation| operation.outcome).collect();
    let count = |wanted| outcomes.iter().filter(|outcome| **outcome == wanted).count();
    format!(
        "{} ok, {} failed, {} unknown",
        count(EventType::Ok),
        count(EventType::Fail),
        count(EventType::Info)
    )
}
