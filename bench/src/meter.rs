//! Counts operations and their latencies over a fixed time.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

const SIGNIFICANT_FIGURES: u8 = 3;

/// The result of one round of one row. `Load.java` prints this as JSON.
#[derive(Clone, Copy, Deserialize)]
pub struct Measurement {
    /// The figure, in its row's unit. A [`Meter`] gives operations per second.
    pub value: f64,
    pub latencies: Option<Latencies>,
    pub side_effects: Option<SideEffects>,
    /// The fewest operations that any client of a lock got, as a part of an equal split.
    pub least_share: Option<f64>,
}

/// What else a heavy neighbour caused, beside a bystander's wait.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct SideEffects {
    pub had_election: bool,
    /// How far the leader's resident memory rose at its peak.
    pub growth_mb: f64,
    /// How many of the neighbour's own clients were refused or cut off.
    pub failed_clients: usize,
}

/// Latencies in milliseconds.
#[derive(Clone, Copy, Deserialize)]
pub struct Latencies {
    pub median: f64,
    pub p99: f64,
    pub longest: f64,
}

impl Measurement {
    /// A figure that has no latencies, such as an amount of memory.
    pub fn of(value: f64) -> Self {
        Self { value, latencies: None, side_effects: None, least_share: None }
    }

    /// A time, in milliseconds.
    pub fn of_time(time: Duration) -> Self {
        Self::of(time.as_secs_f64() * 1000.0)
    }

    /// A bystander's wait, in milliseconds. It is infinite if the bystander gave up.
    pub fn of_wait(wait: Option<Duration>) -> Self {
        wait.map_or(Self::of(f64::INFINITY), Self::of_time)
    }

    /// Makes the median latency the figure, in place of the rate.
    pub fn by_median_latency(self) -> Self {
        Self { value: self.metered_latencies().median, ..self }
    }

    /// Makes the longest latency the figure, in place of the rate.
    pub fn by_longest_latency(self) -> Self {
        Self { value: self.metered_latencies().longest, ..self }
    }

    fn metered_latencies(self) -> Latencies {
        self.latencies.expect("a load always measures latencies")
    }
}

/// All the connections of a round share one meter. They are on one thread, so it needs no lock.
pub struct Meter {
    time: Duration,
    end: Instant,
    latency_nanos: RefCell<Histogram<u64>>,
    /// The longest that an operation had lasted when the time was up. One that starves never ends
    /// in time.
    longest_unfinished: Cell<Duration>,
}

impl Meter {
    pub fn start(time: Duration) -> Self {
        let histogram = Histogram::new(SIGNIFICANT_FIGURES).expect("the precision is in range");
        Self {
            time,
            end: Instant::now() + time,
            latency_nanos: RefCell::new(histogram),
            longest_unfinished: Cell::default(),
        }
    }

    /// Counts an operation, unless it finished after the time was up. Returns whether to begin
    /// another.
    pub fn record(&self, began: Instant, finished: Instant) -> bool {
        let is_in_time = finished < self.end;
        if is_in_time {
            *self.latency_nanos.borrow_mut() += (finished - began).as_nanos() as u64;
        } else {
            self.longest_unfinished.update(|longest| longest.max(self.end - began));
        }
        is_in_time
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
            if !self.record(began, finished) {
                return Ok(());
            }
            began = finished;
        }
    }

    pub fn finish(&self) -> Result<Measurement> {
        let nanos = self.latency_nanos.borrow();
        ensure!(!nanos.is_empty(), "no operation finished within {:?}", self.time);
        let millis_at = |quantile| nanos.value_at_quantile(quantile) as f64 / 1e6;
        let longest = millis_at(1.0).max(self.longest_unfinished.get().as_secs_f64() * 1000.0);
        let latencies = Latencies { median: millis_at(0.5), p99: millis_at(0.99), longest };
        Ok(Measurement {
            value: nanos.len() as f64 / self.time.as_secs_f64(),
            latencies: Some(latencies),
            side_effects: None,
            least_share: None,
        })
    }
}

/// Runs the futures concurrently in the calling task, and stops at the first failure.
pub async fn run_all(futures: impl IntoIterator<Item: Future<Output = Result<()>>>) -> Result<()> {
    // Thousands of connections that shared one task's tokio budget would starve each other.
    tokio::task::unconstrained(FuturesUnordered::from_iter(futures).try_collect()).await
}
