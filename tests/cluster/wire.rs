//! ZooKeeper's protocol, frame by frame, as stock clients depend on it.

use std::borrow::Cow;
use std::time::Duration;

use paddock_proto::EventKind::{ChildrenChanged, Created, DataChanged, Deleted};
use paddock_proto::request::{CreateFlags, Read, SetWatches, Write};
use paddock_proto::{
    ConnectRequest, ConnectResponse, Decode, Encode, ErrorCode, OpCode, Password, Stat, Xid, Zxid,
};
use paddock_testkit::requests::{create, delete, lookup, set, watching};
use paddock_testkit::{Event, RawClient, words};

use crate::support::*;

const NO_NODE: i32 = ErrorCode::NoNode as i32;

/// Asks the server at `address` to resume `session`, and tells whether it calls the session
/// expired.
async fn is_told_expired(address: &str, session: &ConnectResponse) -> Result<bool> {
    Ok(RawClient::resume(address, session).await?.session == ConnectResponse::default())
}

#[tokio::test]
async fn a_read_sees_the_writes_ahead_of_it_and_none_behind() -> Result<()> {
    const ROUNDS: i32 = 100;
    let cluster = start(3).await?;
    let [_, follower, _] = roles(&cluster).await;
    let mut raw = RawClient::open(&address_of(&cluster, follower)).await?;
    raw.call(create("/n", CreateFlags::PERSISTENT)).await?;

    // Every request is sent before any reply is read. All replies but a sync's hold a stat.
    let mut expected = Vec::new();
    for version in 1..=ROUNDS {
        expected.push((raw.queue(set("/n", b"")), Some(version)));
        expected.push((raw.queue(Read::Exists(lookup("/n"))), Some(version)));
        expected.push((raw.queue((OpCode::SYNC, Cow::from("/n"))), None));
        expected.push((raw.queue(Read::Exists(lookup("/n"))), Some(version)));
    }
    for (xid, version) in expected {
        let reply = raw.receive().await?;
        assert_eq!(reply.header.xid, xid);
        let body = reply.into_result()?;
        if let Some(version) = version {
            assert_eq!(Stat::from_bytes(&body)?.version, version);
        }
    }
    Ok(())
}

#[tokio::test]
async fn events_come_once_in_order_and_before_the_reply_that_shows_them() -> Result<()> {
    let cluster = start(1).await?;
    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    // Of the reads of a missing znode, only `exists` leaves a watch.
    assert_eq!(raw.code(Read::Exists(watching("/n"))).await?, NO_NODE);
    assert_eq!(raw.code(Read::GetData(watching("/unwatched"))).await?, NO_NODE);
    raw.call(Read::GetChildren(watching("/"))).await?;

    let created = raw.call(create("/n", CreateFlags::PERSISTENT)).await?;
    assert_eq!(created.events, [Event::new(Created, "/n"), Event::new(ChildrenChanged, "/")]);
    assert_eq!(raw.call(set("/n", b"")).await?.events, []);
    assert_eq!(raw.call(create("/unwatched", CreateFlags::PERSISTENT)).await?.events, []);

    // A delete fires both kinds of watch with a single event.
    raw.call(Read::GetData(watching("/n"))).await?;
    raw.call(Read::GetChildren2(watching("/n"))).await?;
    assert_eq!(raw.call(delete("/n")).await?.events, [Event::new(Deleted, "/n")]);
    assert_eq!(status_of(&cluster, 1).watches, 0);
    Ok(())
}

#[tokio::test]
async fn restored_watches_report_what_was_missed_and_then_go_on() -> Result<()> {
    let cluster = start(1).await?;
    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    let mut seen = Zxid(0);
    for path in ["/same", "/changed", "/gone", "/parent"] {
        seen = raw.call(create(path, CreateFlags::PERSISTENT)).await?.header.zxid;
    }
    raw.call(set("/changed", b"")).await?;
    raw.call(delete("/gone")).await?;
    raw.call(create("/parent/new", CreateFlags::PERSISTENT)).await?;

    let watches = SetWatches {
        seen,
        data: vec!["/same".into(), "/changed".into(), "/gone".into()],
        missing: vec!["/parent/new".into(), "/absent".into()],
        children: vec!["/parent".into(), "/same".into()],
    };
    let missed = [
        Event::new(DataChanged, "/changed"),
        Event::new(Deleted, "/gone"),
        Event::new(Created, "/parent/new"),
        Event::new(ChildrenChanged, "/parent"),
    ];
    assert_eq!(raw.call(Read::SetWatches(watches)).await?.events, missed);

    let changed = raw.call(set("/same", b"")).await?;
    assert_eq!(changed.events, [Event::new(DataChanged, "/same")]);
    let created = raw.call(create("/absent", CreateFlags::PERSISTENT)).await?;
    assert_eq!(created.events, [Event::new(Created, "/absent")]);
    Ok(())
}

#[tokio::test]
async fn all_of_a_clients_watches_can_be_restored_in_one_long_frame() -> Result<()> {
    const WATCHES: usize = 20_000;
    let cluster = start(1).await?;
    let first = RawClient::open(&cluster.connect_string()).await?;
    let mut raw = RawClient::resume(&cluster.connect_string(), &first.session).await?;
    let missing = (0..WATCHES).map(|index| format!("/{index:0100}").into()).collect();
    let watches = SetWatches { missing, ..SetWatches::default() };
    let frame = (Xid::SET_WATCHES, Read::SetWatches(watches)).to_bytes();

    // The C client sends the length by itself, and the member may see that before the rest.
    raw.send_bytes(&(frame.len() as u32).to_bytes()).await?;
    put(&connect(&cluster).await?, "/meanwhile", "").await?;
    raw.send_bytes(&frame).await?;
    raw.receive().await?.into_result()?;
    assert_eq!(status_of(&cluster, 1).watches, WATCHES);
    Ok(())
}

