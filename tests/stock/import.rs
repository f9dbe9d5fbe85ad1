//! Files that a real ZooKeeper wrote under load become Paddock clusters.

mod ensemble;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use paddock_client::{CreateMode, Zxid};
use paddock_proto::request::{CreateFlags, Multi, Write};
use paddock_proto::{Encode, path};
use paddock_server::{ImportError, Imported, LocalCluster};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use self::ensemble::Ensemble;
use crate::dump::*;
use crate::generator::Generator;
use crate::support::raw::{Raw, create, set};
use crate::support::*;
use crate::zookeeper::ZooKeeper;

/// What a ZooKeeper left when it was killed, and what it had shown.
struct Legacy {
    files: TempDir,
    /// Less the nodes that were being made at the end, which are in `late`.
    tree: BTreeMap<String, Node>,
    late: Vec<String>,
}

impl Legacy {
    async fn write(compression: &str) -> Result<Self> {
        let zookeeper = ZooKeeper::start_with(&format!(
            "snapCount=3000\npreAllocSize=256\nsnapshot.compression.method={compression}\n\
             DigestAuthenticationProvider.superDigest={SUPER_DIGEST}"
        ))
        .await?;
        let (address, client) = (&zookeeper.address, connect_as_super(&zookeeper.address).await?);
        let mut raw = Raw::open(address).await?;
        for path in ["/late", "/null", "/bulk", "/queue"] {
            raw.call(create(path, CreateFlags::PERSISTENT)).await?;
        }
        // These make each snapshot slow enough for many changes to overtake it.
        try_join_all((0..4000).map(|_| client.create("/bulk/", [7; 200], CreateMode::Sequential)))
            .await?;
        client.delete(&client.create("/queue/", "", CreateMode::Sequential).await?.path).await?;
        client.create("/box", "", CreateMode::Container).await?;
        client.create("/box/mine", "", CreateMode::Ephemeral).await?;
        client.create("/brief", "", CreateMode::Ttl(Duration::from_millis(1))).await?;
        let _sessions = try_join_all((0..8).map(|seed| churn(address, seed))).await?;
        let tree = dump(address).await?;

        let mut creates =
            stream::repeat_with(|| client.create("/late/", "", CreateMode::Sequential))
                .buffered(100);
        let late = creates.by_ref().take(500).map(|created| created.unwrap().path).collect().await;
        let files = zookeeper.kill().await?;
        Ok(Self { files, tree, late })
    }

    /// The snapshots or logs, oldest first.
    fn list(&self, folder: &str) -> Vec<PathBuf> {
        list(&self.files.path().join(folder), "")
    }

    fn import(&self, data_dir: &Path) -> Result<Imported, ImportError> {
        let root = self.files.path();
        let cluster =
            paddock_server::NewCluster::new(data_dir).lease_wait(std::time::Duration::ZERO);
        cluster.import(&root.join("data"), Some(&root.join("logs")), |_| {})
    }

    /// The kill may have left the newest snapshot or log unfinished. This does what a user is told to.
    fn clear_up(&self) -> Result<()> {
        loop {
            match self.import(TempDir::new()?.path()) {
                Err(ImportError::BadSnapshot { path, .. })
                    if Some(&path) == self.list("data").last() =>
                {
                    fs::remove_file(path)?
                }
                Err(ImportError::BadLog { path, .. }) if fs::metadata(&path)?.len() == 0 => {
                    fs::remove_file(path)?
                }
                // It was finished just before the kill, and showed a write that was not yet logged.
                Err(ImportError::Gap { path, .. }) if Some(&path) == self.list("data").last() => {
                    fs::remove_file(path)?
                }
                imported => return Ok(imported.map(drop)?),
            }
        }
    }

