//! Several workers increment a counter under a lock, while the cluster's leader is killed. No
//! update is lost, with the fair lock or with the unfair one.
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

/// Runs the workers with one kind of lock, kills the leader once they have begun, and checks the
/// sum.
async fn count_with(
    cluster: &mut LocalCluster,
    name: &str,
    make_lock: fn(&Client, &str) -> Lock,
) -> Result<()> {
    let counter = format!("/{name}-counter");
    let client = Client::connect(&cluster.connect_string()).await?;
    client.create(&counter, "0", CreateMode::Persistent).await?;
    let (_data, _stat, first_increment) = client.watch_data(&counter).await?;

    let mut workers = JoinSet::new();
    for _ in 0..WORKERS {
        let worker_client = Client::connect(&cluster.connect_string()).await?;
        let lock = make_lock(&worker_client, &format!("/locks/{name}"));
        workers.spawn(work(lock, counter.clone()));
    }

    first_increment.await?;
    let leader = cluster.leader().await;
    let so_far = read(&client, &counter).await?;
    cluster.kill(leader).await?;
    println!("{name} lock: killed the leader, member {leader}, with the counter at {so_far}");

    for result in workers.join_all().await {
        result?;
    }
    let total = read(&client, &counter).await?;
    println!("{name} lock: {WORKERS} workers added {INCREMENTS} each, and the counter is {total}");
    ensure!(total == WORKERS * INCREMENTS, "an update was lost");
    cluster.restart(leader).await?;
    Ok(())
}

/// Does one worker's increments. It needs no retry, because an election only delays a call.
async fn work(lock: Lock, counter: String) -> Result<()> {
    for _ in 0..INCREMENTS {
        // Writes through the guard's client never commit after the lock has passed on. The first
        // `?` reports a lock that was not granted or was lost, and the second an error of the work.
        lock.run_fallible(async |guard| Ok(increment(&guard.client(), &counter).await?)).await?;
    }
    Ok(())
}

async fn increment(client: &Client, counter: &str) -> Result<()> {
    let value = read(client, counter).await?;
    client.set(counter, (value + 1).to_string()).await?;
    Ok(())
}

async fn read(client: &Client, counter: &str) -> Result<u32> {
    let (data, _stat) = client.get(counter).await?;
    Ok(String::from_utf8(data)?.parse()?)
}
