//! The harness's end of the marks in the server and the client: it notes the rare states that a
//! simulation enters, and decides which rare branches it takes.
//!
//! Some branches are passed thousands of times a second, and others twice in a run, so no one
//! probability would suit them. Instead each is likely to be taken, and then rests for a while.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use paddock_platform::{RareBranch, RareState, SmallLimit};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::fabric::Endpoint;
use crate::world::World;

/// A delay is up to one of these. They outlast a message, a commit and the shortest session.
const DELAY_SCALES: [Duration; 3] =
    [Duration::from_millis(20), Duration::from_millis(300), Duration::from_millis(1500)];

pub struct Observer {
    world: World,
    /// Says whose task is running.
    running: fn() -> Option<Endpoint>,
    rng: RefCell<SmallRng>,
    /// How often each state has been entered.
    entries: RefCell<BTreeMap<RareState, u32>>,
    /// The latest entry into one of the states at which the world aims its faults.
    last_aimed: Cell<Option<Sighting>>,
    has_aimed: Notify,
    allows_branches: Cell<bool>,
    /// When each branch that has been taken may be taken again.
    rests_until: RefCell<BTreeMap<RareBranch, Instant>>,
}

/// One entry into a rare state.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub state: RareState,
    /// It is `None` for a member that is starting, since the harness's own task does that work.
    pub endpoint: Option<Endpoint>,
}

impl Observer {
    pub fn new(world: World, seed: u64, running: fn() -> Option<Endpoint>) -> Self {
        Self {
            world,
            running,
            // The scheduler draws from the seed itself.
            rng: RefCell::new(SmallRng::seed_from_u64(!seed)),
            entries: RefCell::default(),
            last_aimed: Cell::default(),
            has_aimed: Notify::new(),
            allows_branches: Cell::default(),
            rests_until: RefCell::default(),
        }
    }

    /// The states that have been entered so far.
    pub fn reached(&self) -> BTreeSet<RareState> {
        self.entries.borrow().keys().copied().collect()
    }

    /// Waits for the next entry into a state at which the world aims. Cancel safe.
    pub async fn next_aimed(&self) -> Sighting {
        self.has_aimed.notified().await;
        self.last_aimed.get().expect("it is set before the notification")
    }

    /// Branches are taken, and the small limits that can be lifted apply, only while this allows it.
    pub fn allow_branches(&self, are_allowed: bool) {
        self.allows_branches.set(are_allowed);
    }
}

impl paddock_platform::Observer for Observer {
    fn enter(&self, state: RareState) {
        let mut entries = self.entries.borrow_mut();
        let count = entries.entry(state).or_default();
        *count += 1;
        // The odds fall with each entry, or the commonest states would draw all the faults.
        if self.world.aims.contains(&state) && self.rng.borrow_mut().random_ratio(1, *count) {
            self.last_aimed.set(Some(Sighting { state, endpoint: (self.running)() }));
            self.has_aimed.notify_waiters();
        }
    }

    fn takes(&self, branch: RareBranch) -> bool {
        if !self.allows_branches.get() || !self.world.branches.contains(&branch) {
            return false;
        }
        let now = Instant::now();
        let mut rests_until = self.rests_until.borrow_mut();
        let mut rng = self.rng.borrow_mut();
        if rests_until.get(&branch).is_some_and(|end| now < *end) || rng.random() {
            return false;
        }
        rests_until.insert(branch, now + self.world.branch_rest.mul_f64(rng.random()));
        true
    }

    fn draw_delay(&self) -> Duration {
        let rng = &mut *self.rng.borrow_mut();
        DELAY_SCALES.choose(rng).expect("there are scales").mul_f64(rng.random())
    }

    fn limit(&self, limit: SmallLimit) -> Option<u32> {
        // Files keep their size, so the limit on segments can never be lifted.
        let applies = self.allows_branches.get() || limit == SmallLimit::SegmentBytes;
        self.world.small_limits.get(&limit).copied().filter(|_| applies)
    }
}
