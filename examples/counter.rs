//! Several workers protect a counter with each kind of lock, while the cluster's leader is stopped.
//!
//! Run it with `cargo run --example counter`.

use anyhow::{Result, ensure};
use paddock_client::{Client, CreateMode, Lock};
use paddock_server::LocalCluster;
use tokio::task::JoinSet;

const WORKERS: u32 = 5;
const INCREMENTS: u32 = 40;

#[tokio::main]
async fn main() -> Result<()> {
    let mut cluster = LocalCluster::start(3).await?;
    count_with(&mut cluster, "fair", Client::fair_lock).await?;
    count_with(&mut cluster, "unfair", Client::unfair_lock).await?;
    cluster.shutdown().await;
    Ok(())
}

async fn count_with(
    cluster: &mut LocalCluster,
    name: &str,
    lock: fn(&Client, &str) -> Lock,
) -> Result<()> {
    let observer = Client::connect(&cluster.connect_string()).await?;
    let counter =
        observer.create(&format!("/{name}-counter"), "0", CreateMode::Persistent).await?.path;
    let (_, _, first_increment) = observer.watch_data(&counter).await?;

    let mut workers = JoinSet::new();
    for _ in 0..WORKERS {
        let client = Client::connect(&cluster.connect_string()).await?;
        workers.spawn(work(lock(&client, &format!("/locks/{name}")), counter.clone()));
    }

    first_increment.await?;
    let (leader, so_far) = (cluster.leader().await, read(&observer, &counter).await?);
    cluster.kill(leader).await?;
    println!("{name} lock: killed the leader, member {leader}, with the counter at {so_far}");

    workers.join_all().await.into_iter().collect::<Result<()>>()?;
    let total = read(&observer, &counter).await?;
    println!("{name} lock: {WORKERS} workers added {INCREMENTS} each, and the counter is {total}");
    ensure!(total == WORKERS * INCREMENTS, "an update was lost");
    Ok(cluster.restart(leader).await?)
}

/// There is no retry here. To the client, an election is only a pause.
async fn work(lock: Lock, counter: String) -> Result<()> {
    for _ in 0..INCREMENTS {
        lock.run(async |guard| {
            // Writes through the guard's client commit only while the lock is held.
            let client = guard.client();
            let value = read(&client, &counter).await?;
            anyhow::Ok(client.set(&counter, (value + 1).to_string()).await?)
        })
        .await??;
    }
    Ok(())
}

async fn read(client: &Client, counter: &str) -> Result<u32> {
    Ok(String::from_utf8(client.get(counter).await?.0)?.parse()?)
}
