//! **Property:** each lock of a lock set keeps the [lock rules](super::lock).
//!
//! **Why the check is sound:** an operation is a lock operation on several locks at once, and each
//! of its values is a map from their names. A set's guard says "held" only while all its locks are.
//! So the entries of one lock make up a history of that lock alone.

use std::time::Duration;

use super::lock;
use crate::history::Operation;
use crate::verdict::Verdict;

/// The names of the locks, which say their kinds.
pub const LOCKS: [&str; 3] = ["fair", "rw", "unfair"];

pub fn check(operations: &[&Operation], search_time: Duration) -> Verdict {
    for name in LOCKS {
        let own: Vec<_> = operations
            .iter()
            .filter(|operation| operation.input.is_null() || operation.input.get(name).is_some())
            .map(|&operation| Operation {
                input: operation.input[name].clone(),
                output: operation.output[name].clone(),
                ..operation.clone()
            })
            .collect();
        lock::check(&Vec::from_iter(&own), search_time)?;
    }
    Ok(())
}
