//! What one client may take, and what happens when it asks for more.

use std::net::TcpStream;
use std::task::Poll;

use futures_util::poll;
use paddock_client::{CreateMode, Error, ErrorCode};
use paddock_platform::Stream;
use paddock_proto::request::{
    ANY_VERSION, Contend, Create, CreateFlags, Multi, MultiRead, Numbered, Read, SetWatches,
    Versioned, Write,
};
use paddock_proto::{
    Acl, Encode, MAX_MULTI_STEPS, MAX_UNANSWERED, OpCode, REPLY_WINDOW_BYTES, Xid, wire,
};
use paddock_server::LocalCluster;
use paddock_testkit::requests::{create, lookup, set};
use paddock_testkit::{Encoded, RawClient, words};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use crate::support::*;

#[track_caller]
fn assert_over_limit<T: std::fmt::Debug>(result: Result<T, Error>) {
    assert_refused(result, ErrorCode::QuotaExceeded);
}

#[tokio::test]
async fn a_full_tree_takes_only_writes_that_do_not_grow_it_whatever_a_follower_is_set_to()
-> Result<()> {
    // Member 1 bootstraps the cluster and leads it, so its limit of 1 MiB holds on every member.
    let limit = |id| if id == 1 { 1 << 20 } else { 1 << 30 };
    let builder =
        LocalCluster::builder(3).configure(move |id, config| config.max_tree_bytes(limit(id)));
    let cluster = builder.start().await?;
    let client = connect_to(&cluster, 2).await?;
    let held = client.fair_lock("/lock").lock().await?;
    for path in ["/a", "/b"] {
        client.create(path, vec![7; 600_000], CreateMode::Persistent).await?;
    }

    assert_over_limit(client.create("/c", "", CreateMode::Persistent).await);
    assert_over_limit(client.set("/a", vec![7; 600_001]).await);
    let grows_by_a_byte = client.transaction().set("/a", vec![8; 600_000]).set("/", "x");
    assert_over_limit(grows_by_a_byte.commit().await);

    client.set("/b", vec![8; 600_000]).await?;
    held.unlock().await?;
    client.delete("/a").await?;
    put(&client, "/c", "").await?;
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_multi_with_too_many_steps_is_refused_by_client_and_server() -> Result<()> {
    const TOO_MANY: usize = MAX_MULTI_STEPS + 1;
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let checks =
        |steps| (0..steps).fold(client.transaction(), |all, _| all.check("/", ANY_VERSION));
    assert_eq!(checks(MAX_MULTI_STEPS).commit().await?.len(), MAX_MULTI_STEPS);
    assert_eq!(checks(TOO_MANY).commit().await, Err(Error::TooManySteps(TOO_MANY)));

    let check = Write::Check(Versioned { path: "/".into(), version: ANY_VERSION });
    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    let code = raw.code(Write::Multi(Multi(vec![check; TOO_MANY]))).await?;
    assert_eq!(code, ErrorCode::BadArguments as i32);
    Ok(())
}

#[tokio::test]
async fn a_request_that_would_swell_inside_the_server_is_refused_whole() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    // Each step would create 500 parents, and the path of each is longer than 15,000 bytes.
    let mut creates = client.transaction();
    for step in 0..60 {
        let path = format!("/{step}{}{}", "x".repeat(15_000), "/a".repeat(500));
        creates = creates.create(&path, "", CreateMode::Persistent.with_parents());
    }
    assert_refused(creates.commit().await, ErrorCode::BadArguments);
    assert_eq!(client.children("/").await?, ["zookeeper"]);
    Ok(())
}

#[tokio::test]
async fn a_list_of_ephemerals_that_is_far_larger_than_the_tree_is_refused() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    // The tree stores the parent's long name once, but the list would repeat it for 4,260 children.
    let parent = format!("/{}", "p".repeat(16_000));
    put(&client, &parent, "").await?;
    for _ in 0..71 {
        let mut creates = client.transaction();
        for _ in 0..60 {
            creates = creates.create(&format!("{parent}/"), "", CreateMode::EphemeralSequential);
        }
        creates.commit().await?;
    }
    client.create("/short", "", CreateMode::Ephemeral).await?;

    let listed = client.ephemerals("/").await.map(|paths| paths.len());
    assert_refused(listed, ErrorCode::BadArguments);
    assert_eq!(client.ephemerals("/short").await?, ["/short"]);
    Ok(())
}

#[tokio::test]
async fn watches_are_limited_for_each_connection_and_for_the_member() -> Result<()> {
    let cluster = start_with(1, |config| config.max_watches(2, 3)).await?;
    let greedy = connect(&cluster).await?;
    let first = greedy.watch_exists("/a").await?;
    let second = greedy.watch_node("/b").await?;
    assert_over_limit(greedy.watch_data("/").await);
    let _same_as_first = greedy.watch_exists("/a").await?;

    let other = connect(&cluster).await?;
    let _third = other.watch_children("/").await?;
    assert_over_limit(other.watch_exists("/c").await);

    // A client cannot be told that a restored watch was refused, so it loses its connection.
    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    let restore = SetWatches { missing: vec!["/d".into()], ..SetWatches::default() };
    raw.queue_with_xid(Xid::SET_WATCHES, Read::SetWatches(restore));
    assert!(raw.is_closed_next().await);

    drop(first);
    drop(second);
    until(async || other.watch_exists("/c").await.is_ok()).await;
    Ok(())
}

