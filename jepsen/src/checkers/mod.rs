//! The checkers. A checker is a pure function from one workload's operations to a verdict, and
//! knows nothing of how they were run.
//!
//! Every checker is meant to be sound: a violation that it reports is a real one. It therefore
//! assumes nothing about an `info` operation, and takes one operation to precede another only if
//! the first completed before the second was invoked. A pass shows only that this history has no
//! violation.

pub mod acl;
pub mod bank;
pub mod catch_up;
pub mod deadlocks;
pub mod election;
pub mod large_values;
pub mod lock;
pub mod lock_set;
pub mod reaping;
pub mod recipes;
pub mod register;
pub mod restore;
mod select;
pub mod service;
pub mod sessions;
pub mod set;
pub mod stock;
pub mod watch_streams;
pub mod watches;
pub mod work_queue;

use std::time::Duration;

use crate::history::Operation;
use crate::verdict::Verdict;
pub use select::successes;

/// A checker takes the operations in the order of their invocations, and a limit on any search.
///
/// It should report only what is certain. An operation whose outcome is [unknown](crate::EventType)
/// may or may not have taken effect, and two operations have an order only if one
/// [precedes](Operation::precedes) the other.
pub type Checker = fn(&[&Operation], Duration) -> Verdict;
