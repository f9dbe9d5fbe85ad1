//! Files that a real ZooKeeper wrote under load become Paddock clusters.
//!
//! ZooKeeper's snapshots are fuzzy: writes go on while one is taken. So the import must come to the
//! same tree from any of them, and must notice when a log that it needs is missing.

mod files;

use std::fs;
use std::path::Path;

use futures_util::future::try_join_all;
use paddock_client::CreateMode;
use paddock_proto::request::{CreateFlags, Multi, Write};
use paddock_server::{ImportError, Imported, LocalCluster};
use paddock_testkit::RawClient;
use paddock_testkit::requests::{create, set};
use tempfile::TempDir;

use self::files::{ZooKeeperFiles, churn, list, slow_down_snapshots};
use crate::dump::connect_as_super;
use crate::support::*;
use crate::zookeeper::ZooKeeper;

async fn start_on(data: &TempDir, size: usize) -> Result<LocalCluster> {
    let builder = LocalCluster::builder(size)
        .data_dir(data.path())
        .configure(|_, config| config.super_digest(DIGEST_OF_U_P));
    Ok(soon(builder.start()).await?)
}

#[tokio::test]
async fn an_import_leaves_its_source_untouched_and_bootstraps_three_members_from_the_last()
-> Result<()> {
    let files = ZooKeeperFiles::write("").await?;
    let read_source = || {
        let paths = [files.snapshots(), files.logs()].concat();
        Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()))
    };
    let source_before = read_source();
    let data = TempDir::new()?;
    let imported = files.import_into(&data.path().join("3"))?;
    assert!(read_source() == source_before);
    assert!(matches!(files.import_into(&data.path().join("3")), Err(ImportError::Storage(_))));

    let mut cluster = start_on(&data, 3).await?;
    files.assert_served_by(&cluster, &imported).await?;

    // The members restart without the bootstrap snapshot.
    until(async || !data.path().join("3/paddock/seed").exists()).await;
    for id in cluster.ids() {
        cluster.restart(id).await?;
    }
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn imports_from_older_snapshots_come_to_the_same_tree() -> Result<()> {
    let files = ZooKeeperFiles::write("").await?;
    let data = TempDir::new()?;
    let from_newest = files.import_into(&data.path().join("3"))?;
    for member in ["1", "2"] {
        fs::remove_file(files.snapshots().last().unwrap())?;
        let from_older = files.import_into(&data.path().join(member))?;
        assert!(from_older.transactions > from_newest.transactions);
    }
    // Members form a cluster only if their bootstrap snapshots are equal.
    files.assert_served_by(&start_on(&data, 3).await?, &from_newest).await
}

#[tokio::test]
async fn compressed_snapshots_are_imported() -> Result<()> {
    for compression in ["gz", "snappy"] {
        let files = ZooKeeperFiles::write(compression).await?;
        assert_eq!(files.snapshots().last().unwrap().extension().unwrap(), compression);
        let data = TempDir::new()?;
        let imported = files.import_into(&data.path().join("1"))?;
        files.assert_served_by(&start_on(&data, 1).await?, &imported).await?;
    }
    Ok(())
}

// A log is a header and then records. A record is a checksum, a length, that many bytes, and one
// more.
const LOG_HEADER_BYTES: usize = 16;
const FIRST_LENGTH_AT: usize = LOG_HEADER_BYTES + 8;

fn end_of_first_record(log: &[u8]) -> usize {
    let length = u32::from_be_bytes(log[FIRST_LENGTH_AT..][..4].try_into().unwrap());
    FIRST_LENGTH_AT + 4 + length as usize + 1
}

/// A file with a flipped bit in several places, with a page of zeros, and cut short.
fn damaged_copies(whole: &[u8]) -> Vec<Vec<u8>> {
    let mut copies = Vec::new();
    for at in [0, FIRST_LENGTH_AT + 1, 2000] {
        let mut flipped = whole.to_vec();
        flipped[at] ^= 1;
        copies.push(flipped);
    }
    let mut zeroed = whole.to_vec();
    zeroed[512..][..4096].fill(0);
    copies.extend([zeroed, whole[..20].to_vec(), Vec::new()]);
    copies
}

#[tokio::test]
async fn damaged_or_missing_files_are_refused_by_name() -> Result<()> {
    let files = ZooKeeperFiles::write("").await?;
    let data = TempDir::new()?;
    let assert_refused_for = |path: &Path| {
        assert_contains(files.import_into(data.path()).unwrap_err(), &format!("{path:?}"));
        assert!(!data.path().join("paddock").exists());
    };
    // With only an early snapshot left, the import needs the later logs.
    let snapshots = files.snapshots();
    for later in &snapshots[2..] {
        fs::remove_file(later)?;
    }
    let logs = files.logs();
    let [.., middle_log, next_log, _] = &logs[..] else { panic!("too few logs: {logs:?}") };

    for path in [&snapshots[1], middle_log] {
        let whole = fs::read(path)?;
        for damaged in damaged_copies(&whole) {
            fs::write(path, damaged)?;
            assert_refused_for(path);
        }
        fs::write(path, whole)?;
    }

    // A ZooKeeper that was sent a snapshot goes on in the same log, which leaves a gap inside it.
    let mut with_gap = fs::read(middle_log)?;
    with_gap.truncate(end_of_first_record(&with_gap));
    with_gap.extend(&fs::read(next_log)?[LOG_HEADER_BYTES..]);
    fs::write(middle_log, with_gap)?;
    assert_refused_for(middle_log);

    fs::remove_file(middle_log)?;
    assert_refused_for(next_log);

    for log in files.logs() {
        fs::remove_file(log)?;
    }
    assert_refused_for(&files.killed.log_dir);
    Ok(())
}

