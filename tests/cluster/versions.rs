//! Data from earlier releases, and members of different versions.

use std::cell::Cell;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use paddock_client::{Client, Stat};
use paddock_proto::{ConnectRequest, Encode, Extensions};
use paddock_server::{Config, LocalCluster, Order, Server, ServerId};

use crate::support::faults::Machine;
use crate::support::raw::Raw;
use crate::support::*;

/// One line for each node, with all that a client can read of it.
async fn describe_tree(client: &Client) -> Result<String> {
    let mut lines = String::new();
    let mut paths = vec![String::from("/")];
    while let Some(path) = paths.pop() {
        let (data, stat) = client.get(&path).await?;
        let Stat { czxid, mzxid, pzxid, ctime, mtime, version, cversion, aversion, .. } = stat;
        let entries = client.acl(&path).await?.0.len();
        let data = data.escape_ascii();
        write!(lines, "{path} \"{data}\" zxids {czxid} {mzxid} {pzxid} times {ctime} {mtime}")?;
        writeln!(lines, " versions {version} {cversion} {aversion} acl {entries}")?;
        let children = client.children(&path).await?.into_iter().rev();
        // The members' addresses are published there, and differ at each start.
        let children = children.filter(|name| name != "zookeeper");
        paths.extend(children.map(|name| format!("{}/{name}", path.trim_end_matches('/'))));
    }
    Ok(lines)
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

#[tokio::test]
async fn a_log_of_cluster_version_1_replays_to_the_tree_that_its_release_had() -> Result<()> {
    let dir = tempfile::tempdir()?;
    copy_dir(&fixture("cluster-version-1/data"), &dir.path().join("data"))?;
    let expected = std::fs::read_to_string(fixture("cluster-version-1/tree"))?;
    // The second start replays the same entries again, and those that the first one added.
    for _ in 0..2 {
        let cluster =
            soon(LocalCluster::builder(3).data_dir(dir.path().join("data")).start()).await?;
        for member in cluster.ids() {
            let hosts = cluster.server(member)?.connect_string();
            let client = Client::builder().digest("user-61", "p").connect(&hosts).await?;
            assert_eq!(describe_tree(&client).await?, expected);
        }
        converge(&cluster).await;
        cluster.shutdown().await;
    }
    Ok(())
}

/// Three members whose builds a test can change. Their names follow them to new ports.
struct Hosts {
    data: tempfile::TempDir,
    machine: Machine,
}

impl Hosts {
    async fn start(&self, id: ServerId, max_cluster_version: u32) -> Result<Server> {
        let config = Config::new(self.data.path().join(id.to_string())).id(id);
        let config = (1..=3).fold(config, |config, id| config.member(id, format!("m{id}:2888")));
        let config = config.client_address("127.0.0.1:0").max_cluster_version(max_cluster_version);
        self.machine.point(&format!("m{id}:2888"), "127.0.0.1:0");
        let server = Server::start(config.platform(self.machine.platform())).await?;
        self.machine.point(&format!("m{id}:2888"), &self.machine.last_listened());
        self.machine.point(&format!("m{id}:2181"), &server.connect_string());
        Ok(server)
    }
}

#[tokio::test]
async fn an_upgrade_rolls_under_load_with_equal_state_hashes_throughout() -> Result<()> {
    let hosts = Hosts { data: tempfile::tempdir()?, machine: Machine::default() };
    let mut servers =
        vec![hosts.start(1, 1).await?, hosts.start(2, 1).await?, hosts.start(3, 1).await?];
    let (builder, all) = (Client::builder().platform(hosts.machine.platform()), "m1,m2,m3");
    let (client, admin) = (builder.clone().connect(all).await?, builder.admin(all)?);

    // Writing to a lock's parent is a write that the two versions treat differently.
    let rounds = Cell::new(0);
    let load = async {
        loop {
            let parent = format!("/parent-{}", rounds.get());
            client.fair_lock(&format!("{parent}/lock")).lock().await?.unlock().await?;
            client.set(&parent, "data").await?;
            client.counter("/count").add(1).await?;
            rounds.update(|rounds| rounds + 1);
        }
    };
    let expect_agreement = async |version| {
        for _ in 0..3 {
            let rounds_before = rounds.get();
            until(async || rounds.get() > rounds_before).await;
            for member in admin.status().await.unwrap().members {
                assert_eq!(member.digest_agrees, Some(true), "{member:?}");
                assert_eq!(member.status.unwrap().cluster_version, version);
            }
        }
    };
    let upgrade = async {
        for id in 1..=3 {
            expect_agreement(1).await;
            servers.remove(0).shutdown().await;
            servers.push(hosts.start(id, 2).await?);
            soon(servers[2].ready()).await?;
        }
        until(async || servers.iter().all(|server| server.status().cluster_version == 2)).await;
        expect_agreement(2).await;
        anyhow::Ok(())
    };
    tokio::select! {
        upgraded = upgrade => upgraded?,
        failed = load => return failed,
    }
    assert!([0, 1].contains(&(client.counter("/count").get().await? - rounds.get())));

    // An old build stops where it meets the new version: in its log, or else in its snapshot.
    for takes_snapshot in [false, true] {
        if takes_snapshot {
            servers.push(hosts.start(3, 2).await?);
            soon(servers[2].ready()).await?;
            servers[2].snapshot().await;
            until(async || hosts.data.path().join("3/paddock/snapshot").exists()).await;
        }
        servers.remove(2).shutdown().await;
        let error = match hosts.start(3, 1).await {
            Ok(old) => {
                let error = soon(old.failed()).await;
                old.shutdown().await;
                error.to_string()
            }
            Err(error) => error.to_string(),
        };
        assert!(error.contains("can follow only up to version 1"), "{error}");
    }

    std::fs::remove_dir_all(hosts.data.path().join("3"))?;
    let _emptied = hosts.start(3, 1).await?;
    let added =
        servers[0].manage(Order::Add { server: 3, address: None, is_observer: false }).await;
    assert!(added.unwrap_err().to_string().contains("cannot follow cluster version 2"));
    Ok(())
}

#[tokio::test]
async fn the_handshake_agrees_on_the_highest_extensions_that_both_ends_have() -> Result<()> {
    let cluster = start(1).await?;
    for (asked, agreed) in [(1, Extensions::V1), (2, Extensions::V2), (99, Extensions::LATEST)] {
        let request = ConnectRequest {
            read_only: Some(false),
            extensions: Extensions(asked),
            ..ConnectRequest::default()
        };
        // Release 0.1.0 looks for exactly these bytes, at this place, and ignores what follows.
        assert!(request.to_bytes()[45..].starts_with(b"paddock\x01"));
        let response = Raw::handshake(&cluster.connect_string(), &request).await?.session;
        assert!(response.to_bytes()[37..].starts_with(b"paddock\x01"));
        assert!(response.cluster.is_some() && response.extensions == agreed);
    }
    Ok(())
}