#[tokio::test]
async fn closing_fires_the_closers_own_watches_and_ignores_what_follows() -> Result<()> {
    let cluster = start(1).await?;
    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    raw.call(create("/mine", CreateFlags::EPHEMERAL)).await?;
    raw.call(Read::Exists(watching("/mine"))).await?;

    let close = raw.queue(Write::CloseSession(()));
    raw.queue(create("/late", CreateFlags::PERSISTENT));
    assert!(raw.receive().await?.is_event());
    assert_eq!(raw.receive().await?.header.xid, close);
    assert!(raw.is_closed_next().await);

    assert_eq!(connect(&cluster).await?.children("/").await?, ["zookeeper"]);
    assert!(is_told_expired(&cluster.connect_string(), &raw.session).await?);
    Ok(())
}

#[tokio::test]
async fn a_resume_needs_the_password_and_closes_the_old_connection() -> Result<()> {
    let cluster = start(3).await?;
    let mut old = RawClient::open(&address_of(&cluster, 1)).await?;
    let elsewhere = address_of(&cluster, 2);

    let guess = ConnectResponse { password: Password([1; 16]), ..old.session.clone() };
    assert!(is_told_expired(&elsewhere, &guess).await?);
    assert_eq!(old.call(OpCode::PING).await?.header.xid, Xid::PING);

    assert_eq!(RawClient::resume(&elsewhere, &old.session).await?.session, old.session);
    assert!(old.is_closed_next().await);
    Ok(())
}

#[tokio::test]
async fn a_resume_that_its_client_gave_up_does_not_take_the_session_back() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let reachable = address_of(&cluster, leader);
    let cut_off = address_of(&cluster, follower);
    let session = RawClient::open(&reachable).await?.session;

    cluster.isolate(follower)?;
    let abandoned = RawClient::resume(&cut_off, &session);
    assert!(tokio::time::timeout(Duration::from_millis(100), abandoned).await.is_err());
    let mut resumed = RawClient::resume(&reachable, &session).await?;

    // If the member still pursued the abandoned handshake, that would finish before this one.
    cluster.heal();
    until(async || RawClient::open(&cut_off).await.is_ok()).await;
    assert_eq!(resumed.code(set("/", b"")).await?, 0);
    Ok(())
}

#[tokio::test]
async fn the_handshake_clamps_the_session_timeout() -> Result<()> {
    let cluster = start(1).await?;
    for (timeout_ms, granted_ms) in [(-5, 200), (1234, 1234), (i32::MAX, 60_000)] {
        let request = ConnectRequest { timeout_ms, read_only: Some(true), ..Default::default() };
        let response = RawClient::connect(&cluster.connect_string(), &request).await?.session;
        assert_eq!(response.timeout_ms, granted_ms);
        assert_eq!(response.read_only, Some(false));
        assert_eq!(response.cluster, None);
    }
    Ok(())
}

#[tokio::test]
async fn a_client_that_has_seen_a_later_zxid_than_the_cluster_is_refused() -> Result<()> {
    let cluster = start(1).await?;
    let ahead = ConnectRequest { last_zxid_seen: Zxid(1 << 62), ..Default::default() };
    assert!(RawClient::connect(&cluster.connect_string(), &ahead).await.is_err());

    // A refused resume leaves the session where it is.
    let mut live = RawClient::open(&cluster.connect_string()).await?;
    let ConnectResponse { session, password, .. } = live.session;
    let resume = ConnectRequest { session, password, ..ahead };
    assert!(RawClient::connect(&cluster.connect_string(), &resume).await.is_err());
    assert_eq!(live.call(OpCode::PING).await?.header.xid, Xid::PING);
    Ok(())
}

#[tokio::test]
async fn a_member_that_is_cut_off_answers_no_ping_and_then_sends_its_clients_away() -> Result<()> {
    let cluster = start(3).await?;
    let leader = cluster.leader().await;
    let address = address_of(&cluster, leader);
    let mut raw = RawClient::open(&address).await?;

    cluster.isolate(leader)?;
    raw.queue_with_xid(Xid::PING, OpCode::PING);
    assert!(raw.is_closed_next().await);
    assert_eq!(words::ask(&address, "ruok").await?, "imok");
    assert_eq!(
        words::ask(&address, "srvr").await?,
        "This ZooKeeper instance is not currently serving requests\n"
    );

    cluster.heal();
    until(async || {
        RawClient::resume(&address, &raw.session).await.is_ok_and(|new| new.session == raw.session)
    })
    .await;
    Ok(())
}

/// A stock client takes any reply as proof that its session is alive.
#[tokio::test]
async fn a_member_that_is_cut_off_stops_answering_reads_before_the_session_expires() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let witness = connect_to(&cluster, leader).await?;
    let mut raw = raw_with_short_session(&cluster, follower).await?;
    raw.call(create("/mine", CreateFlags::EPHEMERAL)).await?;

    cluster.isolate(follower)?;
    loop {
        let had_expired = witness.exists("/mine").await?.is_none();
        if raw.call(Read::Exists(lookup("/mine"))).await.is_err() {
            break;
        }
        assert!(!had_expired, "the member answered a session that had expired");
    }
    until(async || witness.exists("/mine").await == Ok(None)).await;
    Ok(())
}