    async fn assert_served_by(&self, cluster: &LocalCluster, imported: &Imported) -> Result<()> {
        let client = connect_as_super(&cluster.connect_string()).await?;
        // Their kinds were kept, so these are swept.
        until(async || count(&client, "/").await < self.tree["/"].stat.num_children - 1).await;
        assert!(client.exists("/box").await?.is_none() && client.exists("/brief").await?.is_none());
        let mut actual = dump(&cluster.connect_string()).await?;
        assert!(self.late.iter().all(|path| actual.contains_key(path)));
        actual.retain(|path, _| !path.starts_with("/late"));

        let (mut expected, mut changed_parents) = (BTreeMap::new(), vec!["/".to_owned()]);
        for (path, node) in self.tree.iter().filter(|(path, _)| !path.starts_with("/late")) {
            let is_gone = node.stat.is_ephemeral() || ["/box", "/brief"].contains(&&**path);
            if is_gone {
                assert!(!actual.contains_key(path));
                changed_parents.extend(path::split(path).map(|(parent, _)| parent.into()));
            } else {
                expected.insert(
                    path.clone(),
                    Node { data: node.data.clone(), acl: node.acl.clone(), ..*node },
                );
            }
        }
        for (path, Node { stat, .. }) in actual.iter_mut().chain(&mut expected) {
            if changed_parents.contains(path) {
                // Their sum is twice the sequence counter.
                (stat.cversion, stat.num_children, stat.pzxid) =
                    (stat.cversion + stat.num_children as i32, 0, Zxid(0));
            }
        }
        assert_same(&actual, &expected);

        let ephemerals = self.tree.values().filter(|node| node.stat.is_ephemeral()).count();
        assert!(ephemerals > 1 && imported.dropped_ephemerals == ephemerals, "{imported:?}");
        assert_eq!(imported.longest_session_ms, 30_000);
        assert!(has_null_data(&cluster.server(1)?.connect_string(), "/null").await?);
        let next = client.create("/queue/", "", CreateMode::Sequential).await?;
        assert!(next.path == "/queue/0000000001" && next.stat.czxid > imported.zxid);
        Ok(())
    }
}

/// The files in a `version-2` whose names begin with `prefix`, oldest first.
fn list(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir.join("version-2")).unwrap().map(|entry| entry.unwrap());
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    paths
}

/// Sends bursts of random writes, each from a new session. Returns the last, which is still open.
async fn churn(address: &str, seed: u64) -> Result<Raw> {
    let mut generator =
        Generator { rng: SmallRng::seed_from_u64(seed), root: format!("/{seed}"), hides: false };
    let mut raw = Raw::open(address).await?;
    raw.call(create(&generator.root, CreateFlags::PERSISTENT)).await?;
    for _ in 0..8 {
        raw.call(Write::CloseSession(())).await?;
        raw = Raw::open(address).await?;
        let burst = (1..=200).map(|xid| {
            let write = match generator.rng.random_range(0..5) {
                0 => Write::Multi(Multi(vec![
                    lasting(&mut generator, true),
                    lasting(&mut generator, true),
                ])),
                _ => lasting(&mut generator, false),
            };
            (xid, write).to_bytes()
        });
        raw.send_frames(&burst.collect::<Vec<_>>()).await?;
        for _ in 0..200 {
            raw.receive().await?;
        }
    }
    Ok(raw)
}

/// Any write but the making of a container, which Paddock would sweep while it is compared.
fn lasting(generator: &mut Generator, is_in_multi: bool) -> Write<'static> {
    match generator.step(is_in_multi) {
        Write::CreateContainer(_) => lasting(generator, is_in_multi),
        write => write,
    }
}

async fn start_on(data: &TempDir, size: usize) -> Result<LocalCluster> {
    let builder =
        LocalCluster::builder(size).configure(|_, config| config.super_digest(SUPER_DIGEST));
    Ok(soon(builder.data_dir(data.path()).start()).await?)
}

