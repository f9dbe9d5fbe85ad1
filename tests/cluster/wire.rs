//! ZooKeeper's protocol, frame by frame, as stock clients depend on it.

use std::borrow::Cow;

use paddock_proto::EventKind::{ChildrenChanged, Created, DataChanged, Deleted};
use paddock_proto::request::{CreateFlags, Read, SetWatches, Versioned, Write};
use paddock_proto::{
    ConnectRequest, ConnectResponse, Decode, Encode, OpCode, Password, Stat, Xid, Zxid,
};
use tokio::io::AsyncWriteExt;

use crate::support::raw::{Raw, create, lookup, set, word};
use crate::support::*;

fn delete(path: &str) -> Write<'_> {
    Write::Delete(Versioned { path: path.into(), version: -1 })
}

#[tokio::test]
async fn a_read_sees_the_writes_ahead_of_it_and_none_behind() -> Result<()> {
    let cluster = start(3).await?;
    let mut raw = Raw::open(&cluster.server(roles(&cluster).await[1])?.connect_string()).await?;
    raw.call(create("/n", CreateFlags::PERSISTENT)).await?;
    let (read, sync) = (Read::Exists(lookup("/n", false)), (OpCode::SYNC, Cow::from("/n")));
    let round = [set("/n", b"").to_bytes(), read.to_bytes(), sync.to_bytes(), read.to_bytes()];
    let frames: Vec<_> = (0..400)
        .zip(round.iter().cycle())
        .map(|(xid, r)| [xid.to_bytes(), r.clone()].concat())
        .collect();
    raw.send_frames(&frames).await?;
    for xid in 0..400 {
        let reply = raw.receive().await?;
        assert_eq!((reply.header.xid, reply.header.code), (Xid(xid), 0));
        if xid % 4 != 2 {
            assert_eq!(Stat::from_bytes(&reply.body)?.version, xid / 4 + 1);
        }
    }
    Ok(())
}

#[tokio::test]
async fn events_come_once_in_order_and_before_the_reply_that_shows_them() -> Result<()> {
    let cluster = start(1).await?;
    let mut raw = Raw::open(&cluster.connect_string()).await?;
    assert_eq!(raw.code(Read::Exists(lookup("/n", true))).await?, -101);
    assert_eq!(raw.code(Read::GetData(lookup("/unwatched", true))).await?, -101);
    raw.call(Read::GetChildren(lookup("/", true))).await?;

    let (events, _) = raw.call(create("/n", CreateFlags::PERSISTENT)).await?;
    assert_eq!(events, [(Created, "/n".into()), (ChildrenChanged, "/".into())]);
    assert_eq!(raw.call(set("/n", b"")).await?.0, []);
    assert_eq!(raw.call(create("/unwatched", CreateFlags::PERSISTENT)).await?.0, []);

    raw.call(Read::GetData(lookup("/n", true))).await?;
    raw.call(Read::GetChildren2(lookup("/n", true))).await?;
    assert_eq!(raw.call(delete("/n")).await?.0, [(Deleted, "/n".into())]);
    assert_eq!(cluster.server(1)?.status().watches, 0);
    Ok(())
}

