//! Tasks take one lock inside another, in any order and with no time limit, so they often deadlock.
//! A deadlock that nobody is told of shows as work that is stuck at the end of the run.
//!
//! Two tasks share each client. So sessions also form rings that are no deadlock, in which a task
//! holds a lock and another task of the same client waits.

use std::time::Duration;

use futures_util::future::join_all;
use paddock_client::{Client, Lock, LockError, Owner};
use tokio::time::sleep;

use super::workload::{Category, NO_FINAL_PHASE, Workload};
use super::znodes::unique_ids;
use crate::checkers::deadlocks::{Choice, Link, Nesting, check};
use crate::history::NO_KEY;
use crate::process::Process;

pub const DEADLOCKS: Workload = Workload {
    name: "deadlocks",
    category: Category::PaddockOnly,
    concurrency: 3,
    main_phase: |process| Box::pin(run(process)),
    final_phase: NO_FINAL_PHASE,
    checker: check,
};

const LOCKS: [&str; 4] = ["fair", "other-fair", "rw", "unfair"];

/// Some holds are this long at most, which is enough for those who wait to declare their waits.
const LONG_HOLD: Duration = Duration::from_secs(1);

async fn run(process: &Process) {
    let client = process.client().await;
    join_all(process.tasks(2).iter().map(|task| nest_locks(task, &client))).await;
}

async fn nest_locks(task: &Process, client: &Client) {
    let mut ids = unique_ids(task);
    let mut finds_deadlocks = false;
    while task.think().await {
        finds_deadlocks = finds_deadlocks || task.cluster_has_version(2).await;
        let nesting = generate(task, ids(), finds_deadlocks);
        let invocation = task.invoke("nest", NO_KEY, &nesting);
        match nest(task, client, &nesting).await {
            Ok(()) => invocation.ok(Vec::<Link>::new()),
            Err(LockError::Deadlock(deadlock)) => {
                let links = deadlock.waits.into_iter().map(|wait| Link {
                    lock: wait.lock.trim_start_matches('/').into(),
                    waiter: wait.waiter,
                    blocker: wait.blocker,
                });
                invocation.ok(Vec::from_iter(links));
            }
            Err(error) => invocation.fail(error),
        }
    }
}

/// Unless `may_deadlock`, the inner lock comes later in [`LOCKS`] than the outer one.
fn generate(task: &Process, id: u64, may_deadlock: bool) -> Nesting {
    let choose = |index: usize| {
        let lock = LOCKS[index];
        Choice { lock: lock.into(), shared: lock == "rw" && task.one_in(2) }
    };
    let outer = task.random_index(LOCKS.len());
    let inner = task.random_index(LOCKS.len());
    let has_inner = !task.one_in(4) && (inner > outer || (may_deadlock && task.one_in(2)));
    Nesting { label: id.to_string(), outer: choose(outer), inner: has_inner.then(|| choose(inner)) }
}

async fn nest(task: &Process, client: &Client, nesting: &Nesting) -> Result<(), LockError> {
    let lock = |choice| lock_for(client, choice).label(&nesting.label);
    let work = || sleep(task.random_time(if task.one_in(8) { LONG_HOLD } else { task.pace }));
    let outer = lock(&nesting.outer);
    let Some(inner) = &nesting.inner else { return outer.run(async |_| work().await).await };

    // An owner would re-enter its lock.
    if inner.lock == nesting.outer.lock || task.one_in(2) {
        return outer.run(async |_| lock(inner).run(async |_| work().await).await).await?;
    }
    let owner = Owner::new();
    let _outer = outer.owned_by(&owner).lock().await?;
    let _inner = lock(inner).owned_by(&owner).lock().await?;
    work().await;
    Ok(())
}

fn lock_for(client: &Client, choice: &Choice) -> Lock {
    let path = format!("/{}", choice.lock);
    match &*choice.lock {
        "unfair" => client.unfair_lock(&path),
        "rw" if choice.shared => client.rw_lock(&path).read(),
        "rw" => client.rw_lock(&path).write(),
        _ => client.fair_lock(&path),
    }
}
