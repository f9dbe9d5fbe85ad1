//! Contenders take a lock, hold it for a while, and add one to a counter if they hold it alone. Some
//! give up waiting, and now and then one takes the lock away from its holder.

use std::time::Duration;

use paddock_client::{Client, Lock, LockError, LockGuard};
use tokio::time::{Instant, sleep};

use super::{ensure_nodes, number};
use crate::checkers::lock::{Belief, Grant, Request};
use crate::process::{Process, SESSION_TIMEOUT};

const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Fair,
    Unfair,
    ReadWrite,
    Semaphore,
    /// The fair lock, but the counter is written without its guard.
    Unfenced,
}

enum Op {
    Hold { shared: bool, wait: Option<Duration>, time: Duration, downgrades: bool },
    Force,
}

fn generate(process: &Process, style: Style) -> Op {
    if style != Style::Unfenced && process.below(12) == 0 {
        return Op::Force;
    }
    Op::Hold {
        shared: style == Style::ReadWrite && process.below(2) == 0,
        wait: (process.below(3) == 0).then(|| process.up_to(4 * process.pace)),
        // Some holds outlast a session, so that a holder is still there when a fault strikes.
        time: process.up_to(if process.below(20) == 0 {
            2 * SESSION_TIMEOUT
        } else {
            2 * process.pace
        }),
        downgrades: style == Style::ReadWrite && process.below(3) == 0,
    }
}

fn lock(client: &Client, path: &str, style: Style, shared: bool) -> (Lock, usize) {
    match style {
        Style::Fair | Style::Unfenced => (client.fair_lock(path), 1),
        Style::Unfair => (client.unfair_lock(path), 1),
        Style::ReadWrite if shared => (client.rw_lock(path).read(), 1),
        Style::ReadWrite => (client.rw_lock(path).write(), 1),
        Style::Semaphore => (client.semaphore(path, 2), 2),
    }
}

pub async fn work(process: &Process, style: Style) {
    let (client, path) = (process.connect().await, process.path("lock"));
    ensure_nodes(process, &client, &["counter".into()], "0").await;
    while process.think().await {
        let Ok(contenders) = client.contenders(&path).await else { continue };
        match generate(process, style) {
            Op::Force => {
                if let Some(holder) = contenders.first() {
                    process
                        .invoke("force", 0, holder.token)
                        .finish(client.force_release(holder).await);
                }
            }
            Op::Hold { shared, wait, time, downgrades } => {
                let (lock, permits) = lock(&client, &path, style, shared);
                let request =
                    Request { shared, permits, behind: contenders.last().map(|last| last.token) };
                let Some(guard) = acquire(process, &lock, request, wait).await else { continue };
                let counter = (!shared && permits == 1).then(|| {
                    if style == Style::Unfenced { client.clone() } else { guard.client() }
                });
                hold(process, &guard, counter, time, shared).await;
                match downgrades && !shared {
                    true => downgrade(process, guard, time).await,
                    // Half are unlocked, and half dropped.
                    false if process.below(2) == 0 => drop(guard.unlock().await),
                    false => drop(guard),
                }
            }
        }
    }
    // The session stays open, so that only the client's own cleaning up can have removed its nodes.
    process.persist(async || client.sync().await).await;
    process
        .invoke("leftovers", 0, ())
        .ok(process.persist(async || own_nodes(&client, &path).await).await);
}

async fn own_nodes(client: &Client, path: &str) -> Result<Vec<String>, paddock_client::Error> {
    let contenders = client.contenders(path).await?.into_iter();
    Ok(contenders
        .filter(|contender| contender.session == client.session_id())
        .map(|own| own.path)
        .collect())
}

pub async fn conclude(process: &Process) {
    let client = process.connect().await;
    let read =
        async || client.get(&process.path("counter")).await.map(|(data, _)| number::<u64>(&data));
    process.invoke("final", 0, ()).ok(process.persist(read).await);
}

pub async fn acquire(
    process: &Process,
    lock: &Lock,
    request: Request,
    wait: Option<Duration>,
) -> Option<LockGuard> {
    let call = process.invoke("acquire", 0, request);
    let guard = lock.lock_within(wait.unwrap_or(Duration::MAX)).await;
    match guard.and_then(|guard| guard.renew().map(|()| guard)) {
        Ok(guard) => {
            call.ok(Grant { token: guard.fencing_token() });
            Some(guard)
        }
        Err(error) => {
            call.fail(error);
            None
        }
    }
}

/// The write comes without another look at the guard, as it would after a pause.
pub async fn hold(
    process: &Process,
    guard: &LockGuard,
    counter: Option<Client>,
    time: Duration,
    shared: bool,
) {
    let (mut until, path) = (process.recorder.now(), process.path("counter"));
    let call = process.invoke("hold", 0, guard.fencing_token());
    let read = match &counter {
        Some(client) => client.get(&path).await.ok().and_then(|(data, _)| number::<u64>(&data)),
        None => None,
    };
    let end = Instant::now() + time;
    let loss = loop {
        match guard.renew() {
            Err(LockError::Lost(reason)) => break Some(format!("{reason:?}")),
            _ => until = process.recorder.now(),
        }
        if Instant::now() >= end {
            break None;
        }
        sleep(LOOK_EVERY.min(time)).await;
    };
    call.ok(Belief { until, shared, loss });
    if let Some((client, read)) = counter.zip(read) {
        // If the session has expired, this call takes the error and the write goes out in a new one.
        client.sync().await.ok();
        process
            .invoke("increment", 0, read + 1)
            .finish(client.set(&path, (read + 1).to_string()).await.map(drop));
    }
}

async fn downgrade(process: &Process, guard: LockGuard, time: Duration) {
    if let Ok(guard) = guard.downgrade().await
        && guard.is_held()
    {
        hold(process, &guard, None, time, true).await;
    }
}
