//! The two textbook ZooKeeper locks, built from plain nodes and one-shot watches alone.
//!
//! Run it with `cargo run --example classic_locks`. It is here to be read. For real work use
//! `Client::fair_lock` and `Client::unfair_lock`, which also tell a holder that it has lost the lock,
//! clean up after a cancelled wait, and hand over without listing the queue.
//!
//! The textbook's hardest case, a create whose reply is lost, does not arise: this client's writes
//! are exactly-once. Each worker has a session of its own, which it closes on any error, so that no
//! node outlives its attempt.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode, Created, ErrorCode};
use paddock_server::LocalCluster;

/// Everyone races to create one ephemeral node. Each release wakes all the losers, who race again.
async fn lock_unfairly(client: &Client) -> Result<Created> {
    loop {
        match client.create("/unfair", "", CreateMode::Ephemeral).await {
            Err(error) if error.code() == Some(ErrorCode::NodeExists) => {}
            won => return Ok(won?),
        }
        // The holder may have left since the create failed. Waiting then could be for ever.
        if let (Some(_), changed) = client.watch_exists("/unfair").await? {
            changed.await?;
        }
    }
}

/// Everyone takes a numbered place, and watches only the place just ahead of their own.
async fn lock_fairly(client: &Client) -> Result<Created> {
    let mine = client.create("/fair/lock-", "", CreateMode::EphemeralSequential).await?;
    loop {
        // All names have the same prefix here, so sorting them sorts their numbers.
        let queue = client.children("/fair").await?;
        let place = queue.iter().position(|name| mine.path.ends_with(name));
        let Some(ahead) = place.context("our node is gone, as after an expiry")?.checked_sub(1)
        else {
            return Ok(mine);
        };
        // The one ahead may be a mere waiter that gives up, so its going proves nothing: list again.
        if let (Some(_), changed) = client.watch_exists(&format!("/fair/{}", queue[ahead])).await? {
            changed.await?;
        }
    }
}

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

async fn contend(
    hosts: &str,
    name: &str,
    lock: impl AsyncFn(&Client) -> Result<Created>,
) -> Result<()> {
    let is_taken = AtomicBool::new(false);
    let workers = (1..=4).map(async |worker| {
        // After an expiry, a delete from a new session could remove a successor's node. This view
        // fails instead. Dropping it closes the session.
        let client = Client::connect(hosts).await?.this_session();
        for _ in 0..2 {
            let mine = lock(&client).await?;
            ensure!(!is_taken.swap(true, Ordering::SeqCst), "two workers hold the lock");
            println!(
                "{name} lock: worker {worker} holds {}, with token {}",
                mine.path, mine.stat.czxid.0
            );
            client.sync().await?;
            is_taken.store(false, Ordering::SeqCst);
            client.delete(&mine.path).await?;
        }
        Ok(client.close().await?)
    });
    try_join_all(workers).await.map(drop)
}
