//! Tests the early hand-off, in which the next contender is granted a lock before the release has
//! committed.
//!
//! Holders increment a counter, and release while their own last request is still in flight. Each
//! reads the counter with a local read, so an update is lost if a member grants the lock before it
//! has applied the last holder's write. Meanwhile the first process is a [`rogue`],
//! which asks for hand-offs that the server must not make.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use paddock_client::{Client, LockGuard};
use tokio::time::timeout;

use super::holder::{
    Access, COUNTER, LOCK, acquire, ensure_counter, final_read, hold, list_leftovers,
};
use super::rogue;
use super::workload::{Category, Workload};
use super::znodes::parse_number;
use crate::checkers::lock::{Request, check};
use crate::history::NO_KEY;
use crate::process::Process;
use crate::timing::ROUND_TRIP;

pub const HAND_OFF: Workload = Workload {
    name: "hand-off",
    category: Category::PaddockOnly,
    concurrency: 5,
    main_phase: |process| Box::pin(run(process)),
    final_phase: |process| Box::pin(final_read(process)),
    checker: check,
};

async fn run(process: &Process) {
    let client = process.connect().await;
    ensure_counter(process, &client).await;
    let lock = client.fair_lock(&process.path(LOCK));
    while process.think().await {
        if process.index == 0 {
            rogue::misuse_hand_off(process, &client).await;
            continue;
        }
        let request = Request { shared: false, permits: 1, behind: None };
        if let Some(guard) = acquire(process, &lock, request, Duration::MAX).await {
            increment_and_release(process, &client, guard).await;
        }
    }
    list_leftovers(process, &client).await;
}

/// Releases during the increment, during a read that follows it, or while it joins other queues.
async fn increment_and_release(process: &Process, client: &Client, guard: LockGuard) {
    let counter = process.path(COUNTER);
    let fenced_client = guard.client();
    let mut session_events = client.events();
    let Ok((data, _)) = client.local_reads().get(&counter).await else { return };
    let Some(old_count) = parse_number::<u64>(&data) else { return };
    let count = old_count + 1;
    hold(process, &guard, Access::Permit, process.random_time(2 * ROUND_TRIP)).await;

    let invocation = process.invoke("increment", NO_KEY, count);
    let write = fenced_client.set(&counter, count.to_string());
    if process.one_in(2) {
        invocation.complete(release_during(process, guard, write).await.map(drop));
        return;
    }
    let result = write.await;
    let is_written = result.is_ok();
    invocation.complete(result.map(drop));
    if !is_written || !guard.is_held() {
        return;
    }

    if process.one_in(3) {
        let others = ["second", "third"].map(|name| client.fair_lock(&process.path(name)));
        let waits = others.iter().map(|lock| lock.lock_within(ROUND_TRIP));
        release_during(process, guard, join_all(waits)).await;
        return;
    }

    let invocation = process.invoke("read-own", NO_KEY, count);
    let result = release_during(process, guard, client.get(&counter)).await;
    // After a reconnect the read is sent again, and may then rightly see what came after the
    // release.
    if let Ok((data, _)) = result
        && session_events.recv().now_or_never().is_none()
    {
        invocation.ok(parse_number::<u64>(&data));
    } else {
        invocation.fail("it was disconnected");
    }
}

/// Sends `request`, and drops the guard within about a round trip, whether or not the reply has
/// come.
async fn release_during<T>(
    process: &Process,
    guard: LockGuard,
    request: impl Future<Output = T>,
) -> T {
    let mut request = pin!(request);
    let early_reply = timeout(process.random_time(ROUND_TRIP), &mut request).await;
    drop(guard);
    match early_reply {
        Ok(reply) => reply,
        Err(_) => request.await,
    }
}
