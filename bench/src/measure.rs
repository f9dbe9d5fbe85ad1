//! Counts operations and their latencies over a fixed time.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use hdrhistogram::Histogram;

/// What one run of one work gave.
#[derive(Clone, Copy, serde::Deserialize)]
pub struct Measurement {
    /// In its row's unit.
    pub value: f64,
    /// The median, the 99th percentile and the longest, in milliseconds.
    pub latencies: Option<[f64; 3]>,
}

impl From<f64> for Measurement {
    fn from(value: f64) -> Self {
        Self { value, latencies: None }
    }
}

impl Measurement {
    pub fn median_ms(self) -> Self {
        Self { value: self.latencies.unwrap_or_default()[0], ..self }
    }

    pub fn longest_ms(self) -> Self {
        Self { value: self.latencies.unwrap_or_default()[2], ..self }
    }
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// Catches two contenders that hold one lock at once.
#[derive(Default)]
pub struct Exclusion(Cell<bool>);

impl Exclusion {
    pub async fn hold(&self) -> Result<()> {
        ensure!(!self.0.replace(true), "two contenders held the lock at once");
        // Anyone else who has been granted the lock gets to run here, and is caught.
        tokio::task::yield_now().await;
        self.0.set(false);
        Ok(())
    }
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

    pub fn is_over(&self) -> bool {
        Instant::now() >= self.end
    }

    /// Runs an operation again and again until the time is up.
    pub async fn repeat(&self, mut operation: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let mut began = Instant::now();
        loop {
            operation().await?;
            let finished = Instant::now();
            if !self.record(std::mem::replace(&mut began, finished), finished) {
                return Ok(());
            }
        }
    }

    pub fn finish(&self) -> Result<Measurement> {
        let nanos = self.nanos.borrow();
        ensure!(!nanos.is_empty(), "no operation finished within {:?}", self.time);
        let latencies = [0.5, 0.99, 1.0].map(|share| nanos.value_at_quantile(share) as f64 / 1e6);
        Ok(Measurement {
            value: nanos.len() as f64 / self.time.as_secs_f64(),
            latencies: Some(latencies),
        })
    }
}

/// Runs them all on this thread, and stops at the first failure.
pub async fn together(works: impl IntoIterator<Item: Future<Output = Result<()>>>) -> Result<()> {
    // Sharing one task's budget would starve some of thousands of connections.
    tokio::task::unconstrained(FuturesUnordered::from_iter(works).try_collect()).await
}
