//! Lets the seed decide the order in which tasks run.
//!
//! tokio runs tasks in the order in which they were woken, which is one of many that threads could
//! give, and it wakes the receivers of a `watch` channel in an order that no seed decides. So a
//! task's waker only marks the task as ready here. The dispatcher then puts the ready tasks in an
//! order of its own, and holds some back for a while, as an operating system may hold a thread.

use std::cell::Cell;
use std::convert::Infallible;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use paddock_platform::{Gate, Scheduler};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::fabric::Endpoint;
use crate::world::Preemption;

/// Time passes only when every task waits. So this many turns in a row at one instant mean that
/// some tasks would spin for ever.
const MAX_TURNS_PER_INSTANT: u32 = 1_000_000;

thread_local! {
    static RUNNING: Cell<Option<Endpoint>> = const { Cell::new(None) };
}

/// The endpoint whose task was last polled on this thread, or `None` if that was the harness's own.
pub fn running() -> Option<Endpoint> {
    RUNNING.get()
}

/// Clones are the same dispatcher.
#[derive(Clone, Debug, Default)]
pub struct Dispatcher(Arc<Queue>);

#[derive(Debug, Default)]
struct Queue {
    ready: Mutex<Vec<Arc<Task>>>,
    has_ready: Notify,
    adopted: AtomicU64,
}

#[derive(Debug)]
struct Task {
    number: u64,
    is_preemptible: bool,
    is_ready: AtomicBool,
    runtime_waker: Waker,
    /// The reference is weak, so that the tasks that are ready when a run ends are freed.
    queue: Weak<Queue>,
}

impl Dispatcher {
    /// A gate for the tasks of an endpoint, or with `None` for those of the harness itself.
    pub fn gate(&self, owner: Option<Endpoint>) -> Gate {
        Gate::with_scheduler(Arc::new(Tasks { queue: self.0.clone(), owner }))
    }

    pub async fn run(&self, seed: u64, preemption: Option<Preemption>) -> Infallible {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut instant = Instant::now();
        let mut turns = 0;
        let mut ready = Vec::new();
        loop {
            self.0.has_ready.notified().await;
            let now = Instant::now();
            turns = if mem::replace(&mut instant, now) == now { turns + 1 } else { 0 };
            assert!(turns < MAX_TURNS_PER_INSTANT, "tasks keep running while no time passes");

            mem::swap(&mut ready, &mut *self.0.ready.lock());
            ready.sort_unstable_by_key(|task| task.number);
            ready.shuffle(&mut rng);
            for task in ready.drain(..) {
                match preemption.filter(|_| task.is_preemptible) {
                    Some(Preemption { one_in, max_time }) if rng.random_ratio(1, one_in) => {
                        let time = max_time.mul_f64(rng.random());
                        tokio::spawn(async move {
                            sleep(time).await;
                            task.dispatch();
                        });
                    }
                    _ => task.dispatch(),
                }
            }
        }
    }
}

impl Task {
    fn dispatch(&self) {
        self.is_ready.store(false, Relaxed);
        self.runtime_waker.wake_by_ref();
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if let Some(queue) = self.queue.upgrade()
            && !self.is_ready.swap(true, Relaxed)
        {
            queue.ready.lock().push(self);
            queue.has_ready.notify_one();
        }
    }
}

/// The tasks of one endpoint.
#[derive(Debug)]
struct Tasks {
    queue: Arc<Queue>,
    owner: Option<Endpoint>,
}

impl Scheduler for Tasks {
    fn adopt(&self, runtime_waker: Waker) -> Waker {
        Waker::from(Arc::new(Task {
            number: self.queue.adopted.fetch_add(1, Relaxed),
            is_preemptible: self.owner.is_some(),
            is_ready: AtomicBool::new(false),
            runtime_waker,
            queue: Arc::downgrade(&self.queue),
        }))
    }

    fn enter(&self) {
        RUNNING.set(self.owner);
    }
}
