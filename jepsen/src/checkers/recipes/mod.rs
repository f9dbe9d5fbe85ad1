//! The rules of the recipes that are not locks. Each has operations of its own, and its module
//! gives its property.

pub mod barrier;
mod counter;
pub mod group;

use std::time::Duration;

use super::catch_up;
use crate::history::Operation;
use crate::verdict::Verdict;

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    barrier::check(operations)?;
    counter::check(operations)?;
    group::check(operations)?;
    catch_up::check(operations)
}
