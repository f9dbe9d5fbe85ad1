//! Makes a real ZooKeeper write files under load, and compares their import with what it served.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use paddock_client::{Client, CreateMode, Zxid};
use paddock_proto::path;
use paddock_proto::request::{CreateFlags, Multi, Write};
use paddock_server::{ImportError, Imported, LocalCluster, NewCluster};
use paddock_testkit::RawClient;
use paddock_testkit::requests::create;
use rand::RngExt;
use tempfile::TempDir;

use crate::dump::{Znode, assert_same, connect_as_super, dump, has_null_data};
use crate::generator::{Generator, Placement};
use crate::support::*;
use crate::zookeeper::ZooKeeper;

/// A container and a TTL znode, which Paddock's reaper deletes soon after the import.
const REAPED: [&str; 2] = ["/box", "/brief"];

/// The files that a ZooKeeper left when it was killed under load, and what it had served.
pub struct ZooKeeperFiles {
    pub killed: ZooKeeper,
    /// The tree as it was before the last burst of creates, which were all below `/late`.
    tree: BTreeMap<String, Znode>,
    /// The paths in that burst whose creates were acknowledged.
    late: Vec<String>,
}

impl ZooKeeperFiles {
    /// `compression` is ZooKeeper's method for its snapshots, or is empty for none.
    pub async fn write(compression: &str) -> Result<Self> {
        let mut zookeeper = ZooKeeper::standalone(&format!(
            "snapCount=3000\npreAllocSize=256\nsnapshot.compression.method={compression}\n\
             DigestAuthenticationProvider.superDigest={DIGEST_OF_U_P}"
        ))
        .await?;
        let client = connect_as_super(&zookeeper.address).await?;
        let mut raw = RawClient::open(&zookeeper.address).await?;
        for path in ["/late", "/null", "/bulk", "/queue"] {
            raw.call(create(path, CreateFlags::PERSISTENT)).await?;
        }
        slow_down_snapshots(&client, "/bulk/", 4000).await?;
        let item = client.create("/queue/", "", CreateMode::Sequential).await?;
        client.delete(&item.path).await?;
        client.create("/box", "", CreateMode::Container).await?;
        client.create("/box/mine", "", CreateMode::Ephemeral).await?;
        client.create("/brief", "", CreateMode::Ttl(Duration::from_millis(1))).await?;
        let _sessions = try_join_all((0..8).map(|seed| churn(&zookeeper.address, seed))).await?;
        let tree = dump(&zookeeper.address).await?;

        // The kill finds up to a hundred creates in flight.
        let create_late = || client.create("/late/", "", CreateMode::Sequential);
        let mut creates = stream::repeat_with(create_late).buffered(100);
        let late = creates.by_ref().take(500).map(|created| created.unwrap().path).collect().await;
        zookeeper.kill().await?;

        let files = Self { killed: zookeeper, tree, late };
        files.remove_unfinished_files()?;
        Ok(files)
    }

    /// The snapshots, oldest first.
    pub fn snapshots(&self) -> Vec<PathBuf> {
        list(&self.killed.data_dir, "snapshot.")
    }

    /// The transaction logs, oldest first.
    pub fn logs(&self) -> Vec<PathBuf> {
        list(&self.killed.log_dir, "log.")
    }

    pub fn import_into(&self, data_dir: &Path) -> Result<Imported, ImportError> {
        let new_cluster = NewCluster::new(data_dir).lease_wait(Duration::ZERO);
        new_cluster.import(&self.killed.data_dir, Some(&self.killed.log_dir), |_| {})
    }

    /// Removes the newest snapshot or log if the kill left it unfinished, as the import tells a
    /// user to.
    fn remove_unfinished_files(&self) -> Result<()> {
        let is_newest_snapshot = |path: &PathBuf| self.snapshots().last() == Some(path);
        loop {
            let unfinished = match self.import_into(TempDir::new()?.path()) {
                Ok(_) => return Ok(()),
                Err(ImportError::BadSnapshot { path, .. }) if is_newest_snapshot(&path) => path,
                Err(ImportError::BadLog { path, .. }) if fs::metadata(&path)?.len() == 0 => path,
                // This snapshot was finished just before the kill, and shows a write that no log
                // has.
                Err(ImportError::Gap { path, .. }) if is_newest_snapshot(&path) => path,
                Err(error) => return Err(error.into()),
            };
            fs::remove_file(unfinished)?;
        }
    }

