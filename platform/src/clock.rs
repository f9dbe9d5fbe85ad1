//! Time. Deadlines use the monotonic clock; the wall clock only labels things for people.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// A reading of a [`Clock`]'s monotonic time. Readings of different clocks do not compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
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
    /// Monotonic time. It keeps counting while the machine is suspended, as a lease must.
    fn now(&self) -> Moment;

    /// Milliseconds since the Unix epoch. It may jump either way.
    fn unix_millis(&self) -> i64;
}

/// The operating system's clocks.
#[derive(Debug)]
pub struct SystemClock;

/// Linux's monotonic clock, and so `std::time::Instant`, stops during a suspend.
#[cfg(target_os = "linux")]
const COUNTS_SUSPEND: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const COUNTS_SUSPEND: ClockId = ClockId::Monotonic;

impl Clock for SystemClock {
    fn now(&self) -> Moment {
        Moment(clock_gettime(COUNTS_SUSPEND).try_into().unwrap_or_default())
    }

    fn unix_millis(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
    }
}