#[tokio::test]
async fn a_greedy_client_leaves_others_some_watches() -> Result<()> {
    let cluster =
        start_with(1, |config| config.max_connections(10.try_into().unwrap()).max_watches(100, 20))
            .await?;
    let watch_until_refused = async || {
        let client = connect(&cluster).await.unwrap();
        let mut watches = Vec::new();
        while let Ok(watch) = client.watch_exists(&format!("/{}", watches.len())).await {
            watches.push(watch);
        }
        watches
    };
    let greedy = watch_until_refused().await;
    assert_eq!(greedy.len(), 20);
    // Each of the ten connections is sure of a tenth of the member's limit.
    assert_eq!(watch_until_refused().await.len(), 2);
    Ok(())
}

#[tokio::test]
async fn contenders_with_long_paths_count_towards_the_limit_on_watches() -> Result<()> {
    fn contend(path: &str) -> Write<'_> {
        let flags = CreateFlags::EPHEMERAL_SEQUENTIAL;
        let node = Create { path: path.into(), data: None, acl: Acl::open(), flags };
        Write::Contend(Contend { node, permits: 1 })
    }
    let cluster = start_with(1, |config| config.max_watches(4, 100)).await?;
    let mut modest = RawClient::open(&cluster.connect_string()).await?;
    for _ in 0..10 {
        assert_eq!(modest.code(contend("/short/lock-")).await?, 0);
    }

    let mut greedy = RawClient::open(&cluster.connect_string()).await?;
    let long_path = format!("/{}/lock-", "p".repeat(1000));
    greedy.queue(contend(&long_path));
    greedy.queue(contend(&long_path));
    assert_eq!(greedy.receive().await?.header.code, 0);
    assert!(greedy.is_closed_next().await);
    Ok(())
}

#[tokio::test]
async fn an_address_gets_no_more_connections_than_it_is_allowed() -> Result<()> {
    let cluster = start_with(1, |config| config.connections_per_address(2)).await?;
    let address = cluster.connect_string();
    let first = RawClient::open(&address).await?;
    let _second = RawClient::open(&address).await?;
    assert!(RawClient::open(&address).await.is_err());

    drop(first);
    until(async || RawClient::open(&address).await.is_ok()).await;
    Ok(())
}

#[tokio::test]
async fn silent_sockets_give_way_to_clients_and_probes() -> Result<()> {
    const MAX_CONNECTIONS: u32 = 8;
    let cluster = start_with(1, |config| {
        config.max_connections(MAX_CONNECTIONS.try_into().unwrap()).http_address("127.0.0.1:0")
    })
    .await?;
    let address = cluster.connect_string();
    let http = cluster.server(1)?.http_address().unwrap().to_string();
    let mut clients = vec![RawClient::open(&address).await?];

    let mut silent = Vec::new();
    for (target, count) in [(&address, 20), (&http, 280)] {
        for _ in 0..count {
            silent.push(TcpStream::connect(target)?);
        }
    }
    assert!(words::ask(&http, "GET /livez HTTP/1.0\r\n\r\n").await?.ends_with("live\n"));
    while let Ok(client) = RawClient::open(&address).await {
        clients.push(client);
    }
    assert_eq!(clients.len(), MAX_CONNECTIONS as usize);
    assert_eq!(clients[0].code(Read::Exists(lookup("/"))).await?, 0);
    Ok(())
}

#[tokio::test]
async fn clients_that_never_read_are_closed_at_the_members_limit_and_quiet_ones_are_not()
-> Result<()> {
    const BUFFER_MIB: usize = 16;
    let cluster = start_with(1, |config| config.max_buffered_bytes(BUFFER_MIB << 20)).await?;
    let client = connect(&cluster).await?;
    client.create("/large", vec![7; 1_000_000], CreateMode::Persistent).await?;
    let mut quiet = RawClient::open(&cluster.connect_string()).await?;

    let mut stalled = Vec::new();
    for _ in 0..30 {
        let mut raw = RawClient::open(&cluster.connect_string()).await?;
        for _ in 0..100 {
            raw.queue(Read::GetData(lookup("/large")));
        }
        raw.flush().await?;
        stalled.push(raw);
    }
    // Each stalled connection holds a reply of a megabyte at least. The other two hold nothing.
    until(async || status_of(&cluster, 1).connections <= 2 + BUFFER_MIB).await;
    assert_eq!(quiet.code(Read::Exists(lookup("/"))).await?, 0);
    Ok(())
}

