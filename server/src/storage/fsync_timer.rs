//! Measures how long the WAL's group commits take, from being asked for to being durable.

use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Clock, Moment};
use parking_lot::Mutex;

use crate::recent::RecentTimes;

pub struct FsyncTimer {
    clock: Arc<dyn Clock>,
    times: Mutex<Times>,
}

#[derive(Default)]
struct Times {
    finished: RecentTimes,
    running_since: Option<Moment>,
}

impl FsyncTimer {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, times: Mutex::default() }
    }

    pub(super) fn begin(&self) {
        self.times.lock().running_since = Some(self.clock.now());
    }

    /// A group with no records never reaches the disk, so its time says nothing.
    pub(super) fn finish(&self, has_written: bool) {
        let mut times = self.times.lock();
        let began = times.running_since.take().expect("every group commit is begun first");
        if has_written {
            times.finished.record(self.clock.now().since(began));
        }
    }

    /// Counts an fsync of some other file on the same disk.
    pub fn record(&self, time: Duration) {
        self.times.lock().finished.record(time);
    }

    /// How long recent fsyncs have taken.
    pub fn recent(&self) -> RecentTimes {
        self.times.lock().finished
    }

    /// How long the present fsync has taken so far, or zero if there is none.
    pub fn running_for(&self) -> Duration {
        let since = self.times.lock().running_since;
        since.map_or(Duration::ZERO, |since| self.clock.now().since(since))
    }
}
