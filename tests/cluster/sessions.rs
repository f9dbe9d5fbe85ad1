//! Sessions, and writes that happen exactly once, through lost connections and elections.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use paddock_client::{ConnectionState, CreateMode, Error, Outcome, SessionEvent};
use paddock_proto::request::{CreateFlags, Read};
use paddock_testkit::RawClient;
use paddock_testkit::requests::{create, lookup};

use crate::support::*;

/// A time that is ample for a request to be sent.
const BRIEF: Duration = Duration::from_millis(300);

#[tokio::test]
async fn a_session_moves_to_another_member_with_its_ephemeral_znodes() -> Result<()> {
    let mut cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let created = client.create("/mine", "", CreateMode::Ephemeral).await?;
    for _ in 0..3 {
        let ConnectionState::Connected(address) = client.state() else { panic!("not connected") };
        let member =
            cluster.ids().find(|id| address_of(&cluster, *id) == address.to_string()).unwrap();
        cluster.kill(member).await?;
        assert_eq!(client.exists("/mine").await?, Some(created.stat));
        cluster.restart(member).await?;
        until_ready(&cluster, member).await?;
    }
    assert_eq!(client.session_id(), created.stat.ephemeral_owner);
    Ok(())
}

#[tokio::test]
async fn a_stock_client_of_a_surviving_member_sees_an_election_as_a_pause() -> Result<()> {
    const WRITES: u32 = 200;
    let mut cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let mut raw = RawClient::open(&address_of(&cluster, follower)).await?;
    raw.call(create("/q", CreateFlags::PERSISTENT)).await?;
    for number in 0..WRITES {
        raw.queue(create("/q/", CreateFlags::SEQUENTIAL));
        raw.flush().await?;
        if number == WRITES / 2 {
            cluster.kill(leader).await?;
        }
    }
    for number in 0..WRITES {
        let reply = raw.receive().await?;
        assert!(reply.body.ends_with(format!("/q/{number:010}").as_bytes()), "{reply:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_session_expires_no_sooner_than_its_timeout_after_its_last_request() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let witness = connect_to(&cluster, leader).await?;
    let mut raw = raw_with_short_session(&cluster, follower).await?;
    for path in ["/a", "/b"] {
        raw.call(create(path, CreateFlags::EPHEMERAL)).await?;
    }
    let (_, a_is_deleted) = witness.watch_exists("/a").await?;

    // Reads that the follower answers by itself must touch the session too.
    let mut last_request = Instant::now();
    throughout(SHORT_SESSION, async || {
        last_request = Instant::now();
        assert_eq!(raw.code(Read::Exists(lookup("/a"))).await.unwrap(), 0);
    })
    .await;

    soon(a_is_deleted).await?;
    assert!(last_request.elapsed() >= SHORT_SESSION);
    // All of a session's znodes go in one step.
    assert_eq!(witness.local_reads().exists("/b").await?, None);
    assert!(raw.is_closed_next().await);
    Ok(())
}

#[tokio::test]
async fn writes_whose_replies_were_lost_happen_once() -> Result<()> {
    const WRITES: u32 = 20;
    let mut cluster = start(3).await?;
    let (client, link) = connect_by_link(&cluster).await?;
    let witness = connect(&cluster).await?;
    for (parent, kills_leader) in [("/a", false), ("/b", true)] {
        put(&client, parent, "").await?;
        link.cut_replies();
        let writer = client.clone();
        let creates = tokio::spawn(async move {
            let prefix = format!("{parent}/");
            let creates = (0..WRITES).map(|_| writer.create(&prefix, "", CreateMode::Sequential));
            try_join_all(creates).await
        });
        until_children(&witness, parent, WRITES).await;
        if kills_leader {
            cluster.kill(cluster.leader().await).await?;
        }
        link.reset();
        link.restore();

        let paths = soon(creates).await??.into_iter().map(|created| created.path);
        assert!(paths.eq((0..WRITES).map(|number| format!("{parent}/{number:010}"))));
        assert_eq!(child_count(&witness, parent).await, WRITES);
    }
    Ok(())
}

#[tokio::test]
async fn a_missed_deadline_says_whether_the_write_can_still_happen() -> Result<()> {
    let cluster = start(1).await?;
    let (client, link) = connect_by_link(&cluster).await?;
    let impatient = client.with_deadline(BRIEF);

    // The client does not know yet that the link is cut, so it sends the write.
    link.cut();
    let sent = impatient.create("/sent", "", CreateMode::Persistent).await;
    assert_eq!(sent, Err(Error::Deadline(Outcome::Unknown)));
    assert_eq!(impatient.get("/sent").await, Err(Error::Deadline(Outcome::NoEffect)));

    link.reset();
    until(async || client.state() == ConnectionState::Reconnecting).await;
    let unsent = impatient.create("/unsent", "", CreateMode::Persistent).await;
    assert_eq!(unsent, Err(Error::Deadline(Outcome::NoEffect)));

    link.restore();
    assert_eq!(client.children("/").await?, ["sent", "zookeeper"]);
    Ok(())
}

#[tokio::test]
async fn an_expiry_is_reported_and_the_handle_goes_on_in_a_new_session() -> Result<()> {
    let cluster = start(3).await?;
    let (client, link) = connect_by_link(&cluster).await?;
    let old_session = client.session_id();
    let pinned = client.this_session();
    let mut events = client.events();
    client.create("/mine", "", CreateMode::Ephemeral).await?;

    link.cut();
    let mut write = begin(client.set("/mine", "")).await;
    assert!(tokio::time::timeout(BRIEF, &mut write).await.is_err());
    cluster.expire_session(old_session).await?;
    link.reset();
    link.restore();

    assert_eq!(soon(write).await, Err(Error::SessionEnded(Outcome::Unknown)));
    assert_eq!(client.exists("/mine").await?, None);
    assert_eq!(pinned.exists("/mine").await, Err(Error::SessionEnded(Outcome::NoEffect)));
    assert_ne!(client.session_id(), old_session);
    assert_eq!(events.recv().await, Some(SessionEvent::Disconnected));
    assert_eq!(events.recv().await, Some(SessionEvent::Expired(old_session)));
    assert_eq!(events.recv().await, Some(SessionEvent::NewSession(client.session_id())));
    Ok(())
}

#[tokio::test]
async fn closing_finishes_earlier_calls_and_ends_every_clone() -> Result<()> {
    let cluster = start(1).await?;
    let witness = connect(&cluster).await?;
    let client = connect(&cluster).await?;
    let clone = client.clone();
    let mut events = client.events();
    client.create("/mine", "", CreateMode::Ephemeral).await?;
    let earlier = begin(clone.create("/kept", "", CreateMode::Persistent)).await;

    client.close().await?;
    earlier.await?;
    assert_eq!(witness.children("/").await?, ["kept", "zookeeper"]);
    assert_eq!(clone.get("/kept").await, Err(Error::SessionEnded(Outcome::NoEffect)));
    assert_eq!(clone.state(), ConnectionState::Closed);
    assert_eq!(events.recv().now_or_never(), Some(None));
    // Closing again is no error.
    clone.close().await?;
    Ok(())
}

#[tokio::test]
async fn dropping_the_last_handle_closes_the_session() -> Result<()> {
    let cluster = start(1).await?;
    // The session outlasts the wait below, so an expiry cannot pass for a close.
    let client = connect_with_timeout(&cluster.connect_string(), LONG_SESSION).await?;
    assert_eq!(status_of(&cluster, 1).sessions, 1);
    drop(client);
    until(async || status_of(&cluster, 1).sessions == 0).await;
    Ok(())
}