#[tokio::test]
async fn plain_files_are_left_untouched_and_start_three_members_from_the_last_one() -> Result<()> {
    let (legacy, data) = (Legacy::write("").await?, TempDir::new()?);
    legacy.clear_up()?;
    let contents = || {
        [legacy.list("data"), legacy.list("logs")]
            .concat()
            .into_iter()
            .map(|path| fs::read(path).unwrap())
    };
    let before: Vec<_> = contents().collect();
    let imported = legacy.import(&data.path().join("3"))?;
    assert!(contents().eq(before));
    assert!(matches!(legacy.import(&data.path().join("3")), Err(ImportError::Storage(_))));

    // Every older snapshot is as fuzzy in its own way, and must come to the same tree.
    for id in ["1", "2"] {
        fs::remove_file(legacy.list("data").last().unwrap())?;
        assert!(legacy.import(&data.path().join(id))?.transactions > imported.transactions);
    }
    start_on(&data, 3).await?.shutdown().await;
    ["1", "2", "3"].iter().try_for_each(|id| fs::remove_dir_all(data.path().join(id)))?;

    legacy.import(&data.path().join("3"))?;
    let mut cluster = start_on(&data, 3).await?;
    legacy.assert_served_by(&cluster, &imported).await?;
    until(async || !data.path().join("3/paddock/seed").exists()).await;
    for id in cluster.ids() {
        cluster.restart(id).await?;
    }
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn compressed_files_start_one_node() -> Result<()> {
    for compression in ["gz", "snappy"] {
        let (legacy, data) = (Legacy::write(compression).await?, TempDir::new()?);
        legacy.clear_up()?;
        assert_eq!(legacy.list("data").last().unwrap().extension().unwrap(), compression);
        let imported = legacy.import(&data.path().join("1"))?;
        legacy.assert_served_by(&start_on(&data, 1).await?, &imported).await?;
    }
    Ok(())
}

#[tokio::test]
async fn damaged_or_missing_files_are_refused_by_name() -> Result<()> {
    let (legacy, data) = (Legacy::write("").await?, TempDir::new()?);
    legacy.clear_up()?;
    legacy.list("data").iter().skip(2).try_for_each(fs::remove_file)?;
    let assert_refused = |named: &Path| {
        let error = legacy.import(data.path()).unwrap_err().to_string();
        assert!(error.contains(&format!("{named:?}")), "{error}");
        assert!(!data.path().join("paddock").exists());
    };
    let logs = legacy.list("logs");
    let [.., middle, next, _] = &logs[..] else { panic!("too few logs: {logs:?}") };
    for path in [&legacy.list("data")[1], middle] {
        let whole = fs::read(path)?;
        let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
        let hole = [&whole[..512], &[0; 4096], &whole[4608..]].concat();
        // Byte 25 is in the length of a log's first record.
        for damaged in
            [flipped(0), flipped(25), flipped(2000), hole, whole[..20].to_vec(), Vec::new()]
        {
            fs::write(path, damaged)?;
            assert_refused(path);
        }
        fs::write(path, whole)?;
    }
    // A server that was sent a snapshot goes on in the same log, after a gap.
    let whole = fs::read(middle)?;
    let first_end = 16 + 13 + u32::from_be_bytes(whole[24..28].try_into()?) as usize;
    fs::write(middle, [&whole[..first_end], &fs::read(next)?[16..]].concat())?;
    assert_refused(middle);
    fs::remove_file(middle)?;
    assert_refused(next);
    logs.iter().filter(|log| *log != middle).try_for_each(fs::remove_file)?;
    assert_refused(&legacy.files.path().join("logs"));
    Ok(())
}

fn import_from(dir: &Path) -> Result<Imported, ImportError> {
    paddock_server::import(dir, None, TempDir::new().unwrap().path(), |_| {})
}

/// Imports from each snapshot in turn, newest first, and removes all but the oldest.
fn assert_every_snapshot_is_accepted(dir: &Path) -> Result<Imported> {
    let mut imports = Vec::new();
    for (age, snapshot) in list(dir, "snapshot.").iter().enumerate().rev() {
        match import_from(dir) {
            // A kill left it unfinished.
            Err(ImportError::BadSnapshot { .. }) if age > 0 => {}
            imported => imports.push(imported?),
        }
        if age > 0 {
            fs::remove_file(snapshot)?;
        }
    }
    let outcome = |it: &Imported| (it.zxid, it.nodes, it.dropped_ephemerals, it.longest_session_ms);
    assert!(imports.iter().all(|it| outcome(it) == outcome(&imports[0])), "{imports:?}");
    Ok(imports.pop().unwrap())
}

/// Removes the last log of the epoch before the last, and returns why the import refuses the rest.
fn refusal_without_the_end_of_an_epoch(dir: &Path, last_epoch: u64) -> Result<String> {
    let lost = list(dir, &format!("log.{}0000", last_epoch - 1)).pop().unwrap();
    fs::remove_file(&lost)?;
    let error = import_from(dir).unwrap_err().to_string();
    assert!(error.contains("transactions are missing"), "{error}");
    assert!(error.contains(&format!("log.{last_epoch}00000001")), "{error}");
    assert!(error.contains(lost.file_name().unwrap().to_str().unwrap()), "{error}");
    Ok(error)
}

#[tokio::test]
async fn epochs_written_under_load_are_accepted_whole_and_refused_without_a_log() -> Result<()> {
    for (setting, has_digests) in
        [("", true), ("closeSessionTxn.enabled=false", true), ("digest.enabled=false", false)]
    {
        let mut ensemble = Ensemble::new(&format!("snapCount=2000\n{setting}"), "UTF-8")?;
        for _ in 0..2 {
            ensemble.start().await?;
            let client = connect_as_super(&ensemble.address).await?;
            // These make each snapshot slow enough for many changes to overtake it.
            try_join_all((0..1000).map(|_| client.create("/n", [7; 200], CreateMode::Sequential)))
                .await?;
            let _sessions = try_join_all((0..4).map(|seed| churn(&ensemble.address, seed))).await?;
            client.create("/n", "", CreateMode::Sequential).await?;
            ensemble.kill().await?;
        }
        let imported = assert_every_snapshot_is_accepted(ensemble.dir())?;
        assert_eq!(imported.possible_gaps_after.is_empty(), has_digests, "{imported:?}");
        let error = refusal_without_the_end_of_an_epoch(ensemble.dir(), 2)?;
        assert!(has_digests || !error.contains("digest"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn digests_depend_on_the_charset_of_the_jvm() -> Result<()> {
    for (charset, is_known) in [("UTF-8", true), ("US-ASCII", true), ("ISO-8859-1", false)] {
        let mut ensemble = Ensemble::new("", charset)?;
        for path in ["/café", "/naïve", "/日本"] {
            ensemble.start().await?;
            let mut raw = Raw::open(&ensemble.address).await?;
            assert_eq!(raw.code(create(path, CreateFlags::PERSISTENT)).await?, 0);
            ensemble.kill().await?;
        }
        let imported = assert_every_snapshot_is_accepted(ensemble.dir())?;
        assert_eq!(imported.possible_gaps_after.is_empty(), is_known, "{imported:?}");
        let error = refusal_without_the_end_of_an_epoch(ensemble.dir(), 3)?;
        assert_eq!(error.contains("digest"), is_known, "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn the_wrong_digest_that_zookeeper_logs_for_two_changes_to_the_root_is_accepted() -> Result<()>
{
    let zookeeper = ZooKeeper::start().await?;
    let mut raw = Raw::open(&zookeeper.address).await?;
    raw.call(Write::Multi(Multi(vec![set("/", b"x"), create("/a", CreateFlags::PERSISTENT)])))
        .await?;
    let files = zookeeper.kill().await?;
    let (from, logs) = (files.path().join("data"), files.path().join("logs"));
    let imported = paddock_server::import(&from, Some(&logs), TempDir::new()?.path(), |_| {})?;
    assert_eq!(imported.transactions, 2);
    Ok(())
}