/// Sends `request` as fast as the server takes it, and discards the replies. The two tasks that do so
/// end only if the connection does.
async fn flood(address: &str, request: &[u8], tasks: &mut JoinSet<()>) -> Result<()> {
    let Stream { mut reader, mut writer, .. } = RawClient::open(address).await?.into_stream();
    let mut frame = Vec::new();
    wire::put_frame(&mut frame, |out| (Xid(1), Encoded(request)).encode(out));
    let frames = frame.repeat(1000);
    tasks.spawn(async move { while writer.write_all(&frames).await.is_ok() {} });
    tasks.spawn(async move {
        tokio::io::copy(&mut reader, &mut tokio::io::sink()).await.ok();
    });
    Ok(())
}

#[tokio::test]
async fn backpressure_keeps_a_flood_of_requests_and_nonsense_from_starving_anyone() -> Result<()> {
    let cluster = start(1).await?;
    let address = cluster.connect_string();
    let client = connect_with_timeout(&address, SHORT_SESSION).await?;
    let session = client.session_id();

    let mut floods = JoinSet::new();
    let nonsense = (OpCode::SET_DATA, Encoded(b"no path at all"));
    flood(&address, &set("/", b"flood").to_bytes(), &mut floods).await?;
    flood(&address, &Read::GetData(lookup("/")).to_bytes(), &mut floods).await?;
    flood(&address, &nonsense.to_bytes(), &mut floods).await?;

    throughout(SHORT_SESSION * 3 / 2, async || {
        client.fair_lock("/lock").run(async |_| ()).await.unwrap();
        assert!(status_of(&cluster, 1).outstanding <= 4 * MAX_UNANSWERED);
    })
    .await;
    assert_eq!(client.session_id(), session);
    assert!(floods.try_join_next().is_none(), "a flood lost its connection");
    Ok(())
}

/// The reads ahead of a write must be answered before the write is applied, and every other client
/// waits meanwhile. So they get a limited share of time, and a connection that needs more is closed.
#[tokio::test]
async fn reads_that_cost_much_and_send_little_cannot_hold_up_a_write() -> Result<()> {
    const READS: usize = 300;
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let long_name = format!("/{}", "0".repeat(10_000));
    for _ in 0..10 {
        client.create(&long_name, "", CreateMode::Sequential).await?;
    }

    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    let costly = Read::MultiRead(MultiRead(vec![Read::GetChildren(lookup("/")); 1000])).to_bytes();
    for _ in 0..READS {
        raw.queue(Encoded(&costly));
    }
    raw.queue(set("/", b""));
    raw.flush().await?;

    let mut replies = 0;
    while replies < READS && raw.receive().await.is_ok() {
        replies += 1;
    }
    assert!(replies < READS);
    let (_, root) = client.get("/").await?;
    assert_eq!(root.version, 1);
    Ok(())
}

/// This client overruns the window by acknowledging nothing. A client that does acknowledge can overrun
/// it too, because the window shrinks when all sessions together keep too many replies.
#[tokio::test]
async fn a_client_that_overruns_its_reply_window_gets_its_replies_and_goes_on() -> Result<()> {
    const SEQUENCE_DIGITS: usize = 10;
    const OVERHEAD_BYTES_PER_REPLY: usize = 40;
    let path = format!("/{}", "p".repeat(16_000));
    let create_numbered = |number, acknowledged| {
        let envelope = (OpCode::NUMBERED, Numbered { number, acknowledged });
        (envelope, create(&path, CreateFlags::SEQUENTIAL))
    };
    let cluster = start(1).await?;
    let mut raw = RawClient::open(&cluster.connect_string()).await?;

    let reply_bytes = path.len() + SEQUENCE_DIGITS + OVERHEAD_BYTES_PER_REPLY;
    let fitting = (REPLY_WINDOW_BYTES / reply_bytes) as u64;
    for number in 1..=fitting {
        raw.call(create_numbered(number, 0)).await?;
    }

    // The write that overruns the window is answered. The next one closes the connection.
    let overrunning = raw.queue(create_numbered(fitting + 1, 0));
    raw.queue(create_numbered(fitting + 2, 0));
    raw.queue(create_numbered(fitting + 3, 0));
    assert_eq!(raw.receive().await?.header.xid, overrunning);
    assert!(raw.is_closed_next().await);

    let mut raw = RawClient::resume(&cluster.connect_string(), &raw.session).await?;
    assert_eq!(raw.code(create_numbered(fitting + 2, fitting + 1)).await?, 0);
    Ok(())
}

#[tokio::test]
async fn the_clients_queue_is_bounded_and_abandoned_calls_leave_it() -> Result<()> {
    let cluster = start(1).await?;
    let (client, link) = connect_by_link(&cluster).await?;
    let megabyte = vec![0; 1_000_000];

    link.cut();
    let mut queued = Vec::new();
    let first_answer = loop {
        let mut call = Box::pin(client.set("/", &megabyte));
        match poll!(&mut call) {
            Poll::Pending => queued.push(call),
            Poll::Ready(answer) => break answer,
        }
        assert!(queued.len() <= 300, "the queue has no bound");
    };
    assert_eq!(first_answer, Err(Error::QueueFull));

    drop(queued);
    link.restore();
    assert_eq!(client.set("/", "").await?.version, 1);
    Ok(())
}