    /// Checks that a cluster which was started from these files serves what ZooKeeper did.
    pub async fn assert_served_by(
        &self,
        cluster: &LocalCluster,
        imported: &Imported,
    ) -> Result<()> {
        let client = connect_as_super(&cluster.connect_string()).await?;
        for path in REAPED {
            until(async || client.exists(path).await.unwrap().is_none()).await;
        }
        self.assert_same_tree(dump(&cluster.connect_string()).await?);

        let ephemerals = self.tree.values().filter(|znode| znode.stat.is_ephemeral()).count();
        assert!(ephemerals > 1);
        assert_eq!(imported.dropped_ephemerals, ephemerals);
        assert_eq!(imported.longest_session_ms, 30_000);
        assert!(has_null_data(&address_of(cluster, 1), "/null").await?);

        let next = client.create("/queue/", "", CreateMode::Sequential).await?;
        assert_eq!(next.path, "/queue/0000000001");
        assert!(next.stat.czxid > imported.zxid);
        Ok(())
    }

    fn assert_same_tree(&self, mut actual: BTreeMap<String, Znode>) {
        let mut expected = self.tree.clone();
        assert!(self.late.iter().all(|path| actual.contains_key(path)));
        for tree in [&mut actual, &mut expected] {
            tree.retain(|path, _| !path.starts_with("/late"));
        }

        // The import drops the ephemeral znodes, and the reaper has deleted some more.
        let is_gone = |path: &String, znode: &mut Znode| {
            znode.stat.is_ephemeral() || REAPED.contains(&path.as_str())
        };
        let gone = Vec::from_iter(expected.extract_if(.., is_gone).map(|(path, _)| path));
        let parents = Vec::from_iter(gone.iter().map(|path| path::split(path).unwrap().0));

        // A delete changes its parent's `pzxid`, adds one to `cversion`, and takes one from the
        // number of children. The sum of the last two stays twice the sequence counter, so that is
        // compared.
        for (path, Znode { stat, .. }) in actual.iter_mut().chain(&mut expected) {
            if parents.contains(&path.as_str()) {
                stat.cversion += stat.num_children as i32;
                stat.num_children = 0;
                stat.pzxid = Zxid(0);
            }
        }
        assert_same(&actual, &expected);
    }
}

/// The files in the `version-2` folder of `dir` whose names begin with `prefix`, oldest first.
pub fn list(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir.join("version-2")).unwrap().map(|entry| entry.unwrap());
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths = Vec::from_iter(named.map(|entry| entry.path()));
    // A name holds a zxid in hex with no leading zeros, so a shorter name is an older one.
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    paths
}

/// Creates so many znodes that each snapshot takes long enough for many writes to overtake it.
pub async fn slow_down_snapshots(client: &Client, prefix: &str, count: usize) -> Result<()> {
    try_join_all((0..count).map(|_| client.create(prefix, [7; 200], CreateMode::Sequential)))
        .await?;
    Ok(())
}

/// Sends bursts of random writes, each from a new session. Returns the last session, which is still
/// open.
pub async fn churn(address: &str, seed: u64) -> Result<RawClient> {
    const BURSTS: usize = 8;
    const WRITES_PER_BURST: usize = 200;
    let mut generator = Generator::new(seed);
    let mut raw = RawClient::open(address).await?;
    raw.call(create(&generator.root, CreateFlags::PERSISTENT)).await?;
    for _ in 0..BURSTS {
        raw.call(Write::CloseSession(())).await?;
        raw = RawClient::open(address).await?;
        for _ in 0..WRITES_PER_BURST {
            if generator.rng.random_ratio(1, 5) {
                let steps = [(); 2].map(|()| lasting_write(&mut generator, Placement::InMulti));
                raw.queue(Write::Multi(Multi(steps.into())));
            } else {
                raw.queue(lasting_write(&mut generator, Placement::Alone));
            }
        }
        while raw.unanswered() > 0 {
            raw.receive().await?;
        }
    }
    Ok(raw)
}

/// Any write but the create of a container, which Paddock's reaper would delete during the
/// comparison.
fn lasting_write(generator: &mut Generator, placement: Placement) -> Write<'static> {
    loop {
        let write = generator.write(placement);
        if !matches!(write, Write::CreateContainer(_)) {
            return write;
        }
    }
}
