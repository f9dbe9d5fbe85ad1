//! Members whose data is replaced, reverted or damaged.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use paddock_client::Client;
use paddock_server::{
    Config, LocalCluster, NewCluster, Order, Server, ServerId, StorageError, Survivor,
};

use crate::support::faults::Machine;
use crate::support::*;

fn folder(cluster: &LocalCluster, member: ServerId) -> PathBuf {
    cluster.data_dir().join(format!("{member}/paddock"))
}

async fn empty(cluster: &mut LocalCluster, member: ServerId) -> Result<()> {
    cluster.kill(member).await?;
    Ok(fs::remove_dir_all(folder(cluster, member))?)
}

/// Kills a member, and puts `copy` in the place of its folder.
async fn revert(cluster: &mut LocalCluster, member: ServerId, copy: &Path) -> Result<()> {
    empty(cluster, member).await?;
    copy_dir(copy, &folder(cluster, member))
}

/// Starts a member, and returns why it refuses to run.
async fn refusal(cluster: &mut LocalCluster, member: ServerId) -> Result<String> {
    Ok(match cluster.restart(member).await {
        Ok(()) => soon(cluster.server(member)?.failed()).await.to_string(),
        Err(error) => error.to_string(),
    })
}

/// Flips one bit of `text` in the first segment of the log in this folder.
fn flip_bit_in(folder: &Path, text: &str) -> Result<()> {
    let segment = folder.join("log/log-0000000000000000");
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
    for member in cluster.ids().chain(cluster.ids()) {
        empty(&mut cluster, member).await?;
        cluster.restart(member).await?;
        soon(cluster.server(member)?.ready()).await?;
        let members = cluster.server(member)?.members().await.members;
        assert!(members.len() == 3 && members.iter().all(|one| one.votes), "{members:?}");
    }
    assert!(client.exists("/kept").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_follower_that_was_put_back_stops_with_the_reason_and_rejoins_empty() -> Result<()> {
    let (mut cluster, copy) = (start(3).await?, tempfile::tempdir()?);
    let [leader, follower, other] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    converge(&cluster).await;
    copy_dir(&folder(&cluster, follower), &copy.path().join("old"))?;
    // With the third member away, the write is acknowledged only once the follower has it.
    cluster.kill(other).await?;
    put(&client, "/acknowledged", "").await?;
    revert(&mut cluster, follower, &copy.path().join("old")).await?;
    assert!(refusal(&mut cluster, follower).await?.contains("an old copy"));

    // It remembers that, even when the member that knew is away.
    cluster.kill(leader).await?;
    cluster.restart(other).await?;
    assert!(refusal(&mut cluster, follower).await?.contains("an old copy"));

    fs::remove_dir_all(folder(&cluster, follower))?;
    cluster.restart(follower).await?;
    cluster.restart(leader).await?;
    soon(cluster.server(follower)?.ready()).await?;
    assert!(connect_to(&cluster, follower).await?.exists("/acknowledged").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_reverted_member_elects_nobody_even_after_a_restart_of_all() -> Result<()> {
    let (mut cluster, copy) = (start(3).await?, tempfile::tempdir()?);
    let [leader, reverted, behind] = roles(&cluster).await;
    cluster.stop(reverted).await?;
    copy_dir(&folder(&cluster, reverted), &copy.path().join("old"))?;
    cluster.restart(reverted).await?;
    soon(cluster.server(reverted)?.ready()).await?;
    cluster.kill(behind).await?;
    put(&connect_to(&cluster, leader).await?, "/acknowledged", "").await?;
    cluster.stop(leader).await?;
    revert(&mut cluster, reverted, &copy.path().join("old")).await?;

    cluster.restart(leader).await?;
    assert!(refusal(&mut cluster, reverted).await?.contains("an old copy"));
    cluster.restart(behind).await?;
    assert!(connect_to(&cluster, behind).await?.exists("/acknowledged").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_member_never_follows_a_leader_that_lacks_what_it_has_committed() -> Result<()> {
    let (mut cluster, copy) = (start(3).await?, tempfile::tempdir()?);
    let [leader, reverted, behind] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    converge(&cluster).await;
    cluster.kill(behind).await?;
    copy_dir(&folder(&cluster, reverted), &copy.path().join("old"))?;
    for _ in 0..20 {
        client.set("/", "acknowledged").await?;
    }
    // The only member that could know of the revert is out of reach until the harm is done.
    cluster.isolate(leader)?;
    revert(&mut cluster, reverted, &copy.path().join("old")).await?;
    cluster.restart(reverted).await?;
    cluster.restart(behind).await?;
    connect_to(&cluster, behind).await?.set("/", "another history").await?;
    cluster.server(behind)?.manage(Order::TransferLeadership(Some(behind))).await?;
    cluster.kill(reverted).await?;
    cluster.heal();
    let error = soon(cluster.server(leader)?.failed()).await.to_string();
    assert!(error.contains("lacks writes that the member"), "{error}");
    assert!(refusal(&mut cluster, leader).await?.contains("lacks writes that the member"));

    // The other history has the later term, and must not be chosen for that.
    cluster.kill(behind).await?;
    let survivors = [leader, reverted]
        .map(|id| Survivor { data_dir: cluster.data_dir().join(id.to_string()), log_dir: None });
    let recovered = NewCluster::new(copy.path()).recover(&survivors).await;
    assert!(matches!(recovered, Err(StorageError::TwoHistories { .. })), "{recovered:?}");
    Ok(())
}

#[tokio::test]
async fn damage_to_the_last_write_is_refused_after_a_clean_stop() -> Result<()> {
    let data = tempfile::tempdir()?;
    let start = || LocalCluster::builder(1).data_dir(data.path()).start();
    let cluster = start().await?;
    let client = connect(&cluster).await?;
    client.set("/", "the last write").await?;
    cluster.shutdown().await;
    flip_bit_in(&data.path().join("1/paddock"), "the last write")?;
    let error = start().await.unwrap_err().to_string();
    assert!(error.contains("log-0000000000000000\" is damaged"), "{error}");
    Ok(())
}

#[tokio::test]
async fn damage_to_the_last_write_is_refused_after_a_quiet_second_and_a_crash() -> Result<()> {
    let (cluster, copies) = (start(1).await?, tempfile::tempdir()?);
    let client = connect(&cluster).await?;
    client.set("/", "the last write").await?;
    // A copy of a running member's folder is what a crash would leave.
    let crashed = copies.path().join("paddock");
    until(async || {
        fs::remove_dir_all(&crashed).ok();
        copy_dir(&folder(&cluster, 1), &crashed).unwrap();
        flip_bit_in(&crashed, "the last write").unwrap();
        let config = Config::new(copies.path()).client_address("127.0.0.1:0");
        match Server::start(config).await {
            Ok(server) => server.shutdown().await,
            Err(error) => return error.to_string().contains("log-0000000000000000\" is damaged"),
        }
        false
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_cluster_whose_members_were_all_emptied_waits_out_the_longest_lease() -> Result<()> {
    const SESSION: Duration = Duration::from_secs(120);
    let machine = Machine::default();
    let platform = machine.platform();
    // Only the third member grants long sessions.
    let builder = LocalCluster::builder(3).configure(move |id, config| {
        let longest = if id == 3 { SESSION } else { SHORT_SESSION };
        config.session_timeouts(SHORT_SESSION..=longest).platform(platform.clone())
    });
    let mut cluster = builder.start().await?;

    // The first member is emptied long before the others, which grant the lock meanwhile.
    empty(&mut cluster, 1).await?;
    cluster.isolate(1)?;
    cluster.restart(1).await?;
    machine.skip(2 * SESSION);
    let link = cluster.link().await?;
    let holder = Client::builder().platform(machine.platform()).session_timeout(SESSION);
    let holder = holder.connect(link.connect_string().rsplit(',').next().unwrap()).await?;
    let guard = holder.fair_lock("/lock").lock().await?;
    link.cut();
    empty(&mut cluster, 2).await?;
    empty(&mut cluster, 3).await?;
    cluster.heal();
    cluster.restart(2).await?;
    cluster.restart(3).await?;

    let closed_for = |id| cluster.server(id).unwrap().status().closed_for_ms;
    until(async || cluster.ids().all(|id| closed_for(id).is_some())).await;
    let shortest = cluster.ids().filter_map(closed_for).min().unwrap();
    assert!(Duration::from_millis(shortest) > guard.time_left() && guard.is_held());
    machine.skip(SESSION);
    let _second = connect(&cluster).await?.fair_lock("/lock").lock().await?;
    assert!(!guard.is_held());
    Ok(())
}

#[tokio::test]
async fn a_zookeeper_folder_that_cannot_be_listed_is_not_taken_for_empty() -> Result<()> {
    // Root may list anything, so a link that leads to itself stands for a missing permission.
    let data = tempfile::tempdir()?;
    std::os::unix::fs::symlink("version-2", data.path().join("version-2"))?;
    let config = Config::new(data.path()).client_address("127.0.0.1:0");
    let error = Server::start(config).await.unwrap_err().to_string();
    assert!(error.contains("cannot list") && error.contains("version-2"), "{error}");
    Ok(())
}
