//! A clock that a test can pause and advance.

use std::sync::OnceLock;

use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::clock::{Clock, Moment, SystemClock};

/// The clock of the tokio runtime on which this is first read. Any thread may read it later.
///
/// It does not count time spent in suspend. That is safe only if the whole cluster and its clients
/// are in one process, and so are suspended together.
#[derive(Debug, Default)]
pub struct TokioClock(OnceLock<Origin>);

/// The first reading.
#[derive(Debug)]
struct Origin {
    runtime: Handle,
    instant: Instant,
    unix_millis: i64,
}

impl TokioClock {
    fn origin(&self) -> &Origin {
        self.0.get_or_init(|| {
            let instant = Instant::now();
            // A paused runtime is ahead of the real time or behind it. Adding that difference gives
            // all of its clocks the same wall-clock time, whenever each is first read.
            let real = Instant::from_std(std::time::Instant::now());
            let ahead_ms =
                (instant - real).as_millis() as i64 - (real - instant).as_millis() as i64;
            let unix_millis = SystemClock.unix_millis() + ahead_ms;
            Origin { runtime: Handle::current(), instant, unix_millis }
        })
    }
}

impl Clock for TokioClock {
    fn now(&self) -> Moment {
        let origin = self.origin();
        let _inside_runtime = origin.runtime.enter();
        Moment::default() + origin.instant.elapsed()
    }

    fn unix_millis(&self) -> i64 {
        self.origin().unix_millis + self.now().since(Moment::default()).as_millis() as i64
    }

    fn follows_tokio(&self) -> bool {
        true
    }
}
