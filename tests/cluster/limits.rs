//! Limits on the tree, on requests, on watches and on connections.

use std::net::TcpStream;

use paddock_client::{CreateMode, Error, ErrorCode};
use paddock_proto::request::{
    ANY_VERSION, Contend, Create, CreateFlags, Credential, Multi, Read, SetWatches, Versioned,
    Write,
};
use paddock_proto::{Acl, MAX_MULTI_STEPS, OpCode, Xid};
use paddock_server::LocalCluster;
use paddock_testkit::requests::lookup;
use paddock_testkit::{RawClient, words};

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
    // From cluster version 2 on, a session cannot create so many.
    let cluster = start_with(1, |config| config.max_cluster_version(1)).await?;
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
async fn a_credential_beyond_the_limit_on_identities_ends_the_connection() -> Result<()> {
    let cluster = start(1).await?;
    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    let mut log_in = async |user: u32| {
        let secret = format!("{user}:password");
        let credential =
            Credential { kind: 0, scheme: "digest".into(), secret: Some(secret.as_bytes()) };
        raw.code((OpCode::AUTH, credential)).await.unwrap()
    };
    // The first identity is the connection's address.
    for user in 2..=64 {
        assert_eq!(log_in(user).await, 0);
    }
    assert_eq!(log_in(65).await, ErrorCode::AuthFailed as i32);
    assert!(soon(raw.is_closed_next()).await);
    Ok(())
}
