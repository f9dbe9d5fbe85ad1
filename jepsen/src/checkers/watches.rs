//! A watch has fired by the time a read shows its change, and never fires without one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Verdict, successes, violation};
use crate::history::Operation;

/// A watch, and a later read of its node.
#[derive(Serialize, Deserialize)]
pub struct Sighting {
    /// The version when the watch was set.
    pub watched: i32,
    pub read: i32,
    /// Whether the watch had fired before the read began, and by the time it ended.
    pub fired_before: bool,
    pub fired_after: bool,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    for operation in successes(operations, "watch") {
        let Sighting { watched, read, fired_before, fired_after } = operation.output()?;
        if read != watched && !fired_after {
            return violation(
                "a read showed a change for which the watch had not fired",
                [operation],
            );
        }
        // A second event for an earlier watch would show up so.
        if read <= watched && fired_before {
            return violation("a watch fired, but its node had not changed", [operation]);
        }
    }
    Ok(())
}
