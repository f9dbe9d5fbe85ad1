//! The first process keeps changing a znode. The others watch it, and read it until they see a
//! change.

use futures_util::FutureExt;
use paddock_client::{Client, Error};
use tokio::task::unconstrained;
use tokio::time::sleep;

use super::workload::{Category, NO_FINAL_PHASE, Workload};
use super::znodes::ensure_children;
use crate::checkers::watches::{Observation, check};
use crate::history::NO_KEY;
use crate::process::Process;

pub const WATCHES: Workload = Workload {
    name: "watches",
    category: Category::Portable,
    concurrency: 3,
    main_phase: |process| Box::pin(run(process)),
    final_phase: NO_FINAL_PHASE,
    checker: check,
};

const ZNODE: &str = "node";

async fn run(process: &Process) {
    let client = process.connect().await;
    let path = process.path(ZNODE);
    ensure_children(process, &client, [ZNODE], "").await;
    while process.think().await {
        if process.index == 0 {
            // The writer is slower than the readers, so that a watch stays set across several
            // reads.
            sleep(process.random_time(8 * process.pace)).await;
            let invocation = process.invoke("write", NO_KEY, ());
            invocation.complete(client.set(&path, "").await.map(|stat| stat.version));
        } else {
            let reader = if process.one_in(2) { client.local_reads() } else { client.clone() };
            let invocation = process.invoke("watch", NO_KEY, ());
            // A watch ends with its session, so the reads must not move on to another.
            invocation.complete(watch_once(process, &reader.this_session(), &path).await);
        }
    }
}

/// Sets a watch, and reads until the watch has fired, the version has changed or the time is up.
async fn watch_once(process: &Process, client: &Client, path: &str) -> Result<Observation, Error> {
    let (_, stat, mut watch) = client.watch_data(path).await?;
    let watched = stat.version;
    // Without `unconstrained`, a task that had used up its tokio budget would see a fired watch as
    // pending.
    let mut has_fired = || match unconstrained(&mut watch).now_or_never() {
        Some(event) => event.map(|_| true),
        None => Ok(false),
    };
    loop {
        let is_last_read = !process.think().await;
        let fired_before = has_fired()?;
        let read = match client.get(path).await {
            Ok((_, stat)) => stat.version,
            // Reading on through an outage tests that the watch is restored after the reconnect.
            Err(Error::Deadline(_)) if !fired_before && !is_last_read => continue,
            Err(error) => return Err(error),
        };
        let fired_after = fired_before || has_fired()?;
        if fired_before || read != watched || is_last_read {
            return Ok(Observation { watched, read, fired_before, fired_after });
        }
        // The watch fired for a change that came just after the read. One more read must show that
        // change.
        if fired_after {
            let (_, stat) = client.get(path).await?;
            return Ok(Observation {
                watched,
                read: stat.version,
                fired_before: true,
                fired_after,
            });
        }
    }
}
