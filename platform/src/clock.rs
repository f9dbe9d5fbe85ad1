//! Time. Leases and timeouts use the monotonic clock. The wall clock gives znodes their times,
//! decides when TTL nodes are due, and sets a new cluster's first zxid.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use crate::os::monotonic_time;

/// A reading of a [`Clock`]'s monotonic time. Only compare readings of the same clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(Duration);

impl Moment {
    /// The time from `earlier` to this moment, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// A source of time.
pub trait Clock: Send + Sync {
    /// Reads monotonic time, which keeps counting while the machine is suspended. A lease relies on
    /// that, because the rest of the cluster does not stop with this machine.
    fn now(&self) -> Moment;

    /// Reads the wall clock, in milliseconds since the Unix epoch. The value may jump either way.
    fn unix_millis(&self) -> i64;

    /// Whether this clock moves with that of a tokio runtime, and so stands still while that is
    /// paused. Everything that reads such a clock must run on that runtime.
    fn follows_tokio(&self) -> bool {
        false
    }
}

/// The operating system's clocks.
#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Moment {
        Moment(monotonic_time())
    }

    fn unix_millis(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
    }
}
