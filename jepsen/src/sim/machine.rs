//! A simulated machine's clocks and random numbers.

use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Clock, Moment, Platform, Random};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::network::SimulatedNetwork;

#[derive(Clone)]
pub struct Machine(Arc<Mutex<State>>);

struct State {
    rng: SmallRng,
    /// The true time and this machine's at the last look.
    last_look: (Duration, Moment),
    drift: f64,
    wall_offset_ms: i64,
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        let state = State {
            rng: SmallRng::seed_from_u64(seed),
            last_look: Default::default(),
            drift: 0.0,
            wall_offset_ms: 0,
        };
        Self(Arc::new(state.into()))
    }

    /// The disk is left as it is: a member gets its own, and a client uses none.
    pub fn platform(&self) -> Platform {
        let this = Arc::new(self.clone());
        Platform {
            network: Arc::new(SimulatedNetwork),
            clock: this.clone(),
            random: this,
            ..Platform::default()
        }
    }

    pub fn set_drift(&self, share: f64) {
        self.now();
        self.0.lock().drift = share;
    }

    pub fn set_wall_clock_off_by(&self, millis: i64) {
        self.0.lock().wall_offset_ms = millis;
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.u64() % limit
    }
}

impl Clock for Machine {
    fn now(&self) -> Moment {
        let State { last_look: (then, reading), drift, .. } = &mut *self.0.lock();
        let passed = turmoil::sim_elapsed().unwrap_or_default().saturating_sub(*then);
        (*then, *reading) = (*then + passed, *reading + passed.mul_f64(1.0 + *drift));
        *reading
    }

    fn unix_millis(&self) -> i64 {
        turmoil::since_epoch().unwrap_or_default().as_millis() as i64 + self.0.lock().wall_offset_ms
    }
}

impl Random for Machine {
    fn u64(&self) -> u64 {
        self.0.lock().rng.next_u64()
    }
}
