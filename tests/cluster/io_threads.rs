//! File work stays off the runtime's threads, and quick work does not wait behind slow work.

use std::time::Duration;

use paddock_server::{Config, NewCluster, Server};

use crate::support::backups::{back_up, start_in};
use crate::support::metered_disk::{MeteredDisks, write_until_purged};
use crate::support::*;

const FILLER_BYTES: usize = 50_000;

fn with_small_log(config: Config) -> Config {
    config.snapshot_after_bytes(100_000)
}

#[tokio::test]
async fn no_file_is_used_or_closed_on_a_runtime_thread() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let backup = dir.path().join("backup");
    let old = start_in(&dir.path().join("old"), 1).await?;
    back_up(&old, &backup).await?;
    old.shutdown().await;

    // The member that bootstraps the cluster fetches the bootstrap snapshot from another.
    let data_dir = dir.path().join("new");
    NewCluster::new(data_dir.join("2")).lease_wait(Duration::ZERO).restore(&backup)?;
    let disks = MeteredDisks::default();
    let mut cluster = disks.start_cluster(&data_dir, with_small_log).await?;
    let [leader, _, behind] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    back_up(&cluster, &backup).await?;

    // Segments are recycled, snapshots are replaced, and one is sent to a member that dies while it
    // receives it.
    cluster.kill(behind).await?;
    write_until_purged(&cluster, &client, FILLER_BYTES).await;
    let held = disks.of(behind).hold_writes("incoming");
    cluster.restart(behind).await?;
    until(async || disks.of(behind).has_held_a_write()).await;
    let kill = begin(cluster.kill(behind)).await;
    drop(held);
    kill.await?;
    cluster.restart(behind).await?;
    converge(&cluster).await;

    // The directory is in use, so it passes the check and then fails the start.
    let config = config_in(data_dir.join("1")).platform(disks.of(1).platform());
    Server::check(&config).await?;
    Server::start(config.clone()).await.unwrap_err();
    cluster.shutdown().await;

    // A server that is dropped frees its directory a little later.
    let config = config_in(dir.path().join("single")).platform(disks.of(1).platform());
    drop(Server::start(config.clone()).await?);
    until(async || match Server::start(config.clone()).await {
        Ok(server) => {
            server.shutdown().await;
            true
        }
        Err(_) => false,
    })
    .await;

    for disk in &disks.all {
        assert_eq!(disk.uses_on_runtime(), [].into());
    }
    Ok(())
}

#[tokio::test]
async fn a_follower_catches_up_while_the_leader_is_stuck_in_a_snapshot() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let disks = MeteredDisks::default();
    let mut cluster = disks.start_cluster(dir.path(), with_small_log).await?;
    let [leader, _, behind] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    cluster.kill(behind).await?;
    write_until_purged(&cluster, &client, FILLER_BYTES).await;

    let _held = disks.of(leader).hold_writes("snapshot");
    until(async || {
        client.set("/", vec![0; FILLER_BYTES]).await.is_ok() && disks.of(leader).has_held_a_write()
    })
    .await;
    cluster.restart(behind).await?;
    converge(&cluster).await;
    Ok(())
}
