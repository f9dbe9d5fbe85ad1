//! Members whose data is emptied, reverted to an old copy, or damaged.
//!
//! Raft assumes that a member remembers its votes and the entries that it acknowledged. A member
//! that has forgotten them must rejoin as a newcomer or stop, or else committed writes could be
//! lost.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use paddock_server::{LocalCluster, NewCluster, Order, Server, ServerId, StorageError, Survivor};
use tempfile::TempDir;

use crate::support::machine::Machine;
use crate::support::*;

const FIRST_SEGMENT_IS_DAMAGED: &str = "log-0000000000000000\" is damaged";

fn folder(cluster: &LocalCluster, member: ServerId) -> PathBuf {
    data_dir_of(cluster, member).join("paddock")
}

async fn kill_and_empty(cluster: &mut LocalCluster, member: ServerId) -> Result<()> {
    cluster.kill(member).await?;
    Ok(fs::remove_dir_all(folder(cluster, member))?)
}

/// Copies a member's folder into a new data directory. A copy of a running member's folder is what
/// a crash would leave.
fn copy_folder(cluster: &LocalCluster, member: ServerId) -> Result<TempDir> {
    let copy = TempDir::new()?;
    copy_dir(&folder(cluster, member), &copy.path().join("paddock"))?;
    Ok(copy)
}

/// Kills a member, and replaces its folder with one from [`copy_folder`].
async fn kill_and_revert(
    cluster: &mut LocalCluster,
    member: ServerId,
    copy: &TempDir,
) -> Result<()> {
    kill_and_empty(cluster, member).await?;
    copy_dir(&copy.path().join("paddock"), &folder(cluster, member))
}

/// Restarts a member that must not run, and returns the error with which it stops.
async fn error_on_restart(cluster: &mut LocalCluster, member: ServerId) -> Result<String> {
    Ok(match cluster.restart(member).await {
        Ok(()) => soon(cluster.server(member)?.failed()).await.to_string(),
        Err(error) => error.to_string(),
    })
}

/// Flips one bit of `text` where it occurs in the first WAL segment of the member in `data_dir`.
fn flip_bit_in(data_dir: &Path, text: &str) -> Result<()> {
    let segment = data_dir.join("paddock/log").join(FIRST_SEGMENT);
    let mut bytes = fs::read(&segment)?;
    let at = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    bytes[at] ^= 1;
    Ok(fs::write(segment, bytes)?)
}

#[tokio::test]
async fn each_disk_can_be_replaced_as_soon_as_the_member_before_is_ready() -> Result<()> {
    let mut cluster = start(3).await?;
    let client = connect(&cluster).await?;
    put(&client, "/kept", "").await?;
    for id in [1, 2, 3, 1, 2, 3] {
        kill_and_empty(&mut cluster, id).await?;
        cluster.restart(id).await?;
        until_ready(&cluster, id).await?;
        let members = cluster.server(id)?.members().await.members;
        assert!(members.len() == 3 && members.iter().all(|member| member.votes), "{members:?}");
    }
    assert!(client.exists("/kept").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_reverted_follower_stops_with_the_reason_and_rejoins_once_emptied() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, reverted, other] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    converge(&cluster).await;
    let old_copy = copy_folder(&cluster, reverted)?;
    // With the third member down, the write commits only once this follower has it.
    cluster.kill(other).await?;
    put(&client, "/acknowledged", "").await?;
    kill_and_revert(&mut cluster, reverted, &old_copy).await?;
    assert_contains(error_on_restart(&mut cluster, reverted).await?, "an old copy");

    // The follower remembers what it was told, even when the leader that told it is down.
    cluster.kill(leader).await?;
    cluster.restart(other).await?;
    assert_contains(error_on_restart(&mut cluster, reverted).await?, "an old copy");

    fs::remove_dir_all(folder(&cluster, reverted))?;
    cluster.restart(reverted).await?;
    cluster.restart(leader).await?;
    until_ready(&cluster, reverted).await?;
    assert!(connect_to(&cluster, reverted).await?.exists("/acknowledged").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_reverted_member_elects_nobody_even_after_a_restart_of_all() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, reverted, behind] = roles(&cluster).await;
    cluster.stop(reverted).await?;
    let old_copy = copy_folder(&cluster, reverted)?;
    cluster.restart(reverted).await?;
    until_ready(&cluster, reverted).await?;

    cluster.kill(behind).await?;
    put(&connect_to(&cluster, leader).await?, "/acknowledged", "").await?;
    cluster.stop(leader).await?;
    kill_and_revert(&mut cluster, reverted, &old_copy).await?;

    cluster.restart(leader).await?;
    assert_contains(error_on_restart(&mut cluster, reverted).await?, "an old copy");
    cluster.restart(behind).await?;
    assert!(connect_to(&cluster, behind).await?.exists("/acknowledged").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_member_never_follows_a_leader_that_lacks_what_it_has_committed() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, reverted, behind] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    converge(&cluster).await;
    cluster.kill(behind).await?;
    let old_copy = copy_folder(&cluster, reverted)?;
    for _ in 0..20 {
        client.set("/", "acknowledged").await?;
    }

    // The only member that could notice the revert is cut off, so the other two start a second
    // history.
    cluster.isolate(leader)?;
    kill_and_revert(&mut cluster, reverted, &old_copy).await?;
    cluster.restart(reverted).await?;
    cluster.restart(behind).await?;
    connect_to(&cluster, behind).await?.set("/", "another history").await?;
    cluster.server(behind)?.manage(Order::TransferLeadership(Some(behind))).await?;
    cluster.kill(reverted).await?;

    cluster.heal();
    let cause = "lacks writes that the member";
    assert_contains(soon(cluster.server(leader)?.failed()).await, cause);
    assert_contains(error_on_restart(&mut cluster, leader).await?, cause);

    // The second history has the later term, but a recovery must not prefer it for that reason.
    cluster.kill(behind).await?;
    let survivors = [leader, reverted]
        .map(|id| Survivor { data_dir: data_dir_of(&cluster, id), log_dir: None });
    let new_data = TempDir::new()?;
    let recovered = NewCluster::new(new_data.path()).recover(&survivors).await;
    assert!(matches!(recovered, Err(StorageError::TwoHistories { .. })), "{recovered:?}");
    Ok(())
}

