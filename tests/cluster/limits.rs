//! What one client can take, and what happens when it asks for more.

use std::net::TcpStream;

use paddock_client::{CreateMode, Error, ErrorCode};
use paddock_proto::request::{
    Contend, Create, CreateFlags, Multi, MultiRead, Numbered, Read, SetWatches, Versioned, Write,
};
use paddock_proto::{Acl, Encode, MAX_MULTI_STEPS, OpCode, REPLY_WINDOW_BYTES, Zxid};
use paddock_server::{Config, LocalCluster};
use tokio::io::AsyncWriteExt;

use crate::support::raw::{Raw, lookup};
use crate::support::*;

async fn start_with(size: usize, configure: fn(Config) -> Config) -> Result<LocalCluster> {
    Ok(LocalCluster::builder(size).configure(move |_, config| configure(config)).start().await?)
}

#[track_caller]
fn assert_over_limit<T: std::fmt::Debug>(result: Result<T, Error>) {
    assert_eq!(result.unwrap_err().code(), Some(ErrorCode::QuotaExceeded));
}

#[tokio::test]
async fn a_full_tree_takes_only_writes_that_do_not_grow_it_whatever_a_follower_is_set_to()
-> Result<()> {
    let limit = |id| if id == 1 { 1 << 20 } else { 1 << 30 };
    let cluster = LocalCluster::builder(3)
        .configure(move |id, config| config.max_tree_bytes(limit(id)))
        .start()
        .await?;
    let client = connect_to(&cluster, 2).await?;
    let held = client.fair_lock("/lock").lock().await?;
    for path in ["/a", "/b"] {
        client.create(path, vec![7; 600_000], CreateMode::Persistent).await?;
    }
    assert_over_limit(client.create("/c", "", CreateMode::Persistent).await);
    assert_over_limit(client.set("/a", vec![7; 600_001]).await);
    assert_over_limit(
        client.transaction().set("/a", vec![8; 600_000]).set("/", "x").commit().await,
    );
    client.set("/b", vec![8; 600_000]).await?;
    held.unlock().await?;
    client.delete("/a").await?;
    put(&client, "/c", "").await?;
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn watches_are_limited_for_each_connection_and_for_the_member() -> Result<()> {
    let cluster = start_with(1, |config| config.max_watches(2, 3)).await?;
    let (greedy, other) = (connect(&cluster).await?, connect(&cluster).await?);
    let watches = (greedy.watch_exists("/a").await?, greedy.watch_node("/b").await?);
    assert_over_limit(greedy.watch_data("/").await);
    let _again = greedy.watch_exists("/a").await?;
    let _third = other.watch_children("/").await?;
    assert_over_limit(other.watch_exists("/c").await);

    let mut raw = Raw::open(&cluster.connect_string()).await?;
    let restore =
        SetWatches { seen: Zxid(0), data: vec![], missing: vec!["/d".into()], children: vec![] };
    raw.send(-8, Read::SetWatches(restore)).await?;
    assert!(raw.is_closed_next().await);
    drop(watches);
    until(async || other.watch_exists("/c").await.is_ok()).await;
    Ok(())
}

#[tokio::test]
async fn a_multi_with_too_many_steps_is_refused() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let checks = |steps| (0..steps).fold(client.transaction(), |all, _| all.check("/", -1));
    assert_eq!(checks(MAX_MULTI_STEPS).commit().await?.len(), MAX_MULTI_STEPS);
    assert_eq!(
        checks(MAX_MULTI_STEPS + 1).commit().await,
        Err(Error::TooManySteps(MAX_MULTI_STEPS + 1))
    );
    let steps =
        vec![Write::Check(Versioned { path: "/".into(), version: -1 }); MAX_MULTI_STEPS + 1];
    let mut raw = Raw::open(&cluster.connect_string()).await?;
    assert_eq!(raw.code(Write::Multi(Multi(steps))).await?, ErrorCode::BadArguments as i32);
    Ok(())
}

