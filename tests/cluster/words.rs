//! Four-letter words, in the shapes that tools parse.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use paddock_platform::Stream;
use paddock_proto::ConnectRequest;
use paddock_proto::request::{CreateFlags, Read};
use paddock_server::{LocalCluster, ServerId};
use paddock_testkit::requests::{create, watching};
use paddock_testkit::{RawClient, words};
use tokio::net::TcpStream;

use crate::support::*;

/// The observer in [`start_with_an_observer`].
const OBSERVER: ServerId = 4;

async fn start_with_an_observer() -> Result<LocalCluster> {
    let builder = LocalCluster::builder(4).observers(1);
    Ok(builder.configure(|_, config| config.four_letter_words(["*"])).start().await?)
}

async fn ask(cluster: &LocalCluster, member: ServerId, word: &str) -> String {
    words::ask(&address_of(cluster, member), word).await.unwrap()
}

/// Splits each line into a key and a value, and checks that no value is empty.
fn fields(text: &str, separator: char) -> BTreeMap<&str, &str> {
    let lines = text.lines().filter(|line| *line != "membership: ");
    lines
        .map(|line| line.split_once(separator).filter(|(_, value)| !value.is_empty()).expect(line))
        .collect()
}

#[tokio::test]
async fn srvr_has_zookeepers_shape() -> Result<()> {
    const KEYS: [&str; 9] = [
        "Zookeeper version",
        "Latency min/avg/max",
        "Received",
        "Sent",
        "Connections",
        "Outstanding",
        "Zxid",
        "Mode",
        "Node count",
    ];
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    for (member, mode) in [(leader, "Mode: leader"), (follower, "Mode: follower")] {
        let answer = ask(&cluster, member, "srvr\n").await;
        assert_eq!(Vec::from_iter(answer.lines().filter_map(|line| line.split(':').next())), KEYS);
        assert_contains(&answer, mode);
        assert!(answer.ends_with("Node count: 5\n"), "{answer}");
    }
    assert_contains(ask(&start(1).await?, 1, "srvr").await, "Mode: standalone");
    Ok(())
}

#[tokio::test]
async fn only_listed_words_are_answered() -> Result<()> {
    let cluster = start(1).await?;
    assert_eq!(ask(&cluster, 1, "ruok\n").await, "imok");
    assert_eq!(
        ask(&cluster, 1, "dump").await,
        "dump is not executed because it is not in the whitelist.\n"
    );
    assert_eq!(words::ask(&cluster.connect_string(), "what").await.unwrap_or_default(), "");
    Ok(())
}

#[tokio::test]
async fn mntr_gives_numbers_and_the_leader_counts_its_followers_and_observers() -> Result<()> {
    let cluster = start_with_an_observer().await?;
    let [leader, follower, _] = roles(&cluster).await;
    let counts = "zk_learners\t3\nzk_synced_followers\t2\nzk_synced_observers\t1\n";
    until(async || ask(&cluster, leader, "mntr").await.contains(counts)).await;

    for (member, state) in [(leader, "leader"), (follower, "follower"), (OBSERVER, "observer")] {
        let text = ask(&cluster, member, "mntr").await;
        assert!(text.starts_with("zk_version\t3.9."), "{text}");
        let mut figures = fields(&text, '\t');
        assert_eq!(figures["zk_quorum_size"], "3");
        assert_eq!(figures.remove("zk_server_state"), Some(state));
        figures.remove("zk_version");
        figures.remove("zk_peer_state");
        assert!(figures.values().all(|value| value.parse::<f64>().is_ok()), "{text}");
    }
    Ok(())
}

#[tokio::test]
async fn conf_and_dirs_describe_the_member_and_the_membership() -> Result<()> {
    let cluster = start_with_an_observer().await?;
    until(async || ask(&cluster, OBSERVER, "conf").await.contains("server.4=")).await;
    let text = ask(&cluster, OBSERVER, "conf").await;
    let settings = fields(&text, '=');
    assert!(address_of(&cluster, OBSERVER).ends_with(settings["clientPort"]));
    assert_eq!(settings["serverId"], "4");
    assert!(settings["server.4"].ends_with(":observer"));
    assert!(settings["server.1"].ends_with(":participant"));

    let log_size = format!("logdir_size: {}\n", settings["dataLogSize"]);
    assert_contains(ask(&cluster, OBSERVER, "dirs").await, &log_size);
    Ok(())
}

/// A server that answers every word, and its only client.
struct OneClient {
    cluster: LocalCluster,
    client: RawClient,
    client_address: SocketAddr,
}

/// The client makes three requests: it creates `/mine`, and watches that and a path with an escape
/// code.
async fn start_with_one_client() -> Result<OneClient> {
    let cluster = start_with(1, |config| config.four_letter_words(["*"])).await?;
    let socket = TcpStream::connect(cluster.connect_string()).await?;
    let client_address = socket.local_addr()?;
    let peer = socket.peer_addr()?;
    let (reader, writer) = socket.into_split();
    let stream = Stream {
        reader: Box::new(reader),
        writer: Box::new(writer),
        peer,
        reserve_left_percent: 100,
    };
    let request = ConnectRequest { timeout_ms: 30_000, ..ConnectRequest::default() };
    let mut client = soon(RawClient::handshake(stream, &request)).await?;

    soon(client.call(create("/mine", CreateFlags::EPHEMERAL))).await?;
    soon(client.call(Read::Exists(watching("/\u{1b}[2J")))).await?;
    soon(client.call(Read::GetData(watching("/mine")))).await?;
    Ok(OneClient { cluster, client, client_address })
}

#[tokio::test]
async fn connections_sessions_and_watches_are_listed() -> Result<()> {
    let OneClient { cluster, client, client_address } = start_with_one_client().await?;
    let ask = async |word| ask(&cluster, 1, word).await;
    let id = client.session.session;

    let brief = format!(" /{client_address}[1](queued=0,recved=3,sent=3");
    assert_contains(ask("stat").await, &format!("UTC\nClients:\n{brief})\n\nLatency"));
    let full = ask("cons").await;
    assert!(full.starts_with(&format!("{brief},sid={id},lop=GETD,est=")), "{full}");
    assert!(full.ends_with(")\n\n"), "{full}");

    assert_eq!(ask("wchs").await, "1 connections watching 2 paths\nTotal watches:2\n");
    assert_eq!(ask("wchc").await, format!("{id}\n\t/\u{fffd}[2J\n\t/mine\n\n"));
    assert_eq!(ask("wchp").await, format!("/\u{fffd}[2J\n\t{id}\n/mine\n\t{id}\n\n"));
    assert_contains(ask("dump").await, &format!("Sessions with Ephemerals (1):\n{id}:\n\t/mine\n"));
    assert!(ask("envi").await.starts_with("Environment:\nzookeeper.version=3.9."));
    assert_eq!(ask("isro").await, "rw");
    Ok(())
}

#[tokio::test]
async fn the_connections_and_the_servers_statistics_are_reset_separately() -> Result<()> {
    let server = start_with_one_client().await?;
    let ask = async |word| ask(&server.cluster, 1, word).await;

    assert_eq!(ask("crst").await, "Connection stats reset.\n");
    assert_contains(ask("stat").await, "recved=0");
    assert_contains(ask("srvr").await, "Received: 3\n");

    assert_eq!(ask("srst").await, "Server stats reset.\n");
    assert_contains(ask("srvr").await, "Received: 0\n");
    Ok(())
}
