//! Two processes change a subtree in numbered steps. One keeps a cache of it, and the others follow
//! it with persistent and recursive watches. All work in a chroot at the workload's root.

use std::collections::BTreeMap;
use std::iter::from_fn;

use futures_util::FutureExt;
use paddock_client::{Client, CreateMode, Error, ErrorCode, SessionEvent, Stat, Update};
use tokio::task::unconstrained;

use super::catch_up::catch_up;
use super::workload::{Category, NO_FINAL_PHASE, Workload};
use super::znodes::ensure_root;
use crate::checkers::catch_up::Comparison;
use crate::checkers::watch_streams::{GAP, Poll, Report, STEPS, Scope, check, child, event};
use crate::history::NO_KEY;
use crate::process::{Process, retry};

pub const WATCH_STREAMS: Workload = Workload {
    name: "watch-streams",
    category: Category::Portable,
    concurrency: 6,
    main_phase: |process| Box::pin(run(process)),
    final_phase: NO_FINAL_PHASE,
    checker: check,
};

/// A watch is dropped after at most this many reads.
const MAX_READS: u64 = 60;

async fn run(process: &Process) {
    let client = process.connect().await;
    ensure_root(process, &client).await;
    let client = client.chroot(&process.root()).expect("the root is a valid path");
    retry(async || ensure_subtree(&client).await).await;
    if process.index == 2 {
        return keep_cache(process, &client).await;
    }
    while process.think().await {
        if process.index < 2 {
            let invocation = process.invoke("step", NO_KEY, ());
            invocation.complete(make_step(&client).await);
        } else {
            let scope = if process.one_in(3) { Scope::Node } else { Scope::Subtree };
            let reader = if process.one_in(2) { client.local_reads() } else { client.clone() };
            let invocation = process.invoke("watch", NO_KEY, scope);
            // A watch ends with its session, so the reads must not move on to another.
            invocation.complete(follow(process, &reader.this_session(), scope).await);
        }
    }
}

/// Creates the znodes that the first step needs, unless another process has done so.
async fn ensure_subtree(client: &Client) -> Result<(), Error> {
    let mut transaction = client.transaction();
    for path in [STEPS, &child(0), &child(1)] {
        transaction = transaction.create(path, "", CreateMode::Persistent);
    }
    match transaction.commit().await {
        Err(error) if error.code() != Some(ErrorCode::NodeExists) => Err(error),
        _ => Ok(()),
    }
}

async fn count_steps(client: &Client) -> Result<u32, Error> {
    let (_, stat) = client.get(STEPS).await?;
    Ok(stat.version as u32)
}

/// Makes the next step unless another process is quicker, and returns its number.
async fn make_step(client: &Client) -> Result<u64, Error> {
    let step = u64::from(count_steps(client).await?);
    let data = step.to_string();
    let transaction = client
        .transaction()
        .set_if(STEPS, &data, step as i32)
        .create(&child(step + 2), "", CreateMode::Persistent)
        .set(&child(step + 1), &data)
        .delete(&child(step));
    transaction.commit().await?;
    Ok(step)
}

/// Sets a watch, and then reads and takes its updates for a while.
async fn follow(process: &Process, client: &Client, scope: Scope) -> Result<Report, Error> {
    let mut session_events = client.events();
    let steps_before = count_steps(client).await?;
    let mut watch = match scope {
        Scope::Node => client.watch_node(STEPS).await?,
        Scope::Subtree => client.watch_subtree("/").await?,
    };

    let mut polls = Vec::new();
    for _ in 0..=process.random_below(MAX_READS) {
        match count_steps(client).await {
            Ok(steps) => {
                // Without `unconstrained`, a task that had used up its tokio budget would see no
                // more updates.
                let updates = from_fn(|| unconstrained(watch.recv()).now_or_never()?.ok());
                polls.push(Poll { steps, updates: updates.map(describe).collect() });
            }
            // Reading on through an outage tests that the watch is restored after the reconnect.
            Err(Error::Deadline(_)) => {}
            Err(_) => break,
        }
        if !process.think().await {
            break;
        }
    }

    let reconnects = from_fn(|| unconstrained(session_events.recv()).now_or_never()?)
        .map(|event| match event {
            SessionEvent::Reconnected(_) => 1,
            SessionEvent::Missed(count) => count as usize,
            _ => 0,
        })
        .sum();
    Ok(Report { steps_before, polls, reconnects })
}

fn describe(update: Update) -> String {
    match update {
        Update::Event(seen) => event(seen.change, &seen.path),
        Update::Gap => GAP.into(),
    }
}

/// Keeps a cache through all the faults, and compares it with the subtree once that stands still.
async fn keep_cache(process: &Process, client: &Client) {
    let cache = retry(async || client.cache(STEPS).await).await;
    while process.think().await {}
    let summarise = |data: &[u8], stat: &Stat| {
        (String::from_utf8_lossy(data).into_owned(), stat.version, stat.cversion)
    };
    catch_up(process, "a cache to catch up", async || {
        let mut expected = BTreeMap::new();
        for path in client.descendants(STEPS, |_| {}).await? {
            let (data, stat) = client.local_reads().get(&path).await?;
            expected.insert(path, summarise(&data, &stat));
        }
        let cached = cache.snapshot().into_iter();
        let seen = cached.map(|(path, node)| (path, summarise(&node.data, &node.stat))).collect();
        Ok(Comparison { expected, seen })
    })
    .await;
}
