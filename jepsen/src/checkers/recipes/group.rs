//! **Property:** a group lists a member once, for as long as its session lasts, and not after it
//! has left.
//!
//! **Why the check is sound:** each membership has a unique id, and a `members` sees every write
//! that finished before it began. It expects its own process's id only if it was answered in the
//! session that joined. A member that must join again is left to a `catch-up`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::checkers::select::successes;
use crate::history::Operation;
use crate::verdict::{Verdict, violation};

/// The output of a `members`.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub members: Vec<u64>,
    /// The membership that the listing's own session holds.
    pub own: Option<u64>,
}

pub fn check(operations: &[&Operation]) -> Verdict {
    let mut leaves = BTreeMap::<u64, _>::new();
    for leave in successes(operations, "leave") {
        leaves.insert(leave.input()?, leave);
    }
    for listing in successes(operations, "members") {
        let Listing { members, own } = listing.output()?;
        if BTreeSet::from_iter(&members).len() < members.len() {
            return violation("a group listed a member twice", [listing]);
        }
        if own.is_some_and(|own| !members.contains(&own)) {
            return violation("a group did not list a live member", [listing]);
        }
        let mut known_leaves = members.iter().filter_map(|member| leaves.get(member));
        if let Some(&leave) = known_leaves.find(|leave| leave.completed < listing.invoked) {
            return violation("a group listed a member that had left", [leave, listing]);
        }
    }
    Ok(())
}
