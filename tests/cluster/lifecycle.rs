//! Starting and stopping a member that is embedded in a program.

use paddock_client::Client;
use paddock_server::Server;
use paddock_testkit::ReservedPort;

use crate::support::*;

#[tokio::test]
async fn a_shutdown_leaves_no_task() -> Result<()> {
    let mut cluster = start(3).await?;
    let client = connect(&cluster).await?;
    client.fair_lock("/lock").run(async |_| ()).await?;
    cluster.stop(cluster.leader().await).await?;

    client.close().await?;
    cluster.shutdown().await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    Ok(())
}

/// The clock is paused, so that no fail-over can begin while the shutdown ends.
#[tokio::test(start_paused = true)]
async fn a_leader_transfers_its_leadership_before_its_shutdown_returns() -> Result<()> {
    let mut cluster = start_in_memory(3).await?;
    let [leader, followers @ ..] = roles(&cluster).await;
    put(&connect(&cluster).await?, "/n", "").await?;

    let old_term = status_of(&cluster, leader).term;
    cluster.stop(leader).await?;
    assert_eq!(followers.map(|id| status_of(&cluster, id).term), [old_term + 1; 2]);
    Ok(())
}

#[tokio::test]
async fn a_shutdown_frees_the_data_directory_for_the_next_server() -> Result<()> {
    let data = tempfile::tempdir()?;
    for round in 1..=3 {
        let server = Server::start(config_in(data.path())).await?;
        soon(server.ready()).await?;
        let client = Client::connect(&server.connect_string()).await?;
        put(&client, &format!("/rounds/{round}"), "").await?;
        assert_eq!(child_count(&client, "/rounds").await, round);
        client.close().await?;
        server.shutdown().await;
    }
    Ok(())
}

#[tokio::test]
async fn a_snapshot_asked_for_before_the_bootstrap_does_no_harm() -> Result<()> {
    let data = tempfile::tempdir()?;
    let peer_ports = [ReservedPort::new()?, ReservedPort::new()?];
    let config = |id: u64| {
        config_in(data.path().join(id.to_string()))
            .id(id)
            .member(1, peer_ports[0].address().to_string())
            .member(2, peer_ports[1].address().to_string())
    };
    let first = Server::start(config(1)).await?;
    first.snapshot().await;
    let second = Server::start(config(2)).await?;
    soon(first.ready()).await?;
    first.shutdown().await;

    let first = Server::start(config(1)).await?;
    soon(first.ready()).await?;
    put(&Client::connect(&second.connect_string()).await?, "/formed", "").await?;
    until(async || first.digest() == second.digest()).await;
    Ok(())
}
