//! Bad input gets an error that names its cause, and loses nothing.

use std::time::Duration;

use paddock_client::{Client, CreateMode, Error, Outcome, PathError};
use paddock_proto::request::{CreateFlags, Versioned, Write};
use paddock_proto::{Encode, MAX_REQUEST_BYTES, OpCode};
use paddock_server::{Config, LocalCluster, Server, ServerError, StorageError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::raw::{Raw, create, set};
use crate::support::*;

#[tokio::test]
async fn a_port_or_a_data_directory_in_use_is_named() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    put(&client, "/n", "kept").await?;

    let elsewhere = tempfile::tempdir()?;
    let error =
        Server::start(Config::new(elsewhere.path()).client_address(cluster.connect_string()))
            .await
            .unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with(&format!("cannot listen for clients on {}", cluster.connect_string()))
    );

    let same_data = Config::new(cluster.data_dir().join("1")).client_address("127.0.0.1:0");
    assert!(matches!(
        Server::start(same_data).await,
        Err(ServerError::Storage(StorageError::InUse { .. }))
    ));
    assert_eq!(text(&client, "/n").await?, "kept");
    Ok(())
}

#[tokio::test]
async fn another_members_or_another_clusters_data_is_refused_and_kept() -> Result<()> {
    let data = tempfile::tempdir()?;
    let start = |size| LocalCluster::builder(size).data_dir(data.path()).start();
    let cluster = start(3).await?;
    put(&connect(&cluster).await?, "/n", "kept").await?;
    cluster.shutdown().await;

    let second = Config::new(data.path().join("2")).client_address("127.0.0.1:0");
    let error = Server::start(second.clone()).await.unwrap_err();
    assert!(
        matches!(error, ServerError::Storage(StorageError::WrongServer { owner: 2, id: 1, .. })),
        "{error}"
    );
    assert!(matches!(Server::start(second.id(2)).await, Err(ServerError::OtherMembers { .. })));
    assert!(matches!(start(1).await, Err(ServerError::OtherMembers { .. })));

    let cluster = start(3).await?;
    assert_eq!(text(&connect(&cluster).await?, "/n").await?, "kept");
    Ok(())
}

#[tokio::test]
async fn zookeepers_own_data_directory_is_not_taken_for_an_empty_one() -> Result<()> {
    let data = tempfile::tempdir()?;
    std::fs::create_dir(data.path().join("version-2"))?;
    std::fs::write(data.path().join("version-2/snapshot.0"), "ZKSN")?;
    let started = Server::start(Config::new(data.path()).client_address("127.0.0.1:0")).await;
    assert!(matches!(started, Err(ServerError::Storage(StorageError::ZooKeeperData { .. }))));
    Ok(())
}

#[tokio::test]
async fn the_client_refuses_a_bad_path_or_an_oversized_value_itself() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    assert_eq!(
        client.get("a").await,
        Err(Error::BadPath { path: "a".into(), cause: PathError::NotAbsolute })
    );
    assert!(matches!(
        client.create("/a/", "", CreateMode::Persistent).await,
        Err(Error::BadPath { .. })
    ));
    assert!(
        client.fair_lock("/a//b").lock().await.unwrap_err().to_string().contains("doubled slash")
    );

    let Err(Error::TooLarge(bytes)) = client.set("/", vec![0; MAX_REQUEST_BYTES]).await else {
        panic!("accepted")
    };
    client.set("/", vec![0; 2 * MAX_REQUEST_BYTES - bytes]).await?;
    Ok(())
}

#[tokio::test]
async fn a_wrong_connect_string_is_explained() -> Result<()> {
    for (text, problem) in [
        ("", "it names no server"),
        ("zk://host:2181", "it takes no scheme"),
        ("host:http", "\"http\" is not a port number"),
        ("host:2181;other:2181", "is not a host name"),
        ("::1", "is not a host name"),
        ("host:2181/app/", "the chroot is no path"),
    ] {
        let error = Client::connect(text).await.unwrap_err();
        assert!(
            matches!(error, Error::BadConnectString { .. }) && error.to_string().contains(problem),
            "{error}"
        );
    }
    let closed = tokio::net::TcpSocket::new_v4()?;
    closed.bind("127.0.0.1:0".parse()?)?;
    let address = closed.local_addr()?.to_string();
    let error = Client::builder()
        .connect_timeout(Duration::from_millis(500))
        .connect(&address)
        .await
        .unwrap_err();
    assert!(
        error.to_string().starts_with(&format!("cannot connect: {address}: Connection refused")),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn without_a_quorum_nothing_is_acknowledged_and_the_errors_say_why() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, b, c] = roles(&cluster).await;
    let (client, address) =
        (connect_to(&cluster, leader).await?, cluster.server(leader)?.connect_string());
    put(&client, "/n", "old").await?;
    cluster.kill(b).await?;
    cluster.kill(c).await?;

    let brief = Duration::from_millis(500);
    assert_eq!(
        client.with_deadline(brief).set("/n", "new").await,
        Err(Error::Deadline(Outcome::Unknown))
    );
    let error = Client::builder().connect_timeout(brief).connect(&address).await.unwrap_err();
    assert!(error.to_string().contains("no quorum"), "{error}");

    cluster.restart(b).await?;
    let (data, stat) = client.get("/n").await?;
    assert_eq!((&data[..], stat.version), (&b"new"[..], 1));
    Ok(())
}

