//! Restarts, snapshots, and members that fall behind. `cli/tests` kills real processes.

use std::fs;
use std::time::Duration;

use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode};
use paddock_server::{LocalCluster, ServerError, ServerId, StorageError};

use crate::support::*;

const SNAPSHOT_AFTER_BYTES: u64 = 100_000;

/// A value of which a few fill the log.
static FILLER: [u8; 20_000] = [0; 20_000];

async fn start_with_small_log() -> Result<LocalCluster> {
    start_with(3, |config| config.snapshot_after_bytes(SNAPSHOT_AFTER_BYTES)).await
}

/// The name of a member's oldest WAL segment. Names sort by age.
fn oldest_segment(cluster: &LocalCluster, member: ServerId) -> Option<String> {
    let entries = fs::read_dir(data_dir_of(cluster, member).join("paddock/log")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("log-") && !name.ends_with(".draft")).min()
}

/// Writes until each running member has taken a snapshot and purged its oldest WAL segment.
async fn write_until_compacted(cluster: &LocalCluster, client: &Client) -> Result<()> {
    let path = client.create("/filler-", "", CreateMode::Sequential).await?.path;
    let running = cluster.ids().filter(|id| cluster.server(*id).is_ok());
    let before = Vec::from_iter(running.map(|id| (id, oldest_segment(cluster, id))));
    until(async || {
        client.set(&path, &FILLER[..]).await.unwrap();
        before.iter().all(|(id, oldest)| oldest_segment(cluster, *id) > *oldest)
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn znodes_and_sessions_survive_the_death_of_all_members() -> Result<()> {
    let mut cluster = start_with_small_log().await?;
    let client = connect(&cluster).await?;
    let in_snapshot = client.create("/early", "", CreateMode::Ephemeral).await?;
    write_until_compacted(&cluster, &client).await?;
    let in_log = client.create("/late", "", CreateMode::Ephemeral).await?;

    for id in cluster.ids() {
        cluster.kill(id).await?;
    }
    for id in cluster.ids() {
        cluster.restart(id).await?;
    }
    assert_eq!(client.exists("/early").await?, Some(in_snapshot.stat));
    assert_eq!(client.exists("/late").await?, Some(in_log.stat));
    assert!(client.set("/late", "").await?.mzxid > in_log.stat.mzxid);
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_member_that_fell_behind_gets_a_snapshot_and_can_pass_it_on() -> Result<()> {
    let mut cluster = start_with_small_log().await?;
    let [leader, first_behind, second_behind] = roles(&cluster).await;
    let client = connect(&cluster).await?;
    cluster.kill(first_behind).await?;
    let create = || client.create("/many/", "x", CreateMode::Sequential.with_parents());
    try_join_all((0..500).map(|_| create())).await?;
    write_until_compacted(&cluster, &client).await?;
    assert!(!data_dir_of(&cluster, first_behind).join("paddock/snapshot").exists());
    cluster.restart(first_behind).await?;
    converge(&cluster).await;

    // Once the leader is gone, only the member that caught up has what the third one lacks.
    cluster.kill(second_behind).await?;
    write_until_compacted(&cluster, &client).await?;
    put(&client, "/last", "here").await?;
    cluster.kill(leader).await?;
    cluster.restart(first_behind).await?;
    cluster.restart(second_behind).await?;
    until_ready(&cluster, second_behind).await?;

    let reader = connect_to(&cluster, second_behind).await?;
    assert_eq!(child_count(&reader, "/many").await, 500);
    assert_eq!(text(&reader, "/last").await?, "here");
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_write_in_flight_on_a_member_that_installs_a_snapshot_happens_once() -> Result<()> {
    let cluster = start_with_small_log().await?;
    let [leader, follower, _] = roles(&cluster).await;
    let on_leader = connect_to(&cluster, leader).await?;
    let on_follower = connect_to(&cluster, follower).await?;
    put(&on_leader, "/q", "").await?;

    cluster.isolate(follower)?;
    let write = begin(on_follower.create("/q/", "", CreateMode::Sequential)).await;
    until(async || {
        on_leader.set("/q", &FILLER[..]).await.unwrap();
        oldest_segment(&cluster, leader).as_deref() > Some(FIRST_SEGMENT)
    })
    .await;

    cluster.heal();
    assert_eq!(soon(write).await?.path, "/q/0000000000");
    assert_eq!(child_count(&on_leader, "/q").await, 1);
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_deposed_leaders_uncommitted_entries_are_dropped_and_proposed_again() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let in_minority = connect_to(&cluster, leader).await?;
    let in_majority = connect_to(&cluster, follower).await?;
    put(&in_minority, "/q", "").await?;

    cluster.isolate(leader)?;
    let stranded = begin(in_minority.create("/q/", "", CreateMode::Sequential)).await;
    assert_eq!(in_majority.create("/q/", "", CreateMode::Sequential).await?.path, "/q/0000000000");
    cluster.heal();
    assert_eq!(soon(stranded).await?.path, "/q/0000000001");

    // The dropped entry does not come back from the WAL.
    cluster.restart(leader).await?;
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_damaged_or_missing_snapshot_is_refused_by_name() -> Result<()> {
    let mut cluster = start_with_small_log().await?;
    write_until_compacted(&cluster, &connect(&cluster).await?).await?;
    cluster.stop(2).await?;
    let snapshot = data_dir_of(&cluster, 2).join("paddock/snapshot");
    let whole = fs::read(&snapshot)?;
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;

    let mut assert_restart_is_refused = async || match cluster.restart(2).await {
        Err(ServerError::Storage(StorageError::Damaged { path, .. })) => assert_eq!(path, snapshot),
        other => panic!("{other:?}"),
    };
    for damaged in [&flipped[..], &whole[..whole.len() - 1], &[]] {
        fs::write(&snapshot, damaged)?;
        assert_restart_is_refused().await;
    }
    fs::remove_file(&snapshot)?;
    assert_restart_is_refused().await;

    fs::write(&snapshot, whole)?;
    cluster.restart(2).await?;
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_member_that_restarts_alone_applies_what_it_knew_committed_and_no_more() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, followers @ ..] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    put(&client, "/n", "").await?;
    let mut zxids = Vec::new();
    for _ in 0..300 {
        zxids.push(client.set("/n", "").await?.mzxid);
    }
    let committed = status_of(&cluster, leader).zxid;

    for follower in followers {
        cluster.kill(follower).await?;
    }
    let impatient = client.with_deadline(Duration::from_millis(20));
    for _ in 0..3 {
        impatient.set("/n", "never committed").await.unwrap_err();
    }

    // The WAL notes the commit index only now and then, so the last committed writes may be left
    // out.
    cluster.restart(leader).await?;
    assert!((zxids[200]..=committed).contains(&status_of(&cluster, leader).zxid));
    Ok(())
}
