//! Data from earlier releases, and members of different versions.
//!
//! `Config::max_cluster_version` makes a member act as a build that knows no later cluster version.

use std::cell::Cell;
use std::fmt::Write;
use std::fs;

use paddock_client::{Client, CreateMode, ErrorCode, Stat};
use paddock_proto::{ConnectRequest, Encode, Extensions};
use paddock_server::{LocalCluster, Order, Server, ServerError, ServerId, restore};
use paddock_testkit::RawClient;
use tempfile::TempDir;

use crate::support::backups::start_in;
use crate::support::machine::{Machine, with_three_named_members};
use crate::support::*;

/// Checks the tree that both fixtures of format 1 hold. See `fixtures/README.md`.
async fn assert_has_the_tree_of_format_1(cluster: &LocalCluster) -> Result<()> {
    let client = Client::builder().digest("u", "p").connect(&cluster.connect_string()).await?;
    let (mode, stat) = client.get("/app/mode").await?;
    assert_eq!(mode, b"set after the snapshot");
    assert_eq!(stat.version, 1);
    let (bytes, _) = client.get("/app/bytes").await?;
    assert_eq!(bytes, Vec::from_iter(0..=255));
    assert_eq!(client.counter("/count").get().await?, 100);

    let (acl, _) = client.acl("/app/secret").await?;
    assert_eq!(acl, only_for("digest", DIGEST_OF_U_P));
    assert_refused(connect(cluster).await?.get("/app/secret").await, ErrorCode::NoAuth);

    let next_job = client.create("/jobs/job-", "", CreateMode::Sequential).await?;
    assert_eq!(next_job.path, "/jobs/job-0000000002");
    for path in ["/box", "/ttl"] {
        assert!(client.exists(path).await?.is_some(), "{path} is missing");
    }
    until(async || client.exists("/mine").await.unwrap().is_none()).await;
    Ok(())
}

#[tokio::test]
async fn a_data_directory_of_format_1_opens_whole() -> Result<()> {
    let dir = TempDir::new()?;
    let data = dir.path().join("data");
    copy_dir(&fixture("format-1/data"), &data)?;
    assert_has_the_tree_of_format_1(&start_in(&data, 1).await?).await
}

#[tokio::test]
async fn a_backup_of_format_1_restores_whole() -> Result<()> {
    let dir = TempDir::new()?;
    restore(&fixture("format-1/backup"), &dir.path().join("1"))?;
    assert_has_the_tree_of_format_1(&start_in(dir.path(), 1).await?).await
}

/// One line for each znode, with all that a client can read of it.
async fn describe_tree(client: &Client) -> Result<String> {
    let mut lines = String::new();
    let mut unread = vec![String::from("/")];
    while let Some(path) = unread.pop() {
        let (data, stat) = client.get(&path).await?;
        let Stat { czxid, mzxid, pzxid, ctime, mtime, version, cversion, aversion, .. } = stat;
        let (acl, _) = client.acl(&path).await?;
        let data = data.escape_ascii();
        write!(lines, "{path} \"{data}\" zxids {czxid} {mzxid} {pzxid} times {ctime} {mtime}")?;
        writeln!(lines, " versions {version} {cversion} {aversion} acl {}", acl.len())?;

        for name in client.children(&path).await?.iter().rev() {
            // `/zookeeper` holds the members' addresses, which differ at each start.
            if name != "zookeeper" {
                unread.push(paddock_proto::path::join(&path, name));
            }
        }
    }
    Ok(lines)
}

#[tokio::test]
async fn a_log_of_cluster_version_1_replays_to_the_tree_that_its_release_had() -> Result<()> {
    let dir = TempDir::new()?;
    let data = dir.path().join("data");
    copy_dir(&fixture("cluster-version-1/data"), &data)?;
    let expected = fs::read_to_string(fixture("cluster-version-1/tree"))?;

    // The second start replays the same entries again, and then those that the first start added.
    for _ in 0..2 {
        let cluster = soon(LocalCluster::builder(3).data_dir(&data).start()).await?;
        for member in cluster.ids() {
            let address = address_of(&cluster, member);
            let client = Client::builder().digest("user-61", "p").connect(&address).await?;
            assert_eq!(describe_tree(&client).await?, expected);
        }
        converge(&cluster).await;
        cluster.shutdown().await;
    }
    Ok(())
}

/// The cluster version that the upgrade tests lead to.
const LATEST_VERSION: u32 = 2;

#[tokio::test]
async fn a_new_cluster_serves_at_the_version_that_the_upgrade_tests_lead_to() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    assert_eq!(cluster.server(1)?.status().cluster_version, LATEST_VERSION);
    Ok(())
}

/// The hosts of three members, `m1` to `m3`, on which a test can change the build.
struct Hosts {
    data: TempDir,
    machine: Machine,
}

impl Hosts {
    fn new() -> Result<Self> {
        Ok(Self { data: TempDir::new()?, machine: Machine::default() })
    }

    async fn start(&self, id: ServerId, max_cluster_version: u32) -> Result<Server, ServerError> {
        let config = with_three_named_members(config_in(self.data.path().join(id.to_string())));
        self.machine.start_named(id, config.max_cluster_version(max_cluster_version)).await
    }