#[tokio::test]
async fn restored_watches_report_what_was_missed_and_then_go_on() -> Result<()> {
    let cluster = start(1).await?;
    let mut raw = Raw::open(&cluster.connect_string()).await?;
    let mut seen = Zxid(0);
    for path in ["/same", "/changed", "/gone", "/parent"] {
        seen = raw.call(create(path, CreateFlags::PERSISTENT)).await?.1.header.zxid;
    }
    for write in
        [set("/changed", b""), delete("/gone"), create("/parent/new", CreateFlags::PERSISTENT)]
    {
        raw.call(write).await?;
    }
    let paths = |paths: &[&'static str]| paths.iter().map(|path| Cow::from(*path)).collect();
    let watches = SetWatches {
        seen,
        data: paths(&["/same", "/changed", "/gone"]),
        missing: paths(&["/parent/new", "/absent"]),
        children: paths(&["/parent", "/same"]),
    };
    let missed = [
        (DataChanged, "/changed"),
        (Deleted, "/gone"),
        (Created, "/parent/new"),
        (ChildrenChanged, "/parent"),
    ];
    assert_eq!(
        raw.call(Read::SetWatches(watches)).await?.0,
        missed.map(|(kind, path)| (kind, path.into()))
    );
    assert_eq!(raw.call(set("/same", b"")).await?.0, [(DataChanged, "/same".into())]);
    assert_eq!(
        raw.call(create("/absent", CreateFlags::PERSISTENT)).await?.0,
        [(Created, "/absent".into())]
    );
    Ok(())
}

#[tokio::test]
async fn closing_fires_the_closers_own_watches_and_ignores_what_follows() -> Result<()> {
    let cluster = start(1).await?;
    let mut raw = Raw::open(&cluster.connect_string()).await?;
    raw.call(create("/mine", CreateFlags::EPHEMERAL)).await?;
    raw.call(Read::Exists(lookup("/mine", true))).await?;
    let late = create("/late", CreateFlags::PERSISTENT);
    raw.send_frames(&[(1, Write::CloseSession(())).to_bytes(), (2, late).to_bytes()]).await?;

    assert_eq!(raw.receive().await?.header.xid, Xid::NOTIFICATION);
    assert_eq!(raw.receive().await?.header.xid, Xid(1));
    assert!(raw.is_closed_next().await);
    assert_eq!(connect(&cluster).await?.children("/").await?, ["zookeeper"]);
    assert_eq!(
        Raw::resume(&cluster.connect_string(), &raw.session).await?.session,
        ConnectResponse::default()
    );
    Ok(())
}

#[tokio::test]
async fn a_resume_needs_the_password_and_closes_the_old_connection() -> Result<()> {
    let cluster = start(3).await?;
    let (here, there) = (cluster.server(1)?.connect_string(), cluster.server(2)?.connect_string());
    let mut old = Raw::open(&here).await?;

    let guess = ConnectResponse { password: Password([1; 16]), ..old.session.clone() };
    assert_eq!(Raw::resume(&there, &guess).await?.session, ConnectResponse::default());
    assert_eq!(old.call(OpCode::PING).await?.1.header.xid, Xid::PING);

    assert_eq!(Raw::resume(&there, &old.session).await?.session, old.session);
    assert!(old.is_closed_next().await);
    Ok(())
}

#[tokio::test]
async fn the_handshake_clamps_the_timeout_and_refuses_a_client_from_the_future() -> Result<()> {
    let cluster = start(1).await?;
    let address = cluster.connect_string();
    for (timeout_ms, granted) in [(-5, 200), (1234, 1234), (i32::MAX, 60_000)] {
        let request = ConnectRequest { timeout_ms, read_only: Some(true), ..Default::default() };
        let response = Raw::handshake(&address, &request).await?.session;
        assert_eq!(
            (response.timeout_ms, response.read_only, response.cluster),
            (granted, Some(false), None)
        );
    }
    let ahead = ConnectRequest { last_zxid_seen: Zxid(1 << 62), ..Default::default() };
    assert!(Raw::handshake(&address, &ahead).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_member_that_is_cut_off_answers_no_ping_and_then_sends_its_clients_away() -> Result<()> {
    let cluster = start(3).await?;
    let leader = cluster.leader().await;
    let address = cluster.server(leader)?.connect_string();
    let mut raw = Raw::open(&address).await?;
    cluster.isolate(leader)?;
    raw.send(-2, OpCode::PING).await?;
    assert!(raw.is_closed_next().await);

    assert_eq!(word(&address, "ruok").await?, "imok");
    assert_eq!(
        word(&address, "srvr").await?,
        "This ZooKeeper instance is not currently serving requests\n"
    );
    cluster.heal();
    until(async || {
        Raw::resume(&address, &raw.session).await.is_ok_and(|new| new.session == raw.session)
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_member_that_is_cut_off_stops_answering_reads_before_the_session_expires() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let observer = connect_to(&cluster, leader).await?;
    let request =
        ConnectRequest { timeout_ms: SHORT_SESSION.as_millis() as i32, ..Default::default() };
    let mut raw = Raw::handshake(&cluster.server(follower)?.connect_string(), &request).await?;
    raw.call(create("/mine", CreateFlags::EPHEMERAL)).await?;

    cluster.isolate(follower)?;
    loop {
        let has_expired = observer.exists("/mine").await?.is_none();
        let Ok(_) = raw.call(Read::Exists(lookup("/mine", false))).await else { break };
        assert!(!has_expired, "a reply vouched for a session that had expired");
    }
    until(async || observer.exists("/mine").await == Ok(None)).await;
    Ok(())
}

#[tokio::test]
async fn all_of_a_clients_watches_can_be_restored_in_one_long_frame() -> Result<()> {
    let cluster = start(1).await?;
    let first = Raw::open(&cluster.connect_string()).await?;
    let mut raw = Raw::resume(&cluster.connect_string(), &first.session).await?;
    let missing = (0..20_000).map(|index| format!("/{index:0100}").into()).collect();
    let frame = (-8, Read::SetWatches(SetWatches { missing, ..SetWatches::default() })).to_bytes();
    // The C client sends the length by itself, and the member may see it before the rest.
    raw.socket.write_u32(frame.len() as u32).await?;
    put(&connect(&cluster).await?, "/meanwhile", "").await?;
    raw.socket.write_all(&frame).await?;
    assert_eq!(raw.receive().await?.header.code, 0);
    assert_eq!(cluster.server(1)?.status().watches, 20_000);
    Ok(())
}

#[tokio::test]
async fn a_resume_that_its_client_gave_up_does_not_take_the_session_back() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let (good, slow) =
        (cluster.server(leader)?.connect_string(), cluster.server(follower)?.connect_string());
    let session = Raw::open(&good).await?.session;
    cluster.isolate(follower)?;
    let brief = std::time::Duration::from_millis(100);
    assert!(tokio::time::timeout(brief, Raw::resume(&slow, &session)).await.is_err());
    let mut resumed = Raw::resume(&good, &session).await?;

    cluster.heal();
    // This handshake is behind the abandoned one, had that gone on.
    until(async || Raw::open(&slow).await.is_ok()).await;
    assert_eq!(resumed.code(set("/", b"")).await?, 0);
    Ok(())
}
