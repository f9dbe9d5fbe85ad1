//! Selections from a workload's operations that several checkers need.

use std::collections::BTreeMap;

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

/// The operations on each key, in the order of their invocations.
pub fn by_key<'a>(operations: &[&'a Operation]) -> impl Iterator<Item = Vec<&'a Operation>> {
    let mut operations_by_key = BTreeMap::<_, Vec<_>>::new();
    for &operation in operations {
        operations_by_key.entry(operation.key).or_default().push(operation);
    }
    operations_by_key.into_values()
}

/// The highest value that any operation had shown by each point of a history. A value that only
/// rises cannot be lower for an operation that begins later.
pub struct Highest<'a> {
    /// The operations that showed a new highest value, in the order of their completions.
    rises: Vec<(u64, &'a Operation)>,
}

impl<'a> Highest<'a> {
    pub fn new(mut shown: Vec<(u64, &'a Operation)>) -> Self {
        shown.sort_by_key(|(_, operation)| operation.completed);
        shown.dedup_by(|(later, _), (highest, _)| later <= highest);
        Self { rises: shown }
    }

    /// The highest value that was shown before `later` began, and the operation that showed it.
    pub fn before(&self, later: &Operation) -> Option<(u64, &'a Operation)> {
        let count = self.rises.partition_point(|(_, earlier)| earlier.completed < later.invoked);
        self.rises[..count].last().copied()
    }
}
