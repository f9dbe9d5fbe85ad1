//! The clock by which sessions age. It stands still while the leader cannot hear them.
//!
//! A leader ticks only while it runs and has a quorum, so only the start of a long gap between two
//! ticks counts. A pause thus shifts every deadline by about its own length. The clock never runs
//! faster than the real one, which is all that the lease needs.

use std::ops::{Add, Sub};
use std::time::Duration;

use paddock_platform::Moment;

/// No more than this counts of the time between two ticks.
pub const MAX_TICK_GAP: Duration = Duration::from_millis(200);

#[derive(Default)]
#[cfg_attr(test, derive(Clone, Hash))]
pub struct ServingClock {
    last_tick: Moment,
    at_last_tick: Reading,
}

/// Nanoseconds since the clock started. A time that a predecessor measured lies before that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(Hash))]
pub struct Reading(i64);

impl ServingClock {
    pub fn start(now: Moment) -> Self {
        Self { last_tick: now, at_last_tick: Reading(0) }
    }

    pub fn read(&self, now: Moment) -> Reading {
        self.at_last_tick + now.since(self.last_tick).min(MAX_TICK_GAP)
    }

    pub fn tick(&mut self, now: Moment) -> Reading {
        *self = Self { last_tick: now, at_last_tick: self.read(now) };
        self.at_last_tick
    }
}

impl Reading {
    /// The time from `earlier` to this reading, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos((self.0 - earlier.0).try_into().unwrap_or(0))
    }
}

// A reading spans centuries, which no timeout, idle time or outage comes near.
impl Add<Duration> for Reading {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time.as_nanos() as i64)
    }
}

impl Sub<Duration> for Reading {
    type Output = Self;

    fn sub(self, time: Duration) -> Self {
        Self(self.0 - time.as_nanos() as i64)
    }
}
