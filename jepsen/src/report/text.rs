//! Verdicts and counts as plain text.

use super::words::tell;
use crate::history::{EventType, Operation};
use crate::verdict::NamedVerdict;

/// The command line that repeats a run.
pub struct Replay {
    pub command: String,
    /// Whether the command gives the same history again, as it does for a simulation.
    pub is_exact: bool,
}

impl Replay {
    pub fn label(&self) -> &'static str {
        if self.is_exact {
            "To replay this run exactly, with the same build"
        } else {
            "To run it again, though the timing will differ"
        }
    }
}

/// One line for the verdict, and one for each operation of its evidence.
pub fn describe(verdict: &NamedVerdict) -> String {
    let mut text = format!("{:17} {}", verdict.name, verdict.validity());
    if let Some(reason) = verdict.reason() {
        text += &format!(": {reason}");
    }
    text += "\n";
    for operation in verdict.evidence() {
        text += &format!("    {}: {}\n", lines(operation), tell(operation, verdict.name));
    }
    text
}

/// Where the operation is in the history's file.
pub fn lines(operation: &Operation) -> String {
    if operation.is_open() {
        format!("line {}", operation.invoked.line)
    } else {
        format!("lines {}-{}", operation.invoked.line, operation.completed.line)
    }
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
