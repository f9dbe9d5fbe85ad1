//! A simulated machine's clocks and random numbers.

use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Clock, Moment, Platform, Random};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::network::SimulatedNetwork;

/// Clones are the same machine.
#[derive(Clone)]
pub struct Machine(Arc<Mutex<State>>);

struct State {
    rng: SmallRng,
    /// The monotonic clock's last reading.
    reading: Moment,
    /// The simulation's true time at that reading.
    read_at: Duration,
    /// The share by which the monotonic clock runs fast. It is negative for a slow clock.
    drift: f64,
    wall_clock_offset_ms: i64,
}

impl State {
    fn advance_clock(&mut self) {
        let true_time = turmoil::sim_elapsed().unwrap_or_default();
        // The nemesis reads a member's clock from another host, and hosts' times differ within a
        // tick.
        let passed = true_time.saturating_sub(self.read_at);
        self.read_at += passed;
        self.reading = self.reading + passed.mul_f64(1.0 + self.drift);
    }
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: SmallRng::seed_from_u64(seed),
            reading: Moment::default(),
            read_at: Duration::ZERO,
            drift: 0.0,
            wall_clock_offset_ms: 0,
        })))
    }

    /// A platform with this machine's clocks and random numbers, on the simulated network. A member
    /// must replace its disk, and a client uses none.
    pub fn platform(&self) -> Platform {
        Platform {
            network: Arc::new(SimulatedNetwork),
            clock: Arc::new(self.clone()),
            random: Arc::new(self.clone()),
            ..Platform::default()
        }
    }

    pub fn set_drift(&self, share: f64) {
        let mut state = self.0.lock();
        // The time up to this moment passed at the old rate.
        state.advance_clock();
        state.drift = share;
    }

    pub fn set_wall_clock_offset(&self, millis: i64) {
        self.0.lock().wall_clock_offset_ms = millis;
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
        let mut state = self.0.lock();
        state.advance_clock();
        state.reading
    }

    fn unix_millis(&self) -> i64 {
        let true_millis = turmoil::since_epoch().unwrap_or_default().as_millis() as i64;
        true_millis + self.0.lock().wall_clock_offset_ms
    }
}

impl Random for Machine {
    fn u64(&self) -> u64 {
        self.0.lock().rng.next_u64()
    }
}
