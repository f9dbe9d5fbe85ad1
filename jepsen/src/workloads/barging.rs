//! Tests the unfair lock's local pass, in which a client hands the lock to another of its tasks.
//!
//! Each process has several tasks on one client, which ask for the lock in bursts and hold it for
//! no time at all. Some holders stamp a znode with their token, and release while that write is in
//! flight. Others read the stamp through a second session, which shows any write that commits after
//! their grant.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use paddock_client::{Client, LockGuard};
use tokio::task::yield_now;

use super::holder::{
    Access, LOCK, acquire, ensure_counter, final_read, force_release, hold, list_leftovers,
};
use super::workload::{Category, Workload};
use super::znodes::{ensure_children, parse_number};
use crate::checkers::lock::{Request, check};
use crate::history::NO_KEY;
use crate::process::Process;

pub const BARGING: Workload = Workload {
    name: "barging",
    category: Category::PaddockOnly,
    concurrency: 3,
    main_phase: |process| Box::pin(run(process)),
    final_phase: |process| Box::pin(final_read(process)),
    checker: check,
};

const STAMP: &str = "stamp";
const MAX_BURST: u64 = 8;

async fn run(process: &Process) {
    let client = process.connect().await;
    let reader = process.connect().await;
    ensure_counter(process, &client).await;
    ensure_children(process, &client, [STAMP], "0").await;
    // The first process has one task, whose bursts make its client park the lock.
    let tasks = process.tasks(1 + 2 * process.index);
    join_all(tasks.iter().map(|task| contend_in_bursts(task, &client, &reader))).await;
    list_leftovers(process, &client).await;
}

async fn contend_in_bursts(task: &Process, client: &Client, reader: &Client) {
    let path = task.path(LOCK);
    let lock = client.unfair_lock(&path);
    while task.think().await {
        if task.one_in(30) {
            if let Ok(queue) = client.contenders(&path).await {
                force_release(task, client, &queue).await;
            }
            continue;
        }
        for _ in 0..=task.random_below(MAX_BURST) {
            let max_wait = match task.random_below(10) {
                0 => Duration::ZERO,
                1 => task.random_time(4 * task.pace),
                _ => Duration::MAX,
            };
            let request = Request { shared: false, permits: 1, behind: None };
            match acquire(task, &lock, request, max_wait).await {
                Some(guard) if task.recorder.is_running() => use_lock(task, guard, reader).await,
                _ => break,
            }
        }
    }
}

async fn use_lock(task: &Process, guard: LockGuard, reader: &Client) {
    if task.one_in(20) {
        return hold(task, &guard, Access::Increment(guard.client()), Duration::ZERO).await;
    }
    hold(task, &guard, Access::Permit, Duration::ZERO).await;
    match task.random_below(12) {
        0 => stamp_and_release(task, guard).await,
        1 | 2 => {
            let invocation = task.invoke("read-stamp", NO_KEY, guard.fencing_token());
            drop(guard);
            let read = reader.get(&task.path(STAMP)).await;
            invocation.complete(read.map(|(data, _)| parse_number::<u64>(&data)));
        }
        3 => drop(guard.unlock().await),
        _ => drop(guard),
    }
}

async fn stamp_and_release(task: &Process, guard: LockGuard) {
    let path = task.path(STAMP);
    let fenced_client = guard.client();
    let invocation = task.invoke("stamp", NO_KEY, guard.fencing_token());
    let mut write = pin!(fenced_client.set(&path, guard.fencing_token().to_string()));
    let refusal = write.as_mut().now_or_never();
    // The session's task gets the chance to send the write, but no time passes.
    for _ in 0..task.random_below(4) {
        yield_now().await;
    }
    drop(guard);
    let result = match refusal {
        Some(result) => result,
        None => write.await,
    };
    invocation.complete(result.map(drop));
}