    /// Bootstraps a cluster at version 1, and returns its members in order.
    async fn start_all_at_version_1(&self) -> Result<Vec<Server>> {
        let servers =
            vec![self.start(1, 1).await?, self.start(2, 1).await?, self.start(3, 1).await?];
        for server in &servers {
            soon(server.ready()).await?;
        }
        Ok(servers)
    }

    /// Restarts one of `servers` as this build.
    async fn upgrade(&self, servers: &mut Vec<Server>, id: ServerId) -> Result<()> {
        let index = id as usize - 1;
        servers.remove(index).shutdown().await;
        servers.insert(index, self.start(id, LATEST_VERSION).await?);
        Ok(soon(servers[index].ready()).await?)
    }

    /// Starts a member as a build that knows only version 1, and returns the error that stops it.
    async fn error_of_old_build(&self, id: ServerId) -> String {
        match self.start(id, 1).await {
            Ok(server) => {
                let error = soon(server.failed()).await;
                server.shutdown().await;
                error.to_string()
            }
            Err(error) => error.to_string(),
        }
    }
}

async fn until_all_at_latest_version(servers: &[Server]) {
    until(async || servers.iter().all(|server| server.status().cluster_version == LATEST_VERSION))
        .await;
}

#[tokio::test]
async fn an_upgrade_rolls_under_load_with_equal_state_hashes_throughout() -> Result<()> {
    let hosts = Hosts::new()?;
    let mut servers = hosts.start_all_at_version_1().await?;
    let client = hosts.machine.client().connect("m1,m2,m3").await?;
    let admin = hosts.machine.client().admin("m1,m2,m3")?;

    // The two versions treat a write to a lock's parent differently.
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
    let assert_members_agree_at = async |version| {
        for _ in 0..3 {
            let rounds_before = rounds.get();
            until(async || rounds.get() > rounds_before).await;
            for member in admin.status().await.unwrap().members {
                assert_eq!(member.digest_agrees, Some(true), "{member:?}");
                assert_eq!(member.status.unwrap().cluster_version, version);
            }
        }
    };
    let rolling_upgrade = async {
        for id in 1..=3 {
            assert_members_agree_at(1).await;
            hosts.upgrade(&mut servers, id).await?;
        }
        until_all_at_latest_version(&servers).await;
        assert_members_agree_at(LATEST_VERSION).await;
        anyhow::Ok(())
    };
    tokio::select! {
        upgraded = rolling_upgrade => upgraded?,
        failed = load => return failed,
    }

    // No add was lost or repeated. The last one may have been in flight when the load was dropped.
    let count = client.counter("/count").get().await?;
    assert!((rounds.get()..=rounds.get() + 1).contains(&count));
    Ok(())
}

#[tokio::test]
async fn an_old_build_cannot_come_back_once_the_cluster_version_has_risen() -> Result<()> {
    const CAUSE: &str = "can follow only up to version 1";
    let hosts = Hosts::new()?;
    let mut servers = hosts.start_all_at_version_1().await?;
    for id in 1..=3 {
        hosts.upgrade(&mut servers, id).await?;
    }
    until_all_at_latest_version(&servers).await;

    // The old build meets the new version in its log.
    servers.remove(2).shutdown().await;
    assert_contains(hosts.error_of_old_build(3).await, CAUSE);

    // The old build meets the new version in its snapshot.
    let new_build = hosts.start(3, LATEST_VERSION).await?;
    soon(new_build.ready()).await?;
    new_build.snapshot().await;
    until(async || hosts.data.path().join("3/paddock/snapshot").exists()).await;
    new_build.shutdown().await;
    assert_contains(hosts.error_of_old_build(3).await, CAUSE);

    // With an empty disk the old build starts, but the leader does not let it join.
    fs::remove_dir_all(hosts.data.path().join("3"))?;
    let _emptied = hosts.start(3, 1).await?;
    let add = Order::Add { server: 3, address: None, is_observer: false };
    assert_contains(servers[0].manage(add).await.unwrap_err(), "cannot follow cluster version 2");
    Ok(())
}

#[tokio::test]
async fn the_handshake_agrees_on_the_highest_extensions_that_both_ends_have() -> Result<()> {
    // Release 0.1.0 looks for exactly these bytes, at these offsets, and ignores what follows.
    const MARKER: &[u8] = b"paddock\x01";
    const OFFSET_IN_REQUEST: usize = 45;
    const OFFSET_IN_RESPONSE: usize = 37;

    let cluster = start(1).await?;
    for (asked, agreed) in [(1, Extensions::V1), (2, Extensions::V2), (99, Extensions::LATEST)] {
        let request = ConnectRequest {
            read_only: Some(false),
            extensions: Extensions(asked),
            ..ConnectRequest::default()
        };
        assert!(request.to_bytes()[OFFSET_IN_REQUEST..].starts_with(MARKER));
        let response = RawClient::connect(&cluster.connect_string(), &request).await?.session;
        assert!(response.to_bytes()[OFFSET_IN_RESPONSE..].starts_with(MARKER));
        assert!(response.cluster.is_some());
        assert_eq!(response.extensions, agreed);
    }
    Ok(())
}
