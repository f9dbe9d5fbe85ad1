//! Elections among members whose disks are slow or hung, or who are far apart.

use std::time::Duration;

use futures_util::poll;

use crate::support::machine::{Fsyncs, Machine, start_on, start_on_machines};
use crate::support::*;

/// This is longer than an election timeout, and than the limit on an answer, of a fast cluster.
const SLOW: Fsyncs = Fsyncs::Take(Duration::from_millis(1300));

#[tokio::test]
async fn a_killed_leader_is_replaced_although_the_election_needs_a_slow_disk() -> Result<()> {
    let (mut cluster, machines) = start_on_machines().await?;
    let [leader, slow, quick] = roles(&cluster).await;
    let client = connect_with_timeout(&address_of(&cluster, quick), LONG_SESSION).await?;
    converge(&cluster).await;
    let term = status_of(&cluster, quick).term;

    machines.of(slow).set_fsyncs(SLOW);
    cluster.kill(leader).await?;
    client.set("/", "").await?;
    // A second term is allowed for two campaigns that cross.
    assert!(status_of(&cluster, quick).term <= term + 2);
    Ok(())
}

#[tokio::test]
async fn a_transfer_waits_for_the_successors_slow_disk() -> Result<()> {
    let (cluster, machines) = start_on_machines().await?;
    let [leader, ..] = roles(&cluster).await;
    let client = connect_with_timeout(&address_of(&cluster, leader), LONG_SESSION).await?;

    machines.set_fsyncs(Fsyncs::Take(Duration::from_millis(700)));
    client.set("/", "the first slow fsync might be an outlier").await?;
    client.set("/", "the second is not").await?;
    assert!(cluster.server(leader)?.hand_over().await);
    client.set("/", "").await?;
    assert_ne!(soon(cluster.leader()).await, leader);
    Ok(())
}

#[tokio::test]
async fn a_slow_follower_gets_the_entries_after_a_snapshot_although_nobody_writes() -> Result<()> {
    let (mut cluster, machines) = start_on_machines().await?;
    let [leader, behind, other] = roles(&cluster).await;
    cluster.kill(behind).await?;
    let client = connect_to(&cluster, leader).await?;
    let first_segment = data_dir_of(&cluster, leader).join("paddock/log").join(FIRST_SEGMENT);
    until(async || {
        cluster.server(leader).unwrap().snapshot().await;
        client.set("/", [7; 20_000]).await.is_ok() && !first_segment.exists()
    })
    .await;
    client.close().await?;
    cluster.kill(other).await?;
    cluster.kill(leader).await?;

    // The next leader commits nothing, not even its first entry, without this follower.
    machines.of(behind).set_fsyncs(Fsyncs::Take(Duration::from_millis(50)));
    cluster.restart(behind).await?;
    cluster.restart(leader).await?;
    until_ready(&cluster, behind).await
}

#[tokio::test]
async fn a_leader_whose_disk_hangs_gives_way() -> Result<()> {
    let (cluster, machines) = start_on_machines().await?;
    let [leader, follower, _] = roles(&cluster).await;
    let client = connect_with_timeout(&address_of(&cluster, follower), LONG_SESSION).await?;

    machines.of(leader).set_fsyncs(Fsyncs::Stall);
    // Writes go on throughout, so the followers' logs never stand still by themselves.
    until(async || {
        client.set("/", "").await.unwrap();
        soon(cluster.leader()).await != leader
    })
    .await;
    client.set("/", "").await?;

    machines.of(leader).set_fsyncs(Fsyncs::Work);
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn followers_that_are_far_apart_replace_a_leader_whose_heartbeats_keep_coming() -> Result<()>
{
    // The lowest server bootstraps the cluster, and so is its first leader.
    let far = || Machine::with_round_trip(Duration::from_millis(200));
    let (cluster, machines) = start_on([Machine::default(), far(), far()]).await?;
    assert_eq!(soon(cluster.leader()).await, 1);
    let client = connect_with_timeout(&address_of(&cluster, 2), LONG_SESSION).await?;

    machines.of(1).set_fsyncs(Fsyncs::Stall);
    client.set("/", "").await?;
    until(async || soon(cluster.leader()).await != 1).await;
    client.set("/", "").await?;
    Ok(())
}

#[tokio::test]
async fn a_follower_that_campaigns_acknowledges_no_entry_before_its_fsync() -> Result<()> {
    let (cluster, machines) = start_on_machines().await?;
    let [leader, followers @ ..] = roles(&cluster).await;
    let members = admin(&cluster)?.members().await?.members;
    let address = members.into_iter().find(|member| member.id == leader).unwrap().address.unwrap();
    let mut clients = Vec::new();
    for member in [leader, followers[0], followers[1]] {
        clients.push(connect_with_timeout(&address_of(&cluster, member), LONG_SESSION).await?);
    }
    converge(&cluster).await;

    for follower in followers {
        machines.of(follower).set_fsyncs(Fsyncs::Stall);
        machines.of(follower).be_refused_by(&address);
    }
    // The followers' own writes get stuck, so they dial the leader again, are refused, and
    // campaign.
    let mut writes = Vec::new();
    for client in &clients {
        writes.push(begin(client.set("/", "on one disk only")).await);
    }
    throughout(Duration::from_secs(4), async || assert!(poll!(&mut writes[0]).is_pending())).await;

    machines.set_fsyncs(Fsyncs::Work);
    for follower in followers {
        machines.of(follower).stop_being_refused_after(0);
    }
    for write in writes {
        write.await?;
    }
    Ok(())
}
