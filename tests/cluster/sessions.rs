//! Sessions, and writes that happen exactly once, through lost connections and elections.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use paddock_client::{Client, ConnectionState, CreateMode, Error, Outcome, SessionEvent};
use paddock_proto::ConnectRequest;
use paddock_proto::request::{CreateFlags, Read};

use crate::support::raw::{Raw, create, lookup};
use crate::support::*;

const BRIEF: Duration = Duration::from_millis(300);

#[tokio::test]
async fn a_session_moves_to_another_member_with_its_nodes() -> Result<()> {
    let mut cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let node = client.create("/mine", "", CreateMode::Ephemeral).await?;
    for _ in 0..3 {
        let ConnectionState::Connected(address) = client.state() else { panic!("not connected") };
        let is_it = |id: &u64| cluster.server(*id).unwrap().connect_string() == address.to_string();
        let member = cluster.ids().find(is_it).unwrap();
        cluster.kill(member).await?;
        assert_eq!(client.exists("/mine").await?, Some(node.stat));
        cluster.restart(member).await?;
        soon(cluster.server(member)?.ready()).await?;
    }
    assert_eq!(client.session_id(), node.stat.ephemeral_owner);
    Ok(())
}

#[tokio::test]
async fn a_stock_client_of_a_surviving_member_sees_an_election_as_a_pause() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let mut raw = Raw::open(&cluster.server(follower)?.connect_string()).await?;
    raw.call(create("/q", CreateFlags::PERSISTENT)).await?;
    for xid in 0..200 {
        raw.send(xid, create("/q/", CreateFlags::SEQUENTIAL)).await?;
        if xid == 100 {
            cluster.kill(leader).await?;
        }
    }
    for xid in 0..200 {
        let reply = raw.receive().await?;
        assert!(reply.body.ends_with(format!("/q/{xid:010}").as_bytes()), "{reply:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_session_expires_no_sooner_than_its_timeout_after_its_last_request() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let observer = connect_to(&cluster, leader).await?;
    let request =
        ConnectRequest { timeout_ms: SHORT_SESSION.as_millis() as i32, ..Default::default() };
    let mut raw = Raw::handshake(&cluster.server(follower)?.connect_string(), &request).await?;
    for path in ["/a", "/b"] {
        raw.call(create(path, CreateFlags::EPHEMERAL)).await?;
    }
    let (_, deleted) = observer.watch_exists("/a").await?;

    // Local reads alone must keep it alive for longer than its timeout.
    let (opened, mut last_request) = (Instant::now(), Instant::now());
    until(async || {
        last_request = Instant::now();
        assert_eq!(raw.code(Read::Exists(lookup("/a", false))).await.unwrap(), 0);
        opened.elapsed() > SHORT_SESSION
    })
    .await;
    soon(deleted).await?;
    assert!(last_request.elapsed() >= SHORT_SESSION);
    assert_eq!(observer.local_reads().exists("/b").await?, None);
    assert!(raw.is_closed_next().await);
    Ok(())
}

#[tokio::test]
async fn writes_whose_replies_were_lost_happen_once() -> Result<()> {
    let mut cluster = start(3).await?;
    let (link, observer) = (cluster.link().await?, connect(&cluster).await?);
    let client = Client::connect(&link.connect_string()).await?;
    for (parent, kills_leader) in [("/a", false), ("/b", true)] {
        put(&client, parent, "").await?;
        link.cut_replies();
        let (writer, prefix) = (client.clone(), format!("{parent}/"));
        let creates = tokio::spawn(async move {
            try_join_all((0..20).map(|_| writer.create(&prefix, "", CreateMode::Sequential))).await
        });
        until(async || count(&observer, parent).await == 20).await;
        if kills_leader {
            cluster.kill(cluster.leader().await).await?;
        }
        link.reset();
        link.restore();

        let paths = soon(creates).await??.into_iter().map(|created| created.path);
        assert!(paths.eq((0..20).map(|number| format!("{parent}/{number:010}"))));
        assert_eq!(count(&observer, parent).await, 20);
    }
    Ok(())
}

#[tokio::test]
async fn a_deadline_says_whether_the_write_can_still_happen() -> Result<()> {
    let cluster = start(1).await?;
    let (client, link) = connect_by_link(&cluster).await?;
    let hasty = client.with_deadline(BRIEF);

    link.cut();
    assert_eq!(
        hasty.create("/sent", "", CreateMode::Persistent).await,
        Err(Error::Deadline(Outcome::Unknown))
    );
    assert_eq!(hasty.get("/sent").await, Err(Error::Deadline(Outcome::NoEffect)));
    link.reset();
    until(async || client.state() == ConnectionState::Reconnecting).await;
    assert_eq!(
        hasty.create("/unsent", "", CreateMode::Persistent).await,
        Err(Error::Deadline(Outcome::NoEffect))
    );

    link.restore();
    assert_eq!(client.children("/").await?, ["sent", "zookeeper"]);
    Ok(())
}

#[tokio::test]
async fn an_expiry_is_reported_and_the_handle_goes_on_in_a_new_session() -> Result<()> {
    let cluster = start(3).await?;
    let (client, link) = connect_by_link(&cluster).await?;
    let (old, pinned, mut events) = (client.session_id(), client.this_session(), client.events());
    client.create("/mine", "", CreateMode::Ephemeral).await?;

    link.cut();
    let mut write = begin(client.set("/mine", "")).await;
    assert!(tokio::time::timeout(BRIEF, &mut write).await.is_err());
    cluster.expire_session(old).await?;
    link.reset();
    link.restore();

    assert_eq!(soon(write).await, Err(Error::SessionEnded(Outcome::Unknown)));
    assert_eq!(client.exists("/mine").await?, None);
    assert_eq!(pinned.exists("/mine").await, Err(Error::SessionEnded(Outcome::NoEffect)));
    assert_ne!(client.session_id(), old);
    for expected in [
        SessionEvent::Disconnected,
        SessionEvent::Expired(old),
        SessionEvent::NewSession(client.session_id()),
    ] {
        assert_eq!(events.recv().await, Some(expected));
    }
    Ok(())
}

#[tokio::test]
async fn closing_finishes_earlier_calls_and_ends_every_clone() -> Result<()> {
    let cluster = start(1).await?;
    let (client, observer) = (connect(&cluster).await?, connect(&cluster).await?);
    let (clone, mut events) = (client.clone(), client.events());
    client.create("/mine", "", CreateMode::Ephemeral).await?;
    let earlier = begin(clone.create("/kept", "", CreateMode::Persistent)).await;

    client.close().await?;
    earlier.await?;
    assert_eq!(observer.children("/").await?, ["kept", "zookeeper"]);
    assert_eq!(clone.get("/kept").await, Err(Error::SessionEnded(Outcome::NoEffect)));
    assert_eq!(
        (clone.state(), events.recv().now_or_never()),
        (ConnectionState::Closed, Some(None))
    );
    Ok(clone.close().await?)
}

#[tokio::test]
async fn dropping_the_last_handle_closes_the_session() -> Result<()> {
    let cluster = start(1).await?;
    // It is longer than the wait below, so an expiry cannot pass for a close.
    let client = Client::builder()
        .session_timeout(Duration::from_secs(60))
        .connect(&cluster.connect_string())
        .await?;
    assert_eq!(cluster.server(1)?.status().sessions, 1);
    drop(client);
    until(async || cluster.server(1).unwrap().status().sessions == 0).await;
    Ok(())
}
