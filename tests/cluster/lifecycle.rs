//! Embedding a member: starting, handing over and stopping.

use paddock_client::Client;
use paddock_server::{Config, Role, Server};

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

#[tokio::test]
async fn a_leader_that_shuts_down_has_a_successor_already() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, ..] = roles(&cluster).await;
    put(&connect(&cluster).await?, "/n", "").await?;
    cluster.stop(leader).await?;
    let roles: Vec<_> =
        cluster.ids().filter_map(|id| cluster.server(id).ok()?.status().role).collect();
    assert!(roles.contains(&Role::Leader), "{roles:?}");
    Ok(())
}

#[tokio::test]
async fn an_embedded_server_frees_its_data_for_the_next() -> Result<()> {
    let data = tempfile::tempdir()?;
    let config = Config::new(data.path()).client_address("127.0.0.1:0");
    for round in 0..3 {
        let server = Server::start(config.clone()).await?;
        soon(server.ready()).await?;
        let client = Client::connect(&server.connect_string()).await?;
        put(&client, &format!("/rounds/{round}"), "").await?;
        assert_eq!(count(&client, "/rounds").await, round + 1);
        client.close().await?;
        server.shutdown().await;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_snapshot_asked_for_before_the_cluster_forms_does_no_harm() -> Result<()> {
    // No other test uses this address, so its ports stay free while a member is down.
    let ports = [(); 2].map(|()| std::net::TcpListener::bind("127.0.7.1:0").unwrap());
    let [one, two] = ports.map(|port| port.local_addr().unwrap().to_string());
    let data = tempfile::tempdir()?;
    let config = |id: u64| {
        let config = Config::new(data.path().join(id.to_string())).id(id);
        config.client_address("127.0.0.1:0").member(1, &one).member(2, &two)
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
