//! **Property:** no party passes a barrier unless a whole group has been waiting at once.
//!
//! **Why the check is sound:** a `wait` of any outcome stays open until its party's znode has gone.
//! A group is let go in one transaction, and at that moment the waits of all its parties are open.

use std::collections::BTreeSet;

use crate::checkers::select::successes;
use crate::history::Operation;
use crate::verdict::{Verdict, violation};

pub const PARTIES: u32 = 3;

pub fn check(operations: &[&Operation]) -> Verdict {
    // The number of open waits rises only at an invocation.
    let mut full_at = BTreeSet::new();
    let mut open = Vec::<&Operation>::new();
    for &wait in operations.iter().filter(|operation| operation.f == "wait") {
        open.retain(|earlier| earlier.completed > wait.invoked);
        open.push(wait);
        if open.len() >= PARTIES as usize {
            full_at.insert(wait.invoked);
        }
    }
    for wait in successes(operations, "wait") {
        if full_at.range(wait.invoked..wait.completed).next().is_none() {
            return violation("a party passed the barrier before its group was whole", [wait]);
        }
    }
    Ok(())
}
