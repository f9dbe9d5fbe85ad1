//! Selections from a workload's operations that several checkers need.

use crate::history::Operation;
use crate::verdict::{NotValid, no_verdict};

/// The `ok` operations with this function, in the order of their invocations.
pub fn successes<'a>(
    operations: &[&'a Operation],
    f: &str,
) -> impl DoubleEndedIterator<Item = &'a Operation> {
    operations.iter().copied().filter(move |operation| operation.is_ok() && operation.f == f)
}

/// The read of the workload's final phase, without which a checker gives no verdict.
pub fn final_read<'a>(operations: &[&'a Operation]) -> Result<&'a Operation, NotValid> {
    match successes(operations, "final").next_back() {
        Some(read) => Ok(read),
        None => no_verdict("there is no final read"),
    }
}
