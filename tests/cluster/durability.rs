//! Restarts, snapshots, and members that fall behind. Real kills are in the command's tests.

use std::time::Duration;

use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode};
use paddock_server::{LocalCluster, ServerError, StorageError};

use crate::support::*;

const SNAPSHOT_AFTER_BYTES: u64 = 100_000;

async fn start_with_small_log() -> Result<LocalCluster> {
    let builder = LocalCluster::builder(3)
        .configure(|_, config| config.snapshot_after_bytes(SNAPSHOT_AFTER_BYTES));
    Ok(builder.start().await?)
}

fn files(cluster: &LocalCluster, member: u64) -> Vec<String> {
    let entries =
        std::fs::read_dir(cluster.data_dir().join(format!("{member}/paddock/log"))).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Writes until each running member has purged the first files of its log.
async fn outgrow_the_log(cluster: &LocalCluster, client: &Client) -> Result<()> {
    let filler = client.create("/filler-", "", CreateMode::Sequential).await?.path;
    let running = || cluster.ids().filter(|id| cluster.server(*id).is_ok());
    let is_segment = |name: &String| name.starts_with("log-") && !name.ends_with(".draft");
    let oldest = |id| files(cluster, id).into_iter().filter(is_segment).min();
    let before: Vec<_> = running().map(oldest).collect();
    until(async || {
        client.set(&filler, [0; 20_000]).await.unwrap();
        running().map(oldest).zip(&before).all(|(now, before)| now > *before)
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn everything_survives_the_death_of_all_members() -> Result<()> {
    let mut cluster = start_with_small_log().await?;
    let client = connect(&cluster).await?;
    let in_snapshot = client.create("/early", "", CreateMode::Ephemeral).await?;
    outgrow_the_log(&cluster, &client).await?;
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
    let [a, b, c] = roles(&cluster).await;
    let client = connect(&cluster).await?;
    cluster.kill(b).await?;
    try_join_all(
        (0..500).map(|_| client.create("/many/", "x", CreateMode::Sequential.with_parents())),
    )
    .await?;
    outgrow_the_log(&cluster, &client).await?;
    assert!(!files(&cluster, b).contains(&"snapshot".into()));
    cluster.restart(b).await?;
    converge(&cluster).await;

    // Now only the member that caught up has what the third one lacks.
    cluster.kill(c).await?;
    outgrow_the_log(&cluster, &client).await?;
    put(&client, "/last", "here").await?;
    cluster.kill(a).await?;
    cluster.restart(b).await?;
    cluster.restart(c).await?;
    soon(cluster.server(c)?.ready()).await?;
    let reader = connect_to(&cluster, c).await?;
    assert_eq!(
        (count(&reader, "/many").await, text(&reader, "/last").await?),
        (500, "here".into())
    );
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_write_in_flight_on_a_member_that_takes_a_snapshot_happens_once() -> Result<()> {
    let cluster = start_with_small_log().await?;
    let [leader, follower, _] = roles(&cluster).await;
    let (near, far) = (connect_to(&cluster, leader).await?, connect_to(&cluster, follower).await?);
    put(&near, "/q", "").await?;
    cluster.isolate(follower)?;
    let write = begin(far.create("/q/", "", CreateMode::Sequential)).await;
    until(async || {
        near.set("/q", [0; 20_000]).await.unwrap();
        !files(&cluster, leader).contains(&format!("log-{:016x}", 0))
    })
    .await;
    cluster.heal();
    assert_eq!(soon(write).await?.path, "/q/0000000000");
    assert_eq!(count(&near, "/q").await, 1);
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_deposed_leaders_uncommitted_entries_are_dropped_and_proposed_again() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let (near, far) = (connect_to(&cluster, leader).await?, connect_to(&cluster, follower).await?);
    put(&near, "/q", "").await?;
    cluster.isolate(leader)?;
    let stranded = begin(near.create("/q/", "", CreateMode::Sequential)).await;
    assert_eq!(far.create("/q/", "", CreateMode::Sequential).await?.path, "/q/0000000000");
    cluster.heal();
    assert_eq!(soon(stranded).await?.path, "/q/0000000001");
    cluster.restart(leader).await?;
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_damaged_or_missing_snapshot_is_refused_by_name() -> Result<()> {
    let mut cluster = start_with_small_log().await?;
    outgrow_the_log(&cluster, &connect(&cluster).await?).await?;
    cluster.stop(2).await?;
    let path = cluster.data_dir().join("2/paddock/snapshot");
    let whole = std::fs::read(&path)?;
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [Some(&flipped[..]), Some(&whole[..whole.len() - 1]), Some(&[]), None] {
        damaged
            .map_or_else(|| std::fs::remove_file(&path), |bytes| std::fs::write(&path, bytes))?;
        let error = cluster.restart(2).await.unwrap_err();
        assert!(
            matches!(&error, ServerError::Storage(StorageError::Damaged { path: named, .. }) if *named == path),
            "{error}"
        );
    }
    std::fs::write(&path, whole)?;
    cluster.restart(2).await?;
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_member_that_restarts_alone_applies_what_it_knew_committed_and_no_more() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, others @ ..] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    put(&client, "/n", "").await?;
    let mut zxids = Vec::new();
    for _ in 0..300 {
        zxids.push(client.set("/n", "").await?.mzxid);
    }
    let committed = cluster.server(leader)?.status().zxid;
    for id in others {
        cluster.kill(id).await?;
    }
    for _ in 0..3 {
        client.with_deadline(Duration::from_millis(20)).set("/n", "stranded").await.unwrap_err();
    }
    cluster.restart(leader).await?;
    assert!((zxids[200]..=committed).contains(&cluster.server(leader)?.status().zxid));
    Ok(())
}
