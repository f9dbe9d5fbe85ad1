//! **Property:** a deadlock that is reported is a real ring of waits, and fails only one of them.
//! That every deadlock is reported shows in the run's `recovery`.
//!
//! **Why the check is sound:** each `nest` has a label of its own, and its input says which lock it
//! takes and which it then waits for. In a real ring each waiter wants the lock that is named, and
//! the contender in its way is the next waiter. That one has the lock as its outer one, or else is
//! a writer that waits ahead of a reader. A ring ends with its failed wait, so it cannot come
//! twice.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::select::successes;
use crate::history::Operation;
use crate::verdict::{Verdict, violation};

/// The input of a `nest`.
#[derive(Serialize, Deserialize)]
pub struct Nesting {
    pub label: String,
    pub outer: Choice,
    pub inner: Option<Choice>,
}

#[derive(Serialize, Deserialize)]
pub struct Choice {
    pub lock: String,
    pub shared: bool,
}

/// One wait of a ring. The output of a `nest` is the ring that failed it, or else empty.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Link {
    pub lock: String,
    pub waiter: String,
    pub blocker: String,
}

impl Nesting {
    fn choices_of<'a>(&'a self, lock: &'a str) -> impl Iterator<Item = &'a Choice> {
        [&self.outer].into_iter().chain(&self.inner).filter(move |choice| choice.lock == lock)
    }
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    let mut nestings = BTreeMap::new();
    for &operation in operations {
        let nesting: Nesting = operation.input()?;
        nestings.insert(nesting.label.clone(), (nesting, operation));
    }

    let mut reported = BTreeMap::new();
    for failed in successes(operations, "nest") {
        let mut ring: Vec<Link> = failed.output()?;
        let Some(first) = ring.first() else { continue };
        let following = ring.iter().cycle().skip(1);
        let is_real = first.waiter == failed.input::<Nesting>()?.label
            && ring.iter().zip(following).all(|(link, next)| {
                let [waiter, blocker] =
                    [&link.waiter, &link.blocker].map(|label| nestings.get(label));
                waiter.zip(blocker).is_some_and(|((waiter, _), (blocker, blocking))| {
                    blocking.invoked < failed.completed && may_block(link, next, waiter, blocker)
                })
            });
        if !is_real {
            let labels = ring.iter().flat_map(|link| [&link.waiter, &link.blocker]);
            let named = labels.filter_map(|label| Some(nestings.get(label)?.1));
            let others = named.filter(|other| other.invoked != failed.invoked);
            let evidence: BTreeMap<_, _> = others.map(|other| (other.invoked, other)).collect();
            let reason = "a wait failed for a deadlock that was none";
            return violation(reason, evidence.into_values().chain([failed]));
        }
        ring.sort();
        if let Some(other) = reported.insert(ring, failed) {
            return violation("one deadlock failed two of its waits", [other, failed]);
        }
    }
    Ok(())
}

/// Whether `blocker` can keep `waiter` from the lock of `link`, for as long as its own wait `next`
/// lasts.
fn may_block(link: &Link, next: &Link, waiter: &Nesting, blocker: &Nesting) -> bool {
    let holds_it = blocker.outer.lock == link.lock
        && waiter.choices_of(&link.lock).any(|wanted| !(wanted.shared && blocker.outer.shared));
    let is_writer_ahead = next.lock == link.lock
        && waiter.choices_of(&link.lock).any(|wanted| wanted.shared)
        && blocker.choices_of(&link.lock).any(|wanted| !wanted.shared);
    link.blocker == next.waiter && (holds_it || is_writer_ahead)
}
