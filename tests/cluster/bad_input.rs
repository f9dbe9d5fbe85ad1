//! Bad input gets an error that names its cause, and loses nothing.

use std::time::Duration;

use paddock_client::{Client, CreateMode, Error, ErrorCode, Outcome, PathError};
use paddock_proto::request::{CreateFlags, Versioned, Write};
use paddock_proto::{Encode, MAX_REQUEST_BYTES, OpCode, Xid};
use paddock_server::{Config, LocalCluster, Server, ServerError, StorageError};
use paddock_testkit::requests::{create, set};
use paddock_testkit::{Encoded, RawClient, ReservedPort};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

const BRIEF: Duration = Duration::from_millis(500);

#[tokio::test]
async fn a_port_or_a_data_directory_in_use_is_named() -> Result<()> {
    let cluster = start(1).await?;
    let address = cluster.connect_string();
    let client = connect(&cluster).await?;
    put(&client, "/n", "kept").await?;

    let elsewhere = tempfile::tempdir()?;
    let same_port = Config::new(elsewhere.path()).client_address(&address);
    let error = Server::start(same_port).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot listen for clients on {address}")), "{error}");

    let error = Server::start(config_in(data_dir_of(&cluster, 1))).await.unwrap_err();
    assert!(matches!(error, ServerError::Storage(StorageError::InUse { .. })), "{error}");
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

    // Member 2's data is opened under the default id, and then under its own id but with no peers.
    let config = config_in(data.path().join("2"));
    let error = Server::start(config.clone()).await.unwrap_err();
    assert!(
        matches!(error, ServerError::Storage(StorageError::WrongServer { owner: 2, id: 1, .. })),
        "{error}"
    );
    assert!(matches!(Server::start(config.id(2)).await, Err(ServerError::OtherMembers { .. })));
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
    let started = Server::start(config_in(data.path())).await;
    assert!(matches!(started, Err(ServerError::Storage(StorageError::ZooKeeperData { .. }))));
    Ok(())
}

#[tokio::test]
async fn the_client_refuses_a_bad_path_itself() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let relative = client.get("a").await;
    assert_eq!(relative, Err(Error::BadPath { path: "a".into(), cause: PathError::NotAbsolute }));
    let trailing_slash = client.create("/a/", "", CreateMode::Persistent).await;
    assert!(matches!(trailing_slash, Err(Error::BadPath { .. })));
    assert_contains(client.fair_lock("/a//b").lock().await.unwrap_err(), "doubled slash");
    Ok(())
}

#[tokio::test]
async fn the_client_refuses_an_oversized_request_and_the_largest_that_it_sends_is_accepted()
-> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let Err(Error::TooLarge(request_bytes)) = client.set("/", vec![0; MAX_REQUEST_BYTES]).await
    else {
        panic!("the value was not refused as too large")
    };
    let overhead = request_bytes - MAX_REQUEST_BYTES;
    client.set("/", vec![0; MAX_REQUEST_BYTES - overhead]).await?;
    Ok(())
}

#[tokio::test]
async fn a_wrong_connect_string_is_explained() {
    for (text, problem) in [
        ("", "it names no server"),
        ("zk://host:2181", "it takes no scheme"),
        ("host:http", "\"http\" is not a port number"),
        ("host:2181;other:2181", "is not a host name"),
        ("::1", "is not a host name"),
        ("host:2181/app/", "the chroot is no path"),
    ] {
        let error = Client::connect(text).await.unwrap_err();
        assert!(matches!(error, Error::BadConnectString { .. }), "{error}");
        assert_contains(error, problem);
    }
}

