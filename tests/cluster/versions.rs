//! Data from earlier releases, and members of different versions.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use paddock_client::{Client, Stat};
use paddock_server::LocalCluster;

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