#[tokio::test]
async fn clients_that_never_read_are_closed_at_the_members_limit_and_quiet_ones_are_not()
-> Result<()> {
    let cluster = start_with(1, |config| config.max_buffered_bytes(16 << 20)).await?;
    let (client, address) = (connect(&cluster).await?, cluster.connect_string());
    client.create("/large", vec![7; 1_000_000], CreateMode::Persistent).await?;
    let (mut quiet, mut stalled) = (Raw::open(&address).await?, Vec::new());
    for _ in 0..30 {
        let mut raw = Raw::open(&address).await?;
        raw.send_frames(&vec![(1, Read::GetData(lookup("/large", false))).to_bytes(); 100]).await?;
        stalled.push(raw);
    }
    until(async || cluster.server(1).unwrap().status().connections <= 2 + 16).await;
    assert_eq!(quiet.code(Read::Exists(lookup("/", false))).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_flood_of_requests_and_nonsense_starves_nobody() -> Result<()> {
    let cluster = start(1).await?;
    let (client, address) =
        (connect_briefly(&cluster.connect_string()).await?, cluster.connect_string());
    let (session, mut floods) = (client.session_id(), tokio::task::JoinSet::new());
    let nonsense = [&5i32.to_be_bytes()[..], b"no path at all"].concat();
    for request in
        [raw::set("/", b"flood").to_bytes(), Read::GetData(lookup("/", false)).to_bytes(), nonsense]
    {
        let (mut replies, mut requests) = Raw::open(&address).await?.socket.into_split();
        let frame = [&(request.len() as u32 + 4).to_be_bytes()[..], &[0, 0, 0, 1], &request]
            .concat()
            .repeat(1000);
        floods.spawn(async move { while requests.write_all(&frame).await.is_ok() {} });
        floods.spawn(
            async move { drop(tokio::io::copy(&mut replies, &mut tokio::io::sink()).await) },
        );
    }
    throughout(SHORT_SESSION * 3 / 2, async || {
        client.fair_lock("/lock").run(async |_| ()).await.unwrap();
        assert!(
            cluster.server(1).unwrap().status().outstanding <= 4 * paddock_proto::MAX_UNANSWERED
        );
    })
    .await;
    assert!(client.session_id() == session && floods.try_join_next().is_none());
    Ok(())
}

#[tokio::test]
async fn reads_that_cost_much_and_send_little_cannot_hold_up_a_write() -> Result<()> {
    let cluster = start(1).await?;
    let (client, mut raw) = (connect(&cluster).await?, Raw::open(&cluster.connect_string()).await?);
    for _ in 0..10 {
        client.create(&format!("/{:010000}", 0), "", CreateMode::Sequential).await?;
    }
    let costly = Read::MultiRead(MultiRead(vec![Read::GetChildren(lookup("/", false)); 1000]));
    let mut frames = vec![(1, costly).to_bytes(); 300];
    frames.push((2, raw::set("/", b"")).to_bytes());
    raw.send_frames(&frames).await?;
    let mut replies = 0;
    while replies < 300 && raw.receive().await.is_ok() {
        replies += 1;
    }
    // The write was applied when the reads before it had used up their share, which ended the connection.
    assert!(replies < 300 && client.get("/").await?.1.version == 1);
    Ok(())
}

#[tokio::test]
async fn silent_sockets_give_way_to_clients_and_probes() -> Result<()> {
    let configure =
        |config: Config| config.max_connections(8.try_into().unwrap()).http_address("127.0.0.1:0");
    let cluster = start_with(1, configure).await?;
    let (address, http) =
        (cluster.connect_string(), cluster.server(1)?.http_address().unwrap().to_string());
    let mut first = Raw::open(&address).await?;
    let _silent = (0..300)
        .map(|count| TcpStream::connect(if count < 20 { &address } else { &http }))
        .collect::<Result<Vec<_>, _>>()?;
    assert!(raw::word(&http, "GET /livez HTTP/1.0\r\n\r\n").await?.ends_with("live\n"));
    let mut sessions = Vec::new();
    while let Ok(raw) = Raw::open(&address).await {
        sessions.push(raw);
    }
    assert_eq!((sessions.len(), first.code(Read::Exists(lookup("/", false))).await?), (7, 0));
    Ok(())
}

#[tokio::test]
async fn a_greedy_client_leaves_others_some_watches() -> Result<()> {
    let cluster =
        start_with(1, |config| config.max_connections(10.try_into().unwrap()).max_watches(100, 20))
            .await?;
    let (mut greedy, mut modest) = (Vec::new(), Vec::new());
    for watches in [&mut greedy, &mut modest] {
        let client = connect(&cluster).await?;
        while let Ok(watch) = client.watch_exists(&format!("/{}", watches.len())).await {
            watches.push(watch);
        }
    }
    assert_eq!((greedy.len(), modest.len()), (20, 2));
    Ok(())
}

/// The window is overrun here by never acknowledging. A client that does acknowledge overruns it in
/// the same way once all sessions keep so much that it shrinks.
#[tokio::test]
async fn a_client_that_overruns_its_reply_window_gets_its_replies_and_goes_on() -> Result<()> {
    let cluster = start(1).await?;
    let address = cluster.connect_string();
    let mut raw = Raw::open(&address).await?;
    let frame = |number: u64, acknowledged: u64, write: &Write| {
        let envelope = (number as i32, (OpCode::NUMBERED, Numbered { number, acknowledged }));
        [envelope.to_bytes(), write.to_bytes()].concat()
    };
    // A reply is kept with 40 bytes beside its path. These leave room for one more at least.
    let path = format!("/{}", "p".repeat(16_000));
    let long_reply = raw::create(&path, CreateFlags::SEQUENTIAL);
    let filled = (REPLY_WINDOW_BYTES / (path.len() + 10 + 40)) as u64;
    for number in 1..=filled {
        raw.send_frames(&[frame(number, 0, &long_reply)]).await?;
        raw.receive().await?;
    }

    let numbers = filled + 1..=filled + 3;
    raw.send_frames(&Vec::from_iter(numbers.map(|number| frame(number, 0, &long_reply)))).await?;
    assert_eq!(raw.receive().await?.header.xid.0 as u64, filled + 1);
    assert!(raw.is_closed_next().await);

    let mut raw = Raw::resume(&address, &raw.session).await?;
    raw.send_frames(&[frame(filled + 2, filled + 1, &long_reply)]).await?;
    assert_eq!(raw.receive().await?.header.code, 0);
    Ok(())
}

#[tokio::test]
async fn a_list_of_ephemerals_that_is_far_larger_than_the_tree_is_refused() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let parent = format!("/{}", "p".repeat(16_000));
    put(&client, &parent, "").await?;
    let child = format!("{parent}/");
    for _ in 0..71 {
        let steps = (0..60).fold(client.transaction(), |all, _| {
            all.create(&child, "", CreateMode::EphemeralSequential)
        });
        steps.commit().await?;
    }
    client.create("/short", "", CreateMode::Ephemeral).await?;
    let listed = client.ephemerals("/").await.map(|paths| paths.len());
    assert_eq!(listed.unwrap_err().code(), Some(ErrorCode::BadArguments));
    assert_eq!(client.ephemerals("/short").await?, ["/short"]);
    Ok(())
}

#[tokio::test]
async fn contenders_with_long_paths_count_towards_the_limit_on_watches() -> Result<()> {
    let cluster = start_with(1, |config| config.max_watches(4, 100)).await?;
    let address = cluster.connect_string();
    let contend = |path: &str| {
        let flags = CreateFlags::EPHEMERAL_SEQUENTIAL;
        let node = Create { path: path.into(), data: None, acl: Acl::open(), flags };
        Write::Contend(Contend { node, permits: 1 }).to_bytes()
    };
    let mut modest = Raw::open(&address).await?;
    for _ in 0..10 {
        modest.send_frames(&[[1.to_bytes(), contend("/short/lock-")].concat()]).await?;
        assert_eq!(modest.receive().await?.header.code, 0);
    }
    let mut greedy = Raw::open(&address).await?;
    let long = [1.to_bytes(), contend(&format!("/{}/lock-", "p".repeat(1000)))].concat();
    greedy.send_frames(&[long.clone(), long]).await?;
    assert_eq!(greedy.receive().await?.header.code, 0);
    assert!(greedy.is_closed_next().await);
    Ok(())
}
