//! A simulated machine: its clocks, its random numbers, its place on the network and its tasks.

use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Clock, Gate, Moment, Network, Platform, Random};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::time::Instant;

use crate::fabric::Jitter;

/// The wall-clock time at which every simulation begins, since the Unix epoch.
const START_TIME: Duration = Duration::from_secs(1_800_000_000);

/// Clones are the same machine.
#[derive(Clone)]
pub struct Machine {
    network: Arc<dyn Network>,
    /// The machine is paused while this gate is shut.
    pub scheduler: Gate,
    /// When the simulation began.
    began: Instant,
    state: Arc<Mutex<State>>,
}

struct State {
    rng: SmallRng,
    /// The monotonic clock's last reading.
    reading: Moment,
    /// The simulation's true time at that reading.
    read_at: Instant,
    /// The share by which the monotonic clock runs fast. It is negative for a slow clock.
    drift: f64,
    wall_clock_offset_ms: i64,
}

impl State {
    fn advance_clock(&mut self) {
        let passed = self.read_at.elapsed();
        if !passed.is_zero() {
            self.read_at += passed;
            self.reading = self.reading + passed.mul_f64(1.0 + self.drift);
        }
    }
}

impl Machine {
    pub fn new(network: Arc<dyn Network>, scheduler: Gate, began: Instant, seed: u64) -> Self {
        let state = State {
            rng: SmallRng::seed_from_u64(seed),
            reading: Moment::default(),
            read_at: began,
            drift: 0.0,
            wall_clock_offset_ms: 0,
        };
        Self { network, scheduler, began, state: Arc::new(Mutex::new(state)) }
    }

    /// The machine as a platform. A member must replace its disk, and a client uses none.
    pub fn platform(&self) -> Platform {
        Platform {
            network: self.network.clone(),
            clock: Arc::new(self.clone()),
            random: Arc::new(self.clone()),
            scheduler: Some(self.scheduler.clone()),
            ..Platform::default()
        }
    }

    pub fn set_drift(&self, share: f64) {
        let mut state = self.state.lock();
        // The time up to this moment passed at the old rate.
        state.advance_clock();
        state.drift = share;
    }

    pub fn set_wall_clock_offset(&self, millis: i64) {
        self.state.lock().wall_clock_offset_ms = millis;
    }

    /// Draws latencies of which most are up to `usual`, and a quarter up to five times that.
    pub fn jitter(&self, usual: Duration) -> Jitter {
        let dice = self.clone();
        Arc::new(move || {
            let limit = if dice.random_below(4) == 0 { 5 * usual } else { usual };
            Duration::from_millis(dice.random_below(limit.as_millis() as u64 + 1))
        })
    }

    pub fn random_below(&self, limit: u64) -> u64 {
        self.u64() % limit
    }

    pub fn random_index(&self, len: usize) -> usize {
        self.random_below(len as u64) as usize
    }

    pub fn toss_coin(&self) -> bool {
        self.random_below(2) == 0
    }
}

impl Clock for Machine {
    fn now(&self) -> Moment {
        let mut state = self.state.lock();
        state.advance_clock();
        state.reading
    }

    fn unix_millis(&self) -> i64 {
        let true_millis = (START_TIME + self.began.elapsed()).as_millis() as i64;
        true_millis + self.state.lock().wall_clock_offset_ms
    }

    fn follows_tokio(&self) -> bool {
        true
    }
}

impl Random for Machine {
    fn u64(&self) -> u64 {
        self.state.lock().rng.next_u64()
    }
}
