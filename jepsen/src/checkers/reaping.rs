//! **Property:** the server removes a container, an implicit parent or a TTL node in the end, but
//! never early and never while it has a child. It keeps an implicit parent that a client has used.
//!
//! **Why the check is sound:** each key is the life of one znode, which one process leads. That
//! process repeats each operation until it knows the outcome, so the znode's state is known between
//! them. A znode went early only if an operation that found it gone *completed* too soon after the
//! one that started its time was *invoked*.
//!
//! A container's time runs on the leader's monotonic clock, and the bound allows for its drift. A
//! time to live runs on the wall clocks of whichever members lead, so it is judged only while
//! those are known to agree.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::catch_up;
use super::select::by_key;
use crate::history::{NO_KEY, Operation};
use crate::timing::MAX_CLOCK_DRIFT;
use crate::verdict::{Verdict, violation};

/// How long Paddock keeps an empty container.
pub const CONTAINER_GRACE: Duration = Duration::from_secs(5);

/// Wall clocks that agree differ by less than this.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Container,
    ImplicitParent,
    Ttl { millis: u64 },
}

/// The output of a `create`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Znode {
    pub kind: Kind,
    pub has_child: bool,
}

/// The output of every later operation. A `take-over` cannot tell, nor can a `remove-child` that
/// had to be repeated.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Found {
    NotGone,
    Gone,
    /// The znode is gone, and the wall clock of some member may have been wrong.
    GoneByUnknownClock,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    for mut life in by_key(operations) {
        life.retain(|operation| operation.key != NO_KEY && operation.is_ok());
        if let [create, later @ ..] = &life[..] {
            check_life(create, later)?;
        }
    }
    catch_up::check(operations)
}

fn check_life(create: &Operation, later: &[&Operation]) -> Verdict {
    let Znode { kind, has_child } = create.output()?;
    let mut child_added = has_child.then_some(create);
    let mut child_removed = None;
    let mut last_set = None;
    for &operation in later {
        let found: Found = operation.output()?;
        if found == Found::NotGone {
            match &*operation.f {
                "add-child" => child_added = Some(operation),
                "remove-child" => (child_added, child_removed) = (None, Some(operation)),
                "set" | "take-over" => last_set = Some(operation),
                _ => {}
            }
            continue;
        }

        let went = |how: &str, cause: &Operation| {
            violation(format!("a znode was removed {how}"), [create, cause, operation])
        };
        let is_within = |time: Duration, start: &Operation| {
            operation.completed.time() < start.invoked.time().saturating_add(time)
        };
        if let Some(add) = child_added {
            return went("while it had a child", add);
        }
        if let Kind::Ttl { millis } = kind {
            let set = last_set.unwrap_or(create);
            let shortest = Duration::from_millis(millis).saturating_sub(MAX_CLOCK_SKEW);
            let is_early = found == Found::Gone && is_within(shortest, set);
            return if is_early { went("within its time to live", set) } else { Ok(()) };
        }
        let shortest = CONTAINER_GRACE.div_f64(1.0 + MAX_CLOCK_DRIFT);
        return match (last_set, child_removed) {
            (Some(set), _) if kind == Kind::ImplicitParent => went("after a client used it", set),
            (_, None) => went("although it never had a child", create),
            (_, Some(remove)) if is_within(shortest, remove) => {
                went("too soon after its last child", remove)
            }
            _ => Ok(()),
        };
    }
    Ok(())
}
