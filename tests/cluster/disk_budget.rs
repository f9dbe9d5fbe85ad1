//! A member's files stay within the budget in `docs/operations.md`, whoever is slow.

use std::pin::pin;
use std::time::Duration;

use paddock_client::{Client, CreateMode};
use paddock_server::{Config, Server};
use tokio::sync::Notify;

use crate::support::metered_disk::{MeteredDisk, MeteredDisks, write_until_purged};
use crate::support::*;

const MIB: u64 = 1 << 20;
const SNAPSHOT_AFTER_BYTES: u64 = 8 * MIB;

static MEGABYTE: [u8; 1_000_000] = [7; 1_000_000];

/// The budget for a tree of `tree` bytes, with the small interval of these tests. It is made of
/// three whole files, two intervals of log, the headroom, and three segments that are partly empty.
fn budget(tree: u64) -> u64 {
    3 * tree + 2 * tree.max(SNAPSHOT_AFTER_BYTES) + SNAPSHOT_AFTER_BYTES + 3 * 17 * MIB
}

/// A follower's log can also grow by the requests that were on their way when it became full.
fn followers_budget(tree: u64) -> u64 {
    budget(tree) + 32 * MIB
}

fn with_small_log(config: Config) -> Config {
    config.snapshot_after_bytes(SNAPSHOT_AFTER_BYTES)
}

#[track_caller]
fn assert_within(disk: &MeteredDisk, budget: u64) {
    let peak = disk.peak_bytes();
    assert!(peak <= budget, "{} MiB are used, of {} MiB", peak / MIB, budget / MIB);
}

/// Overwrites the root with a megabyte, `count` times.
async fn write_megabytes(client: &Client, count: u64) -> Result<()> {
    for _ in 0..count {
        soon(client.set("/", &MEGABYTE[..])).await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_with_a_slow_wal_fills_no_disk_and_catches_up_afterwards() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let disks = MeteredDisks::default();
    let cluster = disks.start_cluster(dir.path(), with_small_log).await?;
    let [leader, _, slow] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;

    let held = disks.of(slow).hold_writes("log-");
    for _ in 0..4 {
        write_megabytes(&client, 30).await?;
        disks.of(slow).pass_writes(2);
    }
    drop(held);
    converge(&cluster).await;
    assert_within(disks.of(leader), budget(MIB));
    assert_within(disks.of(slow), followers_budget(MIB));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_snapshot_transfer_and_a_slow_backup_fill_no_disk() -> Result<()> {
    const TREE_MEGABYTES: u64 = 12;
    let dir = tempfile::tempdir()?;
    let disks = MeteredDisks::default();
    let mut cluster = disks.start_cluster(dir.path(), with_small_log).await?;
    let [leader, _, slow] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    cluster.kill(slow).await?;
    for _ in 1..TREE_MEGABYTES {
        client.create("/n-", &MEGABYTE[..], CreateMode::Sequential).await?;
    }
    write_until_purged(&cluster, &client, MEGABYTE.len()).await;

    let held = disks.of(slow).hold_writes("incoming");
    cluster.restart(slow).await?;
    until(async || disks.of(slow).has_held_a_write()).await;

    // The backup's future is not polled again after its first part.
    let admin = Client::builder().admin(&address_of(&cluster, leader))?;
    let admin = admin.token(&std::fs::read_to_string(cluster.admin_token_path())?);
    let first_part = Notify::new();
    let mut backup = pin!(admin.backup(|_, _| {
        first_part.notify_one();
        Ok(())
    }));
    tokio::select! {
        biased;
        () = first_part.notified() => {}
        finished = &mut backup => finished?,
    }

    write_megabytes(&client, 130).await?;
    drop(held);
    converge(&cluster).await;
    assert_within(disks.of(leader), budget(TREE_MEGABYTES * MIB));
    assert_within(disks.of(slow), followers_budget(TREE_MEGABYTES * MIB));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_whose_snapshot_hangs_stops_taking_entries_and_holds_nobody_up() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let disks = MeteredDisks::default();
    let cluster = disks.start_cluster(dir.path(), with_small_log).await?;
    let [leader, _, slow] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;

    let held = disks.of(slow).hold_writes("snapshot");
    write_megabytes(&client, 130).await?;
    drop(held);
    converge(&cluster).await;
    assert_within(disks.of(leader), budget(MIB));
    assert_within(disks.of(slow), followers_budget(MIB));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_wait_for_a_leaders_snapshot_that_is_slower_than_they_are() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let disk = MeteredDisk::default();
    let config = with_small_log(config_in(dir.path())).platform(disk.platform());
    let server = Server::start(config).await?;
    let client = Client::connect(&server.connect_string()).await?;

    let held = disk.hold_writes("snapshot");
    let impatient = client.with_deadline(Duration::from_millis(500));
    while impatient.set("/", &MEGABYTE[..]).await.is_ok() {
        assert_within(&disk, budget(MIB));
    }
    drop(held);
    write_megabytes(&client, 10).await?;
    assert_within(&disk, budget(MIB));
    Ok(())
}
