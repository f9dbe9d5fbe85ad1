//! Counts operations and their latencies over a fixed time.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

/// What one run of one work gave.
pub struct Measurement {
    pub per_second: f64,
    pub p50: Duration,
    pub p99: Duration,
}

/// Shared by all the connections of a run, which are on one thread.
pub struct Meter {
    time: Duration,
    end: Instant,
    nanos: RefCell<Histogram<u64>>,
}

impl Meter {
    pub fn start(time: Duration) -> Result<Self> {
        Ok(Self { time, end: Instant::now() + time, nanos: Histogram::new(3)?.into() })
    }

    /// Counts an operation, unless it finished too late. Returns whether to begin another.
    pub fn record(&self, began: Instant, finished: Instant) -> bool {
        let in_time = finished < self.end;
        if in_time {
            *self.nanos.borrow_mut() += (finished - began).as_nanos() as u64;
        }
        in_time
    }

    /// Runs an operation again and again until the time is up.
    pub async fn repeat(&self, mut operation: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        loop {
            let began = Instant::now();
            operation().await?;
            if !self.record(began, Instant::now()) {
                return Ok(());
            }
        }
    }

    pub fn finish(&self) -> Result<Measurement> {
        let nanos = self.nanos.borrow();
        ensure!(!nanos.is_empty(), "no operation finished within {:?}", self.time);
        let quantile = |quantile| Duration::from_nanos(nanos.value_at_quantile(quantile));
        let per_second = nanos.len() as f64 / self.time.as_secs_f64();
        Ok(Measurement { per_second, p50: quantile(0.5), p99: quantile(0.99) })
    }
}
