//! Disks that are small, full, broken or slow.

use std::time::Duration;

use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode, Error};
use paddock_server::{Server, ServerError};
use tokio::net::TcpStream;

use crate::support::machine::{Fsyncs, Machine, start_on_machines};
use crate::support::*;

#[tokio::test]
async fn compaction_keeps_steady_writes_within_a_small_disk_by_default() -> Result<()> {
    const CAPACITY_MIB: u64 = 256;
    let data = tempfile::tempdir()?;
    let machine = Machine::default();
    machine.set_capacity(data.path(), CAPACITY_MIB << 20);
    let server = Server::start(machine.config_in(data.path())).await?;
    let client = Client::connect(&server.connect_string()).await?;

    let megabyte = vec![7; 1_000_000];
    for _ in 0..2 * CAPACITY_MIB {
        tokio::select! {
            written = client.set("/", &megabyte) => written?,
            error = server.failed() => return Err(error.into()),
        };
    }
    Ok(())
}

#[tokio::test]
async fn a_leader_with_a_full_disk_says_so_and_the_others_carry_on() -> Result<()> {
    let (mut cluster, machines) = start_on_machines().await?;
    let leader = soon(cluster.leader()).await;
    let leaders_dir = data_dir_of(&cluster, leader);
    let client = connect(&cluster).await?;
    let create_large = || client.create("/large-", vec![7; 200_000], CreateMode::Sequential);

    machines.of(leader).set_capacity(&leaders_dir, 0);
    try_join_all((0..8).map(|_| create_large())).await?;
    let error = soon(cluster.server(leader)?.failed()).await;
    assert_contains(&error, "paddock/log/log-");
    assert_contains(&error, "no storage space");
    assert!(error.is_disk_full(), "{error:?}");
    create_large().await?;

    machines.of(leader).set_capacity(&leaders_dir, u64::MAX);
    cluster.restart(leader).await?;
    converge(&cluster).await;
    // The root holds `/zookeeper` and the nine large znodes.
    assert_eq!(child_count(&connect_to(&cluster, leader).await?, "/").await, 1 + 9);
    Ok(())
}

#[tokio::test]
async fn a_failed_fsync_acknowledges_nothing_and_stops_the_server_with_the_cause() -> Result<()> {
    let data = tempfile::tempdir()?;
    let machine = Machine::default();
    let server = Server::start(machine.config_in(data.path())).await?;
    let client = Client::connect(&server.connect_string()).await?;

    machine.set_fsyncs(Fsyncs::Fail);
    let write = client.with_deadline(Duration::from_millis(500)).set("/", "").await;
    assert!(matches!(write, Err(Error::Deadline(_))));
    let error = soon(server.failed()).await;
    assert_contains(&error, FIRST_SEGMENT);
    assert_contains(&error, "the disk is broken");
    assert!(matches!(error, ServerError::Storage(_)) && !error.is_disk_full(), "{error:?}");
    assert!(TcpStream::connect(server.connect_string()).await.is_err());
    server.shutdown().await;
    Ok(())
}

/// `paddock-bench` does this with a million znodes, and reports the slowest write.
#[tokio::test(flavor = "multi_thread")]
async fn a_large_snapshot_goes_to_a_follower_on_slow_disks_with_no_election_or_expiry() -> Result<()>
{
    const ZNODES: usize = 50_000;
    const ZNODES_PER_TRANSACTION: usize = 500;
    let machine = Machine::default();
    let platform = machine.platform();
    let mut cluster = start_with(3, move |config| config.platform(platform.clone())).await?;
    let [leader, _, behind] = roles(&cluster).await;
    cluster.kill(behind).await?;
    let client = connect_with_timeout(&address_of(&cluster, leader), SHORT_SESSION).await?;
    for _ in 0..ZNODES / ZNODES_PER_TRANSACTION {
        let mut creates = client.transaction();
        for _ in 0..ZNODES_PER_TRANSACTION {
            creates = creates.create("/n-", [7; 100], CreateMode::Sequential);
        }
        creates.commit().await?;
    }

    machine.set_fsyncs(Fsyncs::Take(Duration::from_millis(20)));
    let term = status_of(&cluster, leader).term;
    let session = client.session_id();

    // Once compaction has purged the start of the log, only a snapshot can bring the follower back.
    let first_segment = data_dir_of(&cluster, leader).join("paddock/log").join(FIRST_SEGMENT);
    until(async || {
        cluster.server(leader).unwrap().snapshot().await;
        client.set("/", "").await.is_ok() && !first_segment.exists()
    })
    .await;
    cluster.restart(behind).await?;
    until(async || client.set("/", "").await.is_ok() && status_of(&cluster, behind).nodes > ZNODES)
        .await;

    assert_eq!(status_of(&cluster, leader).term, term);
    assert_eq!(client.session_id(), session);
    Ok(())
}
