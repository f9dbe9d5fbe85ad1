//! Elections among members whose disks are slow or hung. The harness also has far links.

use std::time::Duration;

use crate::support::machine::{Fsyncs, start_on_machines};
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
