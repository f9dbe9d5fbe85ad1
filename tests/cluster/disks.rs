//! Disks that are small, full or slow.

use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode};
use paddock_server::{Config, LocalCluster, Server};

use crate::support::faults::{Machine, Syncs, start_on_machines};
use crate::support::*;

#[tokio::test]
async fn steady_writes_fit_a_small_disk_with_default_settings() -> Result<()> {
    const CAPACITY_MIB: u64 = 256;
    let (data, machine) = (tempfile::tempdir()?, Machine::default());
    machine.set_capacity(data.path(), CAPACITY_MIB << 20);
    let server = Server::start(
        Config::new(data.path()).client_address("127.0.0.1:0").platform(machine.platform()),
    )
    .await?;
    let (client, value) = (Client::connect(&server.connect_string()).await?, vec![7; 1_000_000]);
    for _ in 0..2 * CAPACITY_MIB {
        tokio::select! {
            written = client.set("/", &value) => written.map(drop)?,
            error = server.failed() => return Err(error.into()),
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_leader_with_a_full_disk_says_so_and_the_others_carry_on() -> Result<()> {
    let (mut cluster, machines) = start_on_machines().await?;
    let (leader, client) = (soon(cluster.leader()).await, connect(&cluster).await?);
    let (machine, data_dir) =
        (&machines[leader as usize - 1], cluster.data_dir().join(leader.to_string()));
    machine.set_capacity(&data_dir, 0);
    let write = || client.create("/large-", vec![7; 200_000], CreateMode::Sequential);
    try_join_all((0..8).map(|_| write())).await?;
    let error = soon(cluster.server(leader)?.failed()).await.to_string();
    assert!(error.contains("paddock/log/log-") && error.contains("no storage space"), "{error}");
    write().await?;

    machine.set_capacity(&data_dir, u64::MAX);
    cluster.restart(leader).await?;
    converge(&cluster).await;
    assert_eq!(count(&connect_to(&cluster, leader).await?, "/").await, 1 + 9);
    Ok(())
}

/// `paddock-bench` does this with a million nodes, and reports the slowest write.
#[tokio::test(flavor = "multi_thread")]
async fn a_large_snapshot_goes_to_a_follower_on_slow_disks_with_no_election_or_expiry() -> Result<()>
{
    let machine = Machine::default();
    let platform = machine.platform();
    let builder =
        LocalCluster::builder(3).configure(move |_, config| config.platform(platform.clone()));
    let mut cluster = builder.start().await?;
    let [leader, _, behind] = roles(&cluster).await;
    cluster.kill(behind).await?;
    let client = connect_briefly(&cluster.server(leader)?.connect_string()).await?;
    for _ in 0..100 {
        let creates = (0..500).fold(client.transaction(), |all, _| {
            all.create("/n-", [7; 100], CreateMode::Sequential)
        });
        creates.commit().await?;
    }
    machine.set_syncs(Syncs::Slow);
    let before = (cluster.server(leader)?.status().term, client.session_id());
    let first_segment = cluster.data_dir().join(format!("{leader}/paddock/log/log-{:016x}", 0));
    until(async || {
        cluster.server(leader).unwrap().snapshot().await;
        client.set("/", "").await.is_ok() && !first_segment.exists()
    })
    .await;

    cluster.restart(behind).await?;
    until(async || {
        client.set("/", "").await.is_ok() && cluster.server(behind).unwrap().status().nodes > 50_000
    })
    .await;
    assert_eq!((cluster.server(leader)?.status().term, client.session_id()), before);
    Ok(())
}
