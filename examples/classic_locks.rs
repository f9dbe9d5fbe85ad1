//! The two textbook ZooKeeper locks, built from plain znodes and one-shot watches alone.
//!
//! Run it with `cargo run --example classic_locks`. These locks are here to be read. For real work,
//! use `Client::fair_lock` and `Client::unfair_lock`, which also tell a holder that it has lost the
//! lock, clean up after a cancelled wait, and pass the lock on without listing the queue.
//!
//! The textbook's hardest case, a create whose reply is lost, does not arise, because this client's
//! writes happen exactly once. Each worker has a session of its own, which it closes on any error,
//! so that no znode outlives its attempt.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode, Created, ErrorCode};
use paddock_server::LocalCluster;

const WORKERS: u32 = 4;
const GRANTS_PER_WORKER: u32 = 2;

#[tokio::main]
async fn main() -> Result<()> {
    let cluster = LocalCluster::start(3).await?;
    let hosts = cluster.connect_string();
    Client::connect(&hosts).await?.create("/fair", "", CreateMode::Persistent).await?;
    contend(&hosts, "fair", lock_fairly).await?;
    contend(&hosts, "unfair", lock_unfairly).await?;
    cluster.shutdown().await;
    Ok(())
}

/// Takes the unfair lock, and returns the znode to delete in order to release it.
///
/// All contenders race to create one ephemeral znode. A release wakes all the losers, who race
/// again.
async fn lock_unfairly(client: &Client) -> Result<Created> {
    loop {
        match client.create("/unfair", "", CreateMode::Ephemeral).await {
            Ok(mine) => return Ok(mine),
            Err(error) if error.code() == Some(ErrorCode::NodeExists) => {}
            Err(error) => return Err(error.into()),
        }
        wait_for_change(client, "/unfair").await?;
    }
}

/// Takes the fair lock, and returns the znode to delete in order to release it.
///
/// Each contender creates a numbered znode, and watches only the znode just ahead of its own.
async fn lock_fairly(client: &Client) -> Result<Created> {
    let mine = client.create("/fair/lock-", "", CreateMode::EphemeralSequential).await?;
    loop {
        // `children` sorts the names. They all have the same prefix, so that sorts their numbers.
        let queue = client.children("/fair").await?;
        let place = queue
            .iter()
            .position(|name| mine.path.ends_with(name))
            .context("our znode is gone, as after an expiry")?;
        if place == 0 {
            return Ok(mine);
        }
        // The contender ahead may be a waiter that gives up. Its leaving does not prove that the
        // lock is free, so the loop lists the queue again.
        wait_for_change(client, &format!("/fair/{}", queue[place - 1])).await?;
    }
}

/// Waits until another contender's znode changes or is deleted.
async fn wait_for_change(client: &Client, path: &str) -> Result<()> {
    let (stat, changed) = client.watch_exists(path).await?;
    // The znode may have gone before the watch was set, and then the watch might never fire.
    if stat.is_some() {
        changed.await?;
    }
    Ok(())
}

/// Has several workers take the lock, and checks that no two of them hold it at once.
async fn contend(
    hosts: &str,
    name: &str,
    lock: impl AsyncFn(&Client) -> Result<Created>,
) -> Result<()> {
    let is_taken = AtomicBool::new(false);
    let workers = (1..=WORKERS).map(async |worker| {
        // After an expiry, a delete from a new session could remove the next holder's znode. With
        // `this_session`, that delete fails instead. Dropping the client closes the session.
        let client = Client::connect(hosts).await?.this_session();
        for _ in 0..GRANTS_PER_WORKER {
            let mine = lock(&client).await?;
            ensure!(!is_taken.swap(true, Ordering::SeqCst), "two workers hold the lock");
            // The zxid that created the znode rises with each holder, so it is a fencing token.
            let token = mine.stat.czxid.0;
            println!("{name} lock: worker {worker} holds {}, with token {token}", mine.path);
            // This round trip stands for the work, and gives the other workers time to run.
            client.sync().await?;
            is_taken.store(false, Ordering::SeqCst);
            client.delete(&mine.path).await?;
        }
        client.close().await?;
        Ok(())
    });
    try_join_all(workers).await?;
    Ok(())
}
