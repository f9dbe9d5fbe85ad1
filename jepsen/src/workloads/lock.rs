//! Contenders take a lock, hold it for a while, and increment a counter if they hold it alone. Some
//! give up waiting, and now and then one takes the lock away from its holder by force.

use std::time::Duration;

use paddock_client::{Client, Lock};

use super::holder::{
    Access, LOCK, acquire, ensure_counter, final_read, force_release, generate_times, hold,
    hold_by_run, list_leftovers,
};
use super::workload::{Category, Workload};
use crate::checkers::lock::{Request, check};
use crate::process::Process;

pub const FAIR_LOCK: Workload = Workload {
    name: "fair-lock",
    category: Category::PaddockOnly,
    concurrency: 4,
    main_phase: |process| Box::pin(run(process, Recipe::Fair)),
    final_phase: |process| Box::pin(final_read(process)),
    checker: check,
};

pub const UNFAIR_LOCK: Workload = Workload {
    name: "unfair-lock",
    main_phase: |process| Box::pin(run(process, Recipe::Unfair)),
    ..FAIR_LOCK
};

pub const RW_LOCK: Workload = Workload {
    name: "rw-lock",
    main_phase: |process| Box::pin(run(process, Recipe::ReadWrite)),
    ..FAIR_LOCK
};

pub const SEMAPHORE: Workload = Workload {
    name: "semaphore",
    concurrency: 5,
    main_phase: |process| Box::pin(run(process, Recipe::Semaphore)),
    ..FAIR_LOCK
};

/// Without fencing, a paused holder overwrites what its successors wrote, so the checker must
/// reject this.
pub const UNFENCED_COUNTER: Workload = Workload {
    name: "unfenced-counter",
    category: Category::Control,
    concurrency: 3,
    main_phase: |process| Box::pin(run(process, Recipe::FairWithoutFencing)),
    ..FAIR_LOCK
};

const SEMAPHORE_PERMITS: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Recipe {
    Fair,
    Unfair,
    ReadWrite,
    Semaphore,
    FairWithoutFencing,
}

enum Op {
    Contend(Attempt),
    ForceRelease,
}

struct Attempt {
    /// Whether the attempt is for the read side of a read-write lock.
    shared: bool,
    max_wait: Duration,
    hold_time: Duration,
    /// Whether a writer goes on as a reader instead of releasing.
    downgrades: bool,
}

async fn run(process: &Process, recipe: Recipe) {
    let client = process.connect().await;
    let path = process.path(LOCK);
    ensure_counter(process, &client).await;
    while process.think().await {
        let Ok(queue) = client.contenders(&path).await else { continue };
        match generate(process, recipe) {
            Op::Contend(attempt) => {
                let behind = queue.last().map(|contender| contender.token);
                contend(process, &client, recipe, attempt, behind).await;
            }
            Op::ForceRelease => force_release(process, &client, &queue).await,
        }
    }
    list_leftovers(process, &client).await;
    client.close().await.ok();
}

fn generate(process: &Process, recipe: Recipe) -> Op {
    // The control must fail because of a pause alone, so nobody forces its lock.
    if recipe != Recipe::FairWithoutFencing && process.one_in(12) {
        return Op::ForceRelease;
    }
    let shared = recipe == Recipe::ReadWrite && process.one_in(2);
    let (max_wait, hold_time) = generate_times(process);
    let downgrades = recipe == Recipe::ReadWrite && process.one_in(3) && !shared;
    let max_wait = if process.one_in(10) { Duration::ZERO } else { max_wait };
    Op::Contend(Attempt { shared, max_wait, hold_time, downgrades })
}

/// Acquires, holds and releases the lock. `behind` is the last token that was seen in its queue.
async fn contend(
    process: &Process,
    client: &Client,
    recipe: Recipe,
    attempt: Attempt,
    behind: Option<u64>,
) {
    let lock = attempt.lock(client, &process.path(LOCK), recipe);
    let permits = if recipe == Recipe::Semaphore { SEMAPHORE_PERMITS as usize } else { 1 };
    let request = Request { shared: attempt.shared, permits, behind };
    let Some(guard) = acquire(process, &lock, request, attempt.max_wait).await else { return };
    if process.one_in(6) {
        return hold_by_run(process, guard, attempt.shared, attempt.hold_time).await;
    }

    let access = match recipe {
        Recipe::ReadWrite if attempt.shared => Access::Shared,
        Recipe::Semaphore => Access::Permit,
        Recipe::FairWithoutFencing => Access::Increment(client.clone()),
        Recipe::Fair | Recipe::Unfair | Recipe::ReadWrite => Access::Increment(guard.client()),
    };
    hold(process, &guard, access, attempt.hold_time).await;

    if attempt.downgrades {
        if let Ok(read_guard) = guard.downgrade().await {
            hold(process, &read_guard, Access::Shared, attempt.hold_time).await;
        }
    } else if process.one_in(2) {
        // The checker judges the outcome by who is granted the lock next, and by what is left at
        // the end.
        guard.unlock().await.ok();
    } else {
        drop(guard);
    }
}

impl Attempt {
    fn lock(&self, client: &Client, path: &str, recipe: Recipe) -> Lock {
        match recipe {
            Recipe::Fair | Recipe::FairWithoutFencing => client.fair_lock(path),
            Recipe::Unfair => client.unfair_lock(path),
            Recipe::ReadWrite if self.shared => client.rw_lock(path).read(),
            Recipe::ReadWrite => client.rw_lock(path).write(),
            Recipe::Semaphore => client.semaphore(path, SEMAPHORE_PERMITS),
        }
    }
}
