//! When the session's driver next reads the clock.

use std::sync::Arc;

use paddock_platform::Moment;
use tokio::sync::Notify;

/// Claims set deadlines far more often than any passes. So the driver is woken only for a deadline
/// that it would otherwise sleep through.
#[derive(Default)]
pub struct Alarm {
    /// When the driver wakes by itself.
    at: Moment,
    /// Wakes the driver, which then sets the alarm anew.
    pub moved: Arc<Notify>,
}

impl Alarm {
    /// Returns when the driver, which is awake at `now` and has something to do at `next`, must
    /// wake. An earlier time that is still to come stays, since the same deadline is often set
    /// again.
    pub fn reset(&mut self, now: Moment, next: Moment) -> Moment {
        self.at = if self.at > now { self.at.min(next) } else { next };
        self.at
    }

    /// Makes sure that the driver reads the clock by `deadline`.
    pub fn set_by(&mut self, deadline: Moment) {
        if deadline < self.at {
            self.at = deadline;
            self.moved.notify_one();
        }
    }
}
