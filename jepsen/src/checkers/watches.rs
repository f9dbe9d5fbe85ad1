//! **Property:** a watch has fired by the time that a read shows its change, also across a
//! reconnect, and it never fires without a change.
//!
//! **Why the check is sound:** a `watch` operation sets a watch and reads the same znode again in
//! the same session, so it can be judged alone. The watch is polled just before and just after that
//! read. A change during the read may go either way, so only the two certain cases are violations:
//! a new version with no event even afterwards, and an event beforehand with no new version.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::select::successes;
use crate::history::Operation;
use crate::verdict::{Verdict, violation};

/// The output of a `watch`.
#[derive(Serialize, Deserialize)]
pub struct Observation {
    /// The znode's version when the watch was set.
    pub watched: i32,
    /// The version that the later read showed.
    pub read: i32,
    /// Whether the watch had fired before the read began.
    pub fired_before: bool,
    /// Whether the watch had fired when the read completed.
    pub fired_after: bool,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    for operation in successes(operations, "watch") {
        let Observation { watched, read, fired_before, fired_after } = operation.output()?;
        if read != watched && !fired_after {
            let reason = "a read showed a change for which the watch had not fired";
            return violation(reason, [operation]);
        }
        // A duplicate of an earlier watch's event would be caught here.
        if read <= watched && fired_before {
            return violation("a watch fired, but its znode had not changed", [operation]);
        }
    }
    Ok(())
}
