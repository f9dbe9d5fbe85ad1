//! **Property:** whatever lags behind the cluster catches up with it in the end.
//!
//! **Why the check is sound:** a `catch-up` ends with a difference only after the cluster has
//! given its client the same answer [`POLLS`] times in a row. So the target stood still, and the
//! client was in touch with the cluster, for many times as long as any of this work takes.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::select::successes;
use crate::history::Operation;
use crate::verdict::{Verdict, violation};

pub const POLLS: u32 = 200;
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The output of a `catch-up`, whose input says what it waits for.
#[derive(Serialize, Deserialize)]
pub struct Comparison<T> {
    pub expected: T,
    pub seen: T,
}

pub fn check(operations: &[&Operation]) -> Verdict {
    for operation in successes(operations, "catch-up") {
        let Comparison::<Value> { expected, seen } = operation.output()?;
        if seen != expected {
            let goal: String = operation.input()?;
            return violation(format!("the wait for {goal} never ended"), [operation]);
        }
    }
    Ok(())
}