#[tokio::test]
async fn a_refused_connection_is_reported_with_its_address() -> Result<()> {
    let unused = ReservedPort::new()?;
    let address = unused.address().to_string();
    let error = Client::builder().connect_timeout(BRIEF).connect(&address).await.unwrap_err();
    let expected = format!("cannot connect: {address}: Connection refused");
    assert!(error.to_string().starts_with(&expected), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_retry_that_is_cut_short_does_not_hide_why_the_last_attempt_failed() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    let connecting = Client::builder().connect_timeout(Duration::from_secs(2)).connect(&address);
    // Only the first connection is accepted, so the retry waits in the listener's queue.
    let hang_up_on_first = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.shutdown().await.unwrap();
        socket
    };
    let (connected, _socket) = tokio::join!(connecting, hang_up_on_first);
    assert_contains(connected.unwrap_err(), "it closed the connection");
    Ok(())
}

#[tokio::test]
async fn without_a_quorum_nothing_is_acknowledged_and_the_errors_say_why() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, follower, other_follower] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    put(&client, "/n", "old").await?;
    cluster.kill(follower).await?;
    cluster.kill(other_follower).await?;

    let write = client.with_deadline(BRIEF).set("/n", "new").await;
    assert_eq!(write, Err(Error::Deadline(Outcome::Unknown)));
    let impatient = Client::builder().connect_timeout(BRIEF);
    assert_contains(
        impatient.connect(&address_of(&cluster, leader)).await.unwrap_err(),
        "no quorum",
    );

    // The write whose outcome was unknown happens after all, and only once.
    cluster.restart(follower).await?;
    let (data, stat) = client.get("/n").await?;
    assert_eq!(data, b"new");
    assert_eq!(stat.version, 1);
    Ok(())
}

#[tokio::test]
async fn a_malformed_request_is_refused_and_the_connection_goes_on() -> Result<()> {
    let cluster = start(1).await?;
    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    // Each of these bodies is a lone number, where a whole record belongs.
    for opcode in [OpCode::CREATE, OpCode::GET_DATA, OpCode::MULTI, OpCode::SYNC, OpCode::AUTH] {
        assert_eq!(raw.code((opcode, 1000)).await?, ErrorCode::Marshalling as i32, "{opcode:?}");
    }
    for (path, code) in [
        ("/a/../b", ErrorCode::NoNode as i32),
        ("/..", ErrorCode::BadArguments as i32),
        ("/fine", 0),
    ] {
        assert_eq!(raw.code(create(path, CreateFlags::PERSISTENT)).await?, code, "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_frame_length_closes_the_connection_and_keeps_the_session() -> Result<()> {
    let cluster = start(1).await?;
    let address = cluster.connect_string();
    let mut raw = RawClient::open(&address).await?;
    raw.call(create("/mine", CreateFlags::EPHEMERAL)).await?;
    for length in [MAX_REQUEST_BYTES as i32 + 1, -1, 0] {
        raw.send_bytes(&length.to_bytes()).await?;
        assert!(raw.is_closed_next().await);
        raw = RawClient::resume(&address, &raw.session).await?;
    }

    // The longest frame that is allowed gets through, and finds the session's znode.
    let overhead = (Xid(1), set("/mine", b"")).to_bytes().len();
    assert_eq!(raw.code(set("/mine", &vec![0; MAX_REQUEST_BYTES - overhead])).await?, 0);
    Ok(())
}

#[tokio::test]
async fn an_unknown_operation_is_refused_closes_the_connection_and_keeps_the_session() -> Result<()>
{
    let cluster = start(1).await?;
    let address = cluster.connect_string();
    let mut raw = RawClient::open(&address).await?;
    raw.call(create("/mine", CreateFlags::EPHEMERAL)).await?;
    let check_outside_a_multi = Write::Check(Versioned { path: "/".into(), version: 0 });
    for unknown in [OpCode(77).to_bytes(), check_outside_a_multi.to_bytes()] {
        assert_eq!(raw.code(Encoded(&unknown)).await?, ErrorCode::Unimplemented as i32);
        assert!(raw.is_closed_next().await);
        raw = RawClient::resume(&address, &raw.session).await?;
    }
    assert_eq!(raw.code(set("/mine", b"")).await?, 0);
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
