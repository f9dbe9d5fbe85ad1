//! Contenders take random sets of a fair lock, a read-write lock and an unfair lock, which they
//! name in random orders. Each lock has a counter, and one transaction increments those of the
//! exclusive locks. Some holders enter their locks again, and some outstay a hold limit.
//!
//! Most contenders have a time limit that never passes. Nothing reports a deadlock among those, so
//! it shows as work that is stuck at the end of the run.

use std::collections::BTreeMap;

use paddock_client::{Client, Error, Lock, LockSetGuard, Owner};

use super::holder::{believe, generate_times, own_znodes};
use super::workload::{Category, Workload};
use super::znodes::{ensure_children, parse_number};
use crate::checkers::lock::{Belief, Grant, Request};
use crate::checkers::lock_set::{LOCKS, check};
use crate::history::NO_KEY;
use crate::process::{Process, retry};

pub const LOCK_SET: Workload = Workload {
    name: "lock-set",
    category: Category::PaddockOnly,
    concurrency: 4,
    main_phase: |process| Box::pin(run(process)),
    final_phase: |process| Box::pin(final_read(process)),
    checker: check,
};

type ByLock<T> = BTreeMap<&'static str, T>;

#[derive(Clone, Copy)]
struct Choice {
    name: &'static str,
    /// Whether the choice is of the read side of the read-write lock.
    shared: bool,
}

async fn run(process: &Process) {
    let client = process.connect().await;
    ensure_children(process, &client, LOCKS.map(counter), "0").await;
    while process.think().await {
        contend(process, &client, &generate(process)).await;
    }
    let invocation = process.invoke("leftovers", NO_KEY, ());
    let mut leftovers = ByLock::new();
    for name in LOCKS {
        leftovers.insert(name, own_znodes(&client, &process.path(name)).await);
    }
    invocation.ok(leftovers);
}

async fn final_read(process: &Process) {
    let client = process.connect().await;
    let invocation = process.invoke("final", NO_KEY, ());
    invocation.ok(retry(async || read_counters(process, &client, LOCKS).await).await);
}

fn generate(process: &Process) -> Vec<Choice> {
    let mut names = Vec::from(LOCKS);
    let choose = |_| {
        let name = names.swap_remove(process.random_index(names.len()));
        Choice { name, shared: name == "rw" && process.one_in(2) }
    };
    (0..=process.random_index(LOCKS.len())).map(choose).collect()
}

async fn contend(process: &Process, client: &Client, choices: &[Choice]) {
    let (max_wait, hold_time) = generate_times(process);
    let hold_limit = process.one_in(5).then(|| process.random_time(4 * process.pace));
    let owner = Owner::new();
    let set = Lock::all(choices.iter().map(|choice| {
        let lock = choice.lock(client, &process.path(choice.name)).owned_by(&owner);
        match hold_limit {
            Some(limit) => lock.hold_limit(limit),
            None => lock,
        }
    }));

    let requests =
        by_lock(choices, |choice| Request { shared: choice.shared, permits: 1, behind: None });
    let invocation = process.invoke("acquire", NO_KEY, requests);
    let guard = match set.lock_within(max_wait).await {
        Ok(guard) => guard,
        Err(error) => return invocation.fail(error),
    };
    let token = |choice: Choice| {
        let own = guard.guard(&process.path(choice.name)).expect("the set has each of its locks");
        own.fencing_token()
    };
    invocation.ok(by_lock(choices, |choice| Grant { token: token(choice) }));

    let granted = process.recorder.now();
    let invocation = process.invoke("hold", NO_KEY, by_lock(choices, token));
    if process.one_in(3) {
        // Only the last guard releases a lock. The wait has an end, since a lost lock is not
        // entered again.
        drop(set.lock_within(process.pace).await);
    }
    let exclusive = choices.iter().filter(|choice| !choice.shared).map(|choice| choice.name);
    let counts = read_counters(process, client, exclusive).await;
    // The holder does not renew its locks, and calls `renew` only to learn why they were lost.
    let ask = || if guard.is_held() { Ok(()) } else { guard.renew() };
    let belief = believe(process, granted, hold_time, ask).await;
    invocation.ok(by_lock(choices, |choice| Belief { shared: choice.shared, ..belief.clone() }));

    if let Ok(counts) = counts {
        increment(process, client, &guard, counts).await;
    }
    if process.one_in(2) {
        guard.unlock().await.ok();
    }
}

/// Writes even if the locks have been lost, as a holder that was paused would.
async fn increment(
    process: &Process,
    client: &Client,
    guard: &LockSetGuard,
    mut counts: ByLock<u64>,
) {
    let mut transaction = guard.fence(client).transaction();
    for (name, count) in &mut counts {
        *count += 1;
        transaction = transaction.set(&process.path(counter(name)), count.to_string());
    }
    let invocation = process.invoke("increment", NO_KEY, counts);
    invocation.complete(transaction.commit().await.map(drop));
}

async fn read_counters(
    process: &Process,
    client: &Client,
    names: impl IntoIterator<Item = &'static str>,
) -> Result<ByLock<u64>, Error> {
    let mut counts = ByLock::new();
    for name in names {
        let (data, _) = client.get(&process.path(counter(name))).await?;
        counts.insert(name, parse_number(&data).unwrap_or(0));
    }
    Ok(counts)
}

fn counter(lock: &str) -> String {
    format!("{lock}-counter")
}

fn by_lock<T>(choices: &[Choice], value: impl Fn(Choice) -> T) -> ByLock<T> {
    choices.iter().map(|&choice| (choice.name, value(choice))).collect()
}

impl Choice {
    fn lock(self, client: &Client, path: &str) -> Lock {
        match self.name {
            "fair" => client.fair_lock(path),
            "unfair" => client.unfair_lock(path),
            _ if self.shared => client.rw_lock(path).read(),
            _ => client.rw_lock(path).write(),
        }
    }
}