#[tokio::test]
async fn a_malformed_request_is_refused_and_the_connection_goes_on() -> Result<()> {
    let cluster = start(1).await?;
    let mut raw = Raw::open(&cluster.connect_string()).await?;
    for opcode in [OpCode::CREATE, OpCode::GET_DATA, OpCode::MULTI, OpCode::SYNC, OpCode::AUTH] {
        assert_eq!(raw.code((opcode, 1000)).await?, -5, "{opcode:?}");
    }
    assert_eq!(raw.code(create("/a/../b", CreateFlags::PERSISTENT)).await?, -101);
    assert_eq!(raw.code(create("/..", CreateFlags::PERSISTENT)).await?, -8);
    assert_eq!(raw.code(create("/fine", CreateFlags::PERSISTENT)).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_bad_frame_closes_the_connection_and_keeps_the_session() -> Result<()> {
    let cluster = start(1).await?;
    let address = cluster.connect_string();
    let mut raw = Raw::open(&address).await?;
    raw.call(create("/mine", CreateFlags::EPHEMERAL)).await?;
    for length in [MAX_REQUEST_BYTES as i32 + 1, -1, 0] {
        raw.socket.write_all(&length.to_bytes()).await?;
        assert!(raw.is_closed_next().await);
        raw = Raw::resume(&address, &raw.session).await?;
    }
    for unknown in
        [OpCode(77).to_bytes(), Write::Check(Versioned { path: "/".into(), version: 0 }).to_bytes()]
    {
        raw.send_frames(&[[1.to_bytes(), unknown].concat()]).await?;
        assert_eq!(raw.receive().await?.header.code, -6);
        assert!(raw.is_closed_next().await);
        raw = Raw::resume(&address, &raw.session).await?;
    }
    let largest = MAX_REQUEST_BYTES - (1, set("/mine", b"")).to_bytes().len();
    assert_eq!(raw.code(set("/mine", &vec![0; largest])).await?, 0);
    Ok(())
}

#[tokio::test]
async fn another_protocol_is_turned_away() -> Result<()> {
    let cluster = start(1).await?;
    for nonsense in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"\0\0\0\x02hi", b"what"] {
        let mut socket = TcpStream::connect(cluster.connect_string()).await?;
        socket.write_all(nonsense).await?;
        assert!(soon(socket.read_u8()).await.is_err());
    }
    put(&connect(&cluster).await?, "/fine", "").await
}

#[tokio::test]
async fn a_request_that_would_swell_inside_the_server_is_refused_whole() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let deep = |step| format!("/{step}{}{}", "x".repeat(15_000), "/a".repeat(500));
    let steps = (0..60).fold(client.transaction(), |all, step| {
        all.create(&deep(step), "", CreateMode::Persistent.with_parents())
    });
    assert_eq!(
        steps.commit().await.unwrap_err().code(),
        Some(paddock_client::ErrorCode::BadArguments)
    );
    assert_eq!(client.children("/").await?, ["zookeeper"]);
    Ok(())
}

#[tokio::test]
async fn unanswered_calls_are_bounded_and_abandoned_ones_make_room() -> Result<()> {
    let cluster = start(1).await?;
    let ((client, link), value) = (connect_by_link(&cluster).await?, vec![0; 1_000_000]);
    link.cut();
    let mut waiting = Vec::new();
    let refusal = loop {
        let mut call = Box::pin(client.set("/", &value));
        match futures_util::poll!(&mut call) {
            std::task::Poll::Pending if waiting.len() < 300 => waiting.push(call),
            refusal => break refusal,
        }
    };
    assert_eq!(refusal, std::task::Poll::Ready(Err(Error::QueueFull)));
    drop(waiting);
    link.restore();
    assert_eq!(client.set("/", "").await?.version, 1);
    Ok(())
}

#[tokio::test]
async fn an_address_gets_no_more_connections_than_it_is_allowed() -> Result<()> {
    let builder = LocalCluster::builder(1).configure(|_, config| config.connections_per_address(2));
    let cluster = builder.start().await?;
    let address = cluster.connect_string();
    let (first, _second) = (Raw::open(&address).await?, Raw::open(&address).await?);
    assert!(Raw::open(&address).await.is_err());
    drop(first);
    until(async || Raw::open(&address).await.is_ok()).await;
    Ok(())
}

#[tokio::test]
async fn a_retry_that_is_cut_short_does_not_hide_why_the_last_attempt_failed() -> Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    let connecting = Client::builder().connect_timeout(Duration::from_secs(2)).connect(&address);
    // Only the first connection is taken, so the next one waits in the listener's queue.
    let (connected, first) = tokio::join!(connecting, async {
        let (mut socket, _) = listener.accept().await?;
        socket.shutdown().await.map(|()| socket)
    });
    let error = first.and(Ok(connected.unwrap_err()))?;
    assert!(error.to_string().contains("it closed the connection"), "{error}");
    Ok(())
}
