//! Members that observe, join, leave, or come back with an empty disk.

use std::time::Duration;

use paddock_client::Client;
use paddock_server::{LocalCluster, Role, ServerId};

use crate::support::*;

async fn wipe(cluster: &mut LocalCluster, member: ServerId) -> Result<()> {
    cluster.kill(member).await?;
    std::fs::remove_dir_all(cluster.data_dir().join(member.to_string()))?;
    Ok(cluster.restart(member).await?)
}

async fn until_it_votes(cluster: &LocalCluster, member: ServerId) {
    let role = || cluster.server(member).unwrap().status().role;
    until(async || matches!(role(), Some(Role::Follower | Role::Leader))).await;
}

#[tokio::test]
async fn observers_serve_clients_and_never_count_towards_a_quorum() -> Result<()> {
    let mut cluster = LocalCluster::builder(5).observers(2).start().await?;
    let client = connect_to(&cluster, 5).await?;
    put(&client, "/a", "through an observer").await?;
    assert_eq!(text(&connect_to(&cluster, 4).await?, "/a").await?, "through an observer");

    let [leader, follower, _] = roles(&cluster).await;
    cluster.stop(leader).await?;
    client.set("/a", "two of three").await?;
    assert_eq!(cluster.server(5)?.status().role, Some(Role::Observer));
    cluster.kill(follower).await?;
    assert!(client.with_deadline(Duration::from_secs(1)).set("/a", "one of three").await.is_err());
    Ok(())
}

#[tokio::test]
async fn every_member_in_turn_can_lose_its_disk() -> Result<()> {
    let mut cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let (session, id) = (client.session_id(), client.cluster_id());
    for member in cluster.ids() {
        put(&client, &format!("/kept/{member}"), "").await?;
        wipe(&mut cluster, member).await?;
        until_it_votes(&cluster, member).await;
        // Its vote counts once the change is committed, which a later write shows.
        client.set("/kept", "").await?;
    }
    assert_eq!(client.children("/kept").await?, ["1", "2", "3"]);
    assert_eq!((client.session_id(), client.cluster_id()), (session, id));
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_member_that_lost_its_disk_neither_votes_nor_starts_a_second_cluster() -> Result<()> {
    let mut cluster = start(3).await?;
    cluster.kill(3).await?;
    put(&connect(&cluster).await?, "/kept", "").await?;
    // Only member 2 has the write now, so 1 and 3 must not make a quorum.
    cluster.kill(2).await?;
    wipe(&mut cluster, 1).await?;
    cluster.restart(3).await?;
    let impatient = Client::builder().connect_timeout(Duration::from_secs(2));
    assert!(impatient.connect(&cluster.connect_string()).await.is_err());

    cluster.restart(2).await?;
    until_it_votes(&cluster, 1).await;
    assert!(connect_to(&cluster, 1).await?.exists("/kept").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_single_node_grows_into_the_cluster_that_its_configuration_lists() -> Result<()> {
    let data = tempfile::tempdir()?;
    let alone = LocalCluster::builder(1).data_dir(data.path()).start().await?;
    put(&connect(&alone).await?, "/kept", "").await?;
    alone.shutdown().await;

    let mut cluster = soon(LocalCluster::builder(3).data_dir(data.path()).start()).await?;
    until_it_votes(&cluster, 2).await;
    until_it_votes(&cluster, 3).await;
    put(&connect(&cluster).await?, "/later", "").await?;
    cluster.kill(1).await?;
    assert!(connect(&cluster).await?.exists("/kept").await?.is_some());
    Ok(())
}