fn import_from(zookeeper: &ZooKeeper) -> Result<Imported, ImportError> {
    let log_dir = (zookeeper.log_dir != zookeeper.data_dir).then_some(zookeeper.log_dir.as_path());
    paddock_server::import(&zookeeper.data_dir, log_dir, TempDir::new().unwrap().path(), |_| {})
}

/// Imports from each snapshot, newest first, and checks that all come to the same result. This
/// removes every snapshot but the oldest, and returns the import from that one.
fn import_from_every_snapshot(zookeeper: &ZooKeeper) -> Result<Imported> {
    let mut from_newer = Vec::new();
    for newest in list(&zookeeper.data_dir, "snapshot.")[1..].iter().rev() {
        match import_from(zookeeper) {
            // A kill left this snapshot unfinished.
            Err(ImportError::BadSnapshot { .. }) => {}
            imported => from_newer.push(imported?),
        }
        fs::remove_file(newest)?;
    }
    let from_oldest = import_from(zookeeper)?;
    for imported in from_newer {
        assert_eq!(imported.zxid, from_oldest.zxid);
        assert_eq!(imported.nodes, from_oldest.nodes);
        assert_eq!(imported.dropped_ephemerals, from_oldest.dropped_ephemerals);
        assert_eq!(imported.longest_session_ms, from_oldest.longest_session_ms);
    }
    Ok(from_oldest)
}

/// Removes the last log of the epoch before `last_epoch`, and returns the error of the import.
/// Zxids start afresh in each epoch, so they alone do not show this gap.
fn error_without_the_end_of_an_epoch(zookeeper: &ZooKeeper, last_epoch: u64) -> Result<String> {
    let lost = list(&zookeeper.log_dir, &format!("log.{}0000", last_epoch - 1)).pop().unwrap();
    fs::remove_file(&lost)?;
    let error = import_from(zookeeper).unwrap_err().to_string();
    assert_contains(&error, "transactions are missing");
    assert_contains(&error, &format!("log.{last_epoch}00000001"));
    assert_contains(&error, lost.file_name().unwrap().to_str().unwrap());
    Ok(error)
}

#[tokio::test]
async fn epochs_written_under_load_are_accepted_whole_and_refused_without_a_log() -> Result<()> {
    const EPOCHS: u64 = 2;
    for (setting, has_digests) in
        [("", true), ("closeSessionTxn.enabled=false", true), ("digest.enabled=false", false)]
    {
        let mut zookeeper =
            ZooKeeper::ensemble_of_one(&format!("snapCount=2000\n{setting}"), "UTF-8")?;
        for _ in 0..EPOCHS {
            zookeeper.start().await?;
            let client = connect_as_super(&zookeeper.address).await?;
            slow_down_snapshots(&client, "/n", 1000).await?;
            let _sessions =
                try_join_all((0..4).map(|seed| churn(&zookeeper.address, seed))).await?;
            client.create("/n", "", CreateMode::Sequential).await?;
            zookeeper.kill().await?;
        }

        // Only ZooKeeper's tree digests prove that nothing is missing between two epochs.
        let imported = import_from_every_snapshot(&zookeeper)?;
        assert_eq!(imported.possible_gaps_after.is_empty(), has_digests, "{imported:?}");
        let error = error_without_the_end_of_an_epoch(&zookeeper, EPOCHS)?;
        assert!(has_digests || !error.contains("digest"), "{error}");
    }
    Ok(())
}

/// ZooKeeper's tree digest hashes each path in the JVM's default charset.
#[tokio::test]
async fn tree_digests_are_used_only_if_the_import_knows_the_jvms_charset() -> Result<()> {
    for (charset, is_known) in [("UTF-8", true), ("US-ASCII", true), ("ISO-8859-1", false)] {
        let mut zookeeper = ZooKeeper::ensemble_of_one("", charset)?;
        for path in ["/café", "/naïve", "/日本"] {
            zookeeper.start().await?;
            let mut raw = RawClient::open(&zookeeper.address).await?;
            assert_eq!(raw.code(create(path, CreateFlags::PERSISTENT)).await?, 0);
            zookeeper.kill().await?;
        }

        let imported = import_from_every_snapshot(&zookeeper)?;
        assert_eq!(imported.possible_gaps_after.is_empty(), is_known, "{imported:?}");
        let error = error_without_the_end_of_an_epoch(&zookeeper, 3)?;
        assert_eq!(error.contains("digest"), is_known, "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn the_wrong_digest_that_zookeeper_logs_for_two_changes_to_the_root_is_accepted() -> Result<()>
{
    let mut zookeeper = ZooKeeper::standalone("").await?;
    let mut raw = RawClient::open(&zookeeper.address).await?;
    let steps = vec![set("/", b"x"), create("/a", CreateFlags::PERSISTENT)];
    raw.call(Write::Multi(Multi(steps))).await?;
    zookeeper.kill().await?;

    // The first transaction opened the session.
    assert_eq!(import_from(&zookeeper)?.transactions, 2);
    Ok(())
}
