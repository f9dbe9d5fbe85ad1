//! Host names that move to new addresses, and addresses that lead to the wrong cluster.

use std::collections::VecDeque;

use paddock_client::{Client, CreateMode, SessionEvent};

use crate::support::machine::{Machine, with_three_named_members};
use crate::support::*;

#[tokio::test]
async fn names_are_resolved_again_at_each_attempt_and_one_that_fails_is_skipped() -> Result<()> {
    let cluster = start(1).await?;
    let old_link = cluster.link().await?;
    let new_link = cluster.link().await?;
    let machine = Machine::default();
    machine.point("paddock:2181", &old_link.connect_string());
    let client = machine.client().connect("nowhere,paddock").await?;
    let created = client.create("/mine", "", CreateMode::Ephemeral).await?;

    machine.point("paddock:2181", &new_link.connect_string());
    drop(old_link);
    assert_eq!(client.exists("/mine").await?, Some(created.stat));
    Ok(())
}

#[tokio::test]
async fn members_and_clients_follow_names_to_new_addresses() -> Result<()> {
    let data = tempfile::tempdir()?;
    let machine = Machine::default();
    let start = async |id: u64| {
        let config = with_three_named_members(config_in(data.path().join(id.to_string())));
        machine.start_named(id, config).await
    };
    let mut servers = VecDeque::from([start(1).await?, start(2).await?, start(3).await?]);
    let client = machine.client().connect("unknown:2181,m1:2181,m2:2181,m3:2181").await?;
    let session = client.session_id();

    for id in 1..=3 {
        servers.pop_front().unwrap().shutdown().await;
        let moved = start(id).await?;
        soon(moved.ready()).await?;
        servers.push_back(moved);
        put(&client, &format!("/moved/{id}"), "").await?;
    }
    assert_eq!(client.session_id(), session);
    Ok(())
}

#[tokio::test]
async fn an_unrelated_cluster_is_reported_and_never_joined() -> Result<()> {
    let own = start(1).await?;
    let link = own.link().await?;
    let machine = Machine::default();
    machine.point("a:1", &link.connect_string());
    let client = machine.client().session_timeout(SHORT_SESSION).connect("a:1,b:1").await?;
    let session = client.session_id();
    let guard = client.fair_lock("/lock").lock().await?;
    let mut events = client.events();

    let unrelated = start(1).await?;
    machine.point("b:1", &unrelated.connect_string());
    let report = SessionEvent::OtherCluster {
        server: unrelated.connect_string().parse()?,
        cluster: connect(&unrelated).await?.cluster_id(),
    };

    // The client tries the unrelated cluster, and then finds its own again.
    link.reset();
    assert_eq!(soon(events.recv()).await, Some(SessionEvent::Disconnected));
    assert_eq!(soon(events.recv()).await, Some(report.clone()));
    assert!(matches!(soon(events.recv()).await, Some(SessionEvent::Reconnected(_))));
    assert!(guard.is_held());

    // The client opens no session there even when nothing else can be reached.
    drop(link);
    assert_eq!(soon(events.recv()).await, Some(SessionEvent::Disconnected));
    assert_eq!(soon(events.recv()).await, Some(report));
    throughout(2 * SHORT_SESSION, async || assert_eq!(client.session_id(), session)).await;
    assert!(!guard.is_held());
    Ok(())
}

#[tokio::test]
async fn a_holder_whose_member_is_replaced_by_an_unrelated_one_hears_at_once() -> Result<()> {
    let mut cluster = start(1).await?;
    let hosts = cluster.connect_string();
    let holder = connect_with_timeout(&hosts, LONG_SESSION).await?;
    let follows_any = Client::builder()
        .session_timeout(SHORT_SESSION)
        .follow_any_cluster()
        .connect(&hosts)
        .await?;
    let guard = holder.fair_lock("/lock").lock().await?;
    let old_id = holder.cluster_id();
    let mut events = holder.events();

    cluster.kill(1).await?;
    std::fs::remove_dir_all(data_dir_of(&cluster, 1))?;
    cluster.restart(1).await?;
    while !matches!(soon(events.recv()).await.unwrap(), SessionEvent::OtherCluster { .. }) {}
    assert!(!guard.is_held());

    until(async || follows_any.cluster_id() != old_id).await;
    assert_eq!(holder.cluster_id(), old_id);
    Ok(())
}