#[tokio::test]
async fn damage_to_the_last_write_is_refused_after_a_clean_stop() -> Result<()> {
    let data = TempDir::new()?;
    let start = || LocalCluster::builder(1).data_dir(data.path()).start();
    let cluster = start().await?;
    let client = connect(&cluster).await?;
    client.set("/", "the last write").await?;
    cluster.shutdown().await;

    flip_bit_in(&data.path().join("1"), "the last write")?;
    assert_contains(start().await.unwrap_err(), FIRST_SEGMENT_IS_DAMAGED);
    Ok(())
}

/// A damaged last record looks like a torn write until the member has noted that it was durable.
#[tokio::test]
async fn damage_to_the_last_write_is_refused_after_a_quiet_second_and_a_crash() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    client.set("/", "the last write").await?;
    until(async || {
        let crashed = copy_folder(&cluster, 1).unwrap();
        flip_bit_in(crashed.path(), "the last write").unwrap();
        match Server::start(config_in(crashed.path())).await {
            Ok(server) => {
                server.shutdown().await;
                false
            }
            Err(error) => error.to_string().contains(FIRST_SEGMENT_IS_DAMAGED),
        }
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_cluster_whose_members_were_all_emptied_waits_out_the_longest_lease() -> Result<()> {
    const SESSION: Duration = Duration::from_secs(120);
    let machine = Machine::default();
    let platform = machine.platform();
    // Only member 3 grants long sessions.
    let builder = LocalCluster::builder(3).configure(move |id, config| {
        let longest = if id == 3 { SESSION } else { SHORT_SESSION };
        config.session_timeouts(SHORT_SESSION..=longest).platform(platform.clone())
    });
    let mut cluster = builder.start().await?;

    // Member 1 is emptied long before the others, which grant the lock meanwhile.
    kill_and_empty(&mut cluster, 1).await?;
    cluster.isolate(1)?;
    cluster.restart(1).await?;
    machine.skip(2 * SESSION);
    let link = cluster.link().await?;
    let hosts = link.connect_string();
    let member_3 = hosts.rsplit(',').next().unwrap();
    let holder = machine.client().session_timeout(SESSION).connect(member_3).await?;
    let guard = holder.fair_lock("/lock").lock().await?;

    // The holder hears nothing of the new cluster that the empty members bootstrap.
    link.cut();
    kill_and_empty(&mut cluster, 2).await?;
    kill_and_empty(&mut cluster, 3).await?;
    cluster.heal();
    cluster.restart(2).await?;
    cluster.restart(3).await?;

    let closed_for_ms = |id| status_of(&cluster, id).closed_for_ms;
    until(async || cluster.ids().all(|id| closed_for_ms(id).is_some())).await;
    let shortest_ms = cluster.ids().filter_map(closed_for_ms).min().unwrap();
    assert!(Duration::from_millis(shortest_ms) > guard.time_left());
    assert!(guard.is_held());

    machine.skip(SESSION);
    let _second = connect(&cluster).await?.fair_lock("/lock").lock().await?;
    assert!(!guard.is_held());
    Ok(())
}

#[tokio::test]
async fn a_zookeeper_folder_that_cannot_be_listed_is_not_taken_for_empty() -> Result<()> {
    // Root may list anything, so a link that leads to itself stands in for a missing permission.
    let data = TempDir::new()?;
    std::os::unix::fs::symlink("version-2", data.path().join("version-2"))?;
    let error = Server::start(config_in(data.path())).await.unwrap_err();
    assert_contains(&error, "cannot list");
    assert_contains(&error, "version-2");
    Ok(())
}
