//! Four-letter words, in the shapes that tools parse.

use std::collections::BTreeMap;

use paddock_proto::request::{CreateFlags, Read};
use paddock_server::LocalCluster;

use crate::support::raw::{Raw, create, lookup, word};
use crate::support::*;

async fn start_with_all_words(size: usize, observers: usize) -> Result<LocalCluster> {
    let builder = LocalCluster::builder(size).observers(observers);
    Ok(builder.configure(|_, config| config.four_letter_words(["*"])).start().await?)
}

fn fields(text: &str, separator: char) -> BTreeMap<&str, &str> {
    let lines = text.lines().filter(|line| *line != "membership: ");
    lines
        .map(|line| line.split_once(separator).filter(|(_, value)| !value.is_empty()).expect(line))
        .collect()
}

#[tokio::test]
async fn srvr_has_zookeepers_shape() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    for (member, mode) in [(leader, "Mode: leader"), (follower, "Mode: follower")] {
        let answer = word(&cluster.server(member)?.connect_string(), "srvr\n").await?;
        let keys: Vec<_> = answer.lines().filter_map(|line| line.split(':').next()).collect();
        let expected = "Zookeeper version,Latency min/avg/max,Received,Sent,Connections,Outstanding,Zxid,Mode,Node count";
        assert_eq!(keys.join(","), expected);
        assert!(answer.contains(mode) && answer.ends_with("Node count: 5\n"), "{answer}");
    }
    assert!(word(&start(1).await?.connect_string(), "srvr").await?.contains("Mode: standalone"));
    Ok(())
}

#[tokio::test]
async fn only_listed_words_are_answered() -> Result<()> {
    let cluster = start(1).await?;
    let address = cluster.connect_string();
    assert_eq!(word(&address, "ruok\n").await?, "imok");
    assert_eq!(
        word(&address, "dump").await?,
        "dump is not executed because it is not in the whitelist.\n"
    );
    assert_eq!(word(&address, "what").await.unwrap_or_default(), "");
    Ok(())
}

#[tokio::test]
async fn the_leaders_figures_count_its_followers_and_observers() -> Result<()> {
    let cluster = start_with_all_words(4, 1).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let ask = async |member, text| word(&cluster.server(member)?.connect_string(), text).await;
    let synced = "zk_learners\t3\nzk_synced_followers\t2\nzk_synced_observers\t1\n";
    until(async || ask(leader, "mntr").await.unwrap().contains(synced)).await;
    for (member, state) in [(leader, "leader"), (follower, "follower"), (4, "observer")] {
        let text = ask(member, "mntr").await?;
        let mut figures = fields(&text, '\t');
        assert!(text.starts_with("zk_version\t3.9.") && figures["zk_quorum_size"] == "3");
        assert_eq!(figures.remove("zk_server_state"), Some(state));
        figures.retain(|key, _| !["zk_version", "zk_peer_state"].contains(key));
        assert!(figures.values().all(|value| value.parse::<f64>().is_ok()), "{text}");
    }
    until(async || ask(4, "conf").await.unwrap().contains("server.4=")).await;
    let text = ask(4, "conf").await?;
    let settings = fields(&text, '=');
    assert!(
        cluster.connect_string().ends_with(settings["clientPort"]) && settings["serverId"] == "4"
    );
    assert!(
        settings["server.4"].ends_with(":observer")
            && settings["server.1"].ends_with(":participant")
    );
    assert!(ask(4, "dirs").await?.contains(&format!("logdir_size: {}\n", settings["dataLogSize"])));
    Ok(())
}

#[tokio::test]
async fn connections_sessions_and_watches_are_listed() -> Result<()> {
    let cluster = start_with_all_words(1, 0).await?;
    let address = cluster.connect_string();
    let ask = async |text| word(&address, text).await;
    let mut raw = Raw::open(&address).await?;
    let (id, peer) = (raw.session.session, raw.socket.local_addr()?);
    raw.call(create("/mine", CreateFlags::EPHEMERAL)).await?;
    raw.call(Read::Exists(lookup("/\u{1b}[2J", true))).await?;
    raw.call(Read::GetData(lookup("/mine", true))).await?;

    let brief = format!(" /{peer}[1](queued=0,recved=3,sent=3");
    assert!(ask("stat").await?.contains(&format!("UTC\nClients:\n{brief})\n\nLatency")));
    let full = ask("cons").await?;
    assert!(
        full.starts_with(&format!("{brief},sid={id},lop=GETD,est=")) && full.ends_with(")\n\n"),
        "{full}"
    );
    assert_eq!(ask("wchs").await?, "1 connections watching 2 paths\nTotal watches:2\n");
    assert_eq!(ask("wchc").await?, format!("{id}\n\t/mine\n\t/\u{fffd}[2J\n\n"));
    assert!(ask("wchp").await?.starts_with(&format!("/mine\n\t{id}\n")));
    assert!(
        ask("dump").await?.contains(&format!("Sessions with Ephemerals (1):\n{id}:\n\t/mine\n"))
    );
    assert!(ask("envi").await?.starts_with("Environment:\nzookeeper.version=3.9."));
    assert_eq!(ask("isro").await?, "rw");

    assert_eq!(ask("crst").await?, "Connection stats reset.\n");
    assert!(
        ask("stat").await?.contains("recved=0") && ask("srvr").await?.contains("Received: 3\n")
    );
    assert_eq!(ask("srst").await?, "Server stats reset.\n");
    assert!(ask("srvr").await?.contains("Received: 0\n"));
    Ok(())
}
