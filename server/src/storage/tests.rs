//! Checks that recovery clears away what a crash can leave, and refuses corruption.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paddock_platform::Platform;
use paddock_testkit::{DiskOperation, HookedDisk};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::folder::Folder;
use super::record::HEADER_BYTES;
use super::start_marker::StartMarker;
use super::{BlockingDir, DataDir, MemberId, Position, StorageError, Wal, WalThreads, segment};
use crate::{Config, encoding};

/// Once a group that begins with this record is durable, the segments before it are discarded.
const PURGE: &str = "purge";

/// The length of a record that holds a four-letter word: a header, a `u64` length and the letters.
const SHORT_RECORD_BYTES: u32 = HEADER_BYTES as u32 + 8 + 4;

/// A WAL of strings in a temporary directory.
struct TestWal(TempDir);

/// What one run of the WAL, from opening to closing, found and wrote.
#[derive(Debug)]
struct RunReport {
    replayed: Vec<String>,
    appended_at: Vec<Position>,
}

impl TestWal {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Opens the WAL, appends each group with one fsync, and closes it without recording a clean
    /// stop.
    async fn run(&self, groups: &[&[&str]]) -> Result<RunReport, StorageError> {
        self.run_on(Platform::default(), groups).await
    }

    async fn run_on(
        &self,
        platform: Platform,
        groups: &[&[&str]],
    ) -> Result<RunReport, StorageError> {
        let mut config = Config::new(self.0.path());
        config.platform = platform;
        let start = |name| config.platform.disk.worker(name).unwrap();
        let threads =
            WalThreads { fsync: start("fsync"), read: start("read"), segments: start("segments") };
        // A stopped worker leaves each drop to its caller, so the directory is free at once.
        let files_thread = start("files");
        files_thread.stop().await;
        let dir = Arc::new(DataDir::open(&config, &files_thread)?);
        let mut replayed = Vec::new();
        let log = Wal::open(
            dir.clone(),
            threads.clone(),
            config.platform.clock.clone(),
            |_, payload| {
                replayed.push(encoding::decode(payload).map_err(|error| error.to_string())?);
                Ok(())
            },
        )?;
        log.fsync_recovered().await?;
        BlockingDir::new(&dir, &files_thread).count_start(0, log.durable_before().log_offset())?;
        BlockingDir::new(&dir, &files_thread)
            .note_wal_durable_to(log.durable_before().log_offset())?;
        let mut positions = Vec::new();
        let mut first_kept = 0;
        for group in groups {
            positions.extend(group.iter().map(|record| log.append(record)));
            log.durable().await?;
            if group[0] == PURGE {
                first_kept = positions.len() - group.len();
                log.discard_before(positions[first_kept]);
                log.durable().await?;
            }
            let kept = log.read::<String>(positions[first_kept..].to_vec()).await.unwrap();
            assert_eq!(kept, groups.concat()[first_kept..positions.len()]);
            // This queues behind the discard, so the next segment is sure to be a recycled one.
            threads.segments.run(|| ()).await.unwrap();
        }
        threads.stop().await;
        Ok(RunReport { replayed, appended_at: positions })
    }

    async fn write(&self, groups: &[&[&str]]) -> Vec<Position> {
        self.run(groups).await.unwrap().appended_at
    }

    async fn records(&self) -> Vec<String> {
        self.run(&[]).await.unwrap().replayed
    }

    /// Asserts that the WAL refuses to open, names this segment, and leaves the segment as it was.
    async fn assert_refused(&self, segment: u64) {
        let before = fs::read(self.path(segment)).ok();
        let error = self.run(&[]).await.unwrap_err();
        assert!(
            matches!(&error, StorageError::Damaged { path, .. } if *path == self.path(segment)),
            "{error}"
        );
        assert_eq!(fs::read(self.path(segment)).ok(), before);
    }

    /// Leaves a WAL whose last segment is a recycled one, with old records beyond its own. Returns
    /// the positions of the records in `last`.
    async fn write_over_old_records(&self, last: &[&[&str]]) -> Vec<Position> {
        let old = vec!["old"; 40_000];
        let large = "x".repeat(2 << 20);
        let first = [&old[..], &[PURGE], &[&large], &[&large], &[PURGE]];
        let groups = [&first, last].concat();
        let mut positions = self.write(&groups).await;
        let positions = positions.split_off(positions.len() - last.concat().len());
        let file = fs::read(self.path(positions[0].segment)).unwrap();
        assert!(file.windows(3).any(|bytes| bytes == b"old"), "no segment was recycled");
        positions
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.0.path().join("paddock/log").join(segment::name(segment))
    }

    /// Changes a record on disk, beginning `from` bytes into it.
    fn overwrite(&self, record: Position, from: u32, bytes: &[u8]) {
        let file = fs::File::options().write(true).open(self.path(record.segment)).unwrap();
        file.write_all_at(bytes, (record.offset + from).into()).unwrap();
    }
}

#[tokio::test]
async fn records_come_back_in_order_across_segments() {
    let wal = TestWal::new();
    let large = "x".repeat(200_000);
    let positions = wal.write(&[&["a", &large, &large, &large], &["b"], &["c"]]).await;
    // One group commit begins only one small segment, and overfills it.
    assert_eq!(Vec::from_iter(positions.iter().map(|at| at.segment)), [0, 0, 1, 1, 2, 2]);
    wal.write(&[&["d"]]).await;
    assert_eq!(wal.records().await, ["a", &large, &large, &large, "b", "c", "d"]);
}

#[tokio::test]
async fn a_write_that_was_torn_at_any_byte_is_truncated() {
    for kept_bytes in 0..SHORT_RECORD_BYTES {
        let wal = TestWal::new();
        let torn = wal.write(&[&["safe"], &["torn"]]).await[1];
        assert_eq!(torn.len, SHORT_RECORD_BYTES);
        wal.overwrite(torn, kept_bytes, &vec![0; (torn.len - kept_bytes) as usize]);
        wal.write(&[&["next"]]).await;
        assert_eq!(wal.records().await, ["safe", "next"]);
    }
}

#[tokio::test]
async fn a_record_that_reached_the_disk_ahead_of_a_lost_one_never_comes_back() {
    let wal = TestWal::new();
    let lost = wal.write(&[&["safe"], &["lost", "ahead"]]).await[1];
    wal.overwrite(lost, 0, &vec![0; lost.len as usize]);
    // The next record is as long as the lost one, so "ahead" would follow it if it had not been
    // erased.
    wal.write(&[&["next"]]).await;
    assert_eq!(wal.records().await, ["safe", "next"]);
}

#[tokio::test]
async fn corruption_in_an_fsynced_record_is_refused_wherever_it_falls() {
    for byte in 0..SHORT_RECORD_BYTES {
        let wal = TestWal::new();
        let corrupt = wal.write(&[&["safe", "goes"], &["later"]]).await[1];
        let old = fs::read(wal.path(0)).unwrap()[(corrupt.offset + byte) as usize];
        wal.overwrite(corrupt, byte, &[!old]);
        wal.assert_refused(0).await;
    }
}

#[tokio::test]
async fn corruption_at_the_end_of_a_full_segment_is_refused() {
    let wal = TestWal::new();
    let large = "x".repeat(200_000);
    let last_of_first = wal.write(&[&[&large], &["later"]]).await[0];
    wal.overwrite(last_of_first, 100, b"bad");
    wal.assert_refused(0).await;
}

#[tokio::test]
async fn a_segment_that_has_lost_all_its_records_is_refused_if_a_later_one_has_any() {
    let wal = TestWal::new();
    let large = "x".repeat(200_000);
    let lost = wal.write(&[&[&large], &["later"]]).await[0];
    // The end marker goes too, so nothing in this segment shows that it was fsynced.
    wal.overwrite(lost, 0, &vec![0; lost.len as usize + HEADER_BYTES]);
    wal.assert_refused(0).await;
}

#[tokio::test]
async fn the_last_write_is_no_torn_write_once_a_start_has_found_it_whole() {
    let wal = TestWal::new();
    let last = wal.write(&[&["safe"], &["last"]]).await[1];
    assert_eq!(wal.records().await, ["safe", "last"]);
    wal.overwrite(last, 0, &vec![0; last.len as usize]);
    wal.assert_refused(0).await;
}

#[test]
fn a_log_offset_is_a_records_segment_and_then_its_end() {
    assert_eq!(Position { segment: 2, offset: 600, len: 40 }.log_offset(), (2 << 32) + 640);
}

#[test]
fn each_segment_has_its_own_salt_whatever_the_disks_id() {
    for disk in [0, u64::MAX] {
        let salt = |segment| segment::place(MemberId { server: 1, disk }, segment, 0).salt;
        assert_ne!(salt(1), salt(2));
    }
}

#[tokio::test]
async fn a_start_makes_the_last_write_again_and_then_fsyncs_it() {
    let wal = TestWal::new();
    let last = wal.write(&[&["safe"], &["last"]]).await[1];
    let rewrite = DiskOperation::Write { end: (last.offset + last.len).into(), growth: 0 };
    let steps = Arc::new(Mutex::new(Vec::new()));
    let noted = steps.clone();
    let segment = wal.path(0);
    let note = move |operation: DiskOperation<'_>, path: &Path| {
        if path == segment && operation == rewrite {
            noted.lock().push("write");
        } else if path == segment && operation == DiskOperation::Sync {
            noted.lock().push("fsync");
        }
        Ok(())
    };
    wal.run_on(HookedDisk::new(note).into_platform(), &[]).await.unwrap();
    assert_eq!(*steps.lock(), ["write", "fsync"]);
}

#[tokio::test]
async fn a_torn_write_is_erased_up_to_its_last_byte() {
    let wal = TestWal::new();
    let fills_a_sector = "x".repeat(512 - HEADER_BYTES - size_of::<u64>());
    let torn = wal.write(&[&[&fills_a_sector]]).await[0];
    wal.overwrite(torn, 0, &[0; 4]);
    assert!(wal.records().await.is_empty());
    let file = fs::read(wal.path(0)).unwrap();
    assert!(file[torn.offset as usize..].iter().all(|byte| *byte == 0));
}

#[tokio::test]
async fn a_log_that_has_lost_every_segment_is_not_taken_for_a_new_one() {
    let wal = TestWal::new();
    wal.write(&[&["safe"]]).await;
    fs::remove_file(wal.path(0)).unwrap();
    fs::remove_file(wal.path(1)).unwrap();
    assert!(matches!(wal.run(&[]).await, Err(StorageError::LogElsewhere { .. })));
}

#[tokio::test]
async fn a_log_that_has_only_the_segment_that_was_made_ahead_is_not_taken_for_an_empty_one() {
    let wal = TestWal::new();
    wal.write(&[&["safe"]]).await;
    fs::remove_file(wal.path(0)).unwrap();
    wal.assert_refused(0).await;
}

#[tokio::test]
async fn a_missing_or_shortened_segment_is_refused() {
    let large = "x".repeat(300_000);
    for segment in [1, 2] {
        let wal = TestWal::new();
        assert_eq!(wal.write(&[&[&large, &large], &["last"]]).await[2].segment, 2);
        fs::File::options().write(true).open(wal.path(segment)).unwrap().set_len(600).unwrap();
        wal.assert_refused(segment).await;
        fs::remove_file(wal.path(segment)).unwrap();
        wal.assert_refused(segment).await;
    }
}

#[tokio::test]
async fn another_members_segment_is_refused() {
    let ours = TestWal::new();
    let theirs = TestWal::new();
    ours.write(&[&["ours"]]).await;
    theirs.write(&[&["theirs"]]).await;
    fs::copy(theirs.path(0), ours.path(0)).unwrap();
    ours.assert_refused(0).await;
}

#[tokio::test]
async fn old_records_in_a_recycled_segment_are_neither_replayed_nor_taken_for_corruption() {
    let wal = TestWal::new();
    wal.write_over_old_records(&[&["new"]]).await;
    wal.write(&[&["next"]]).await;
    assert_eq!(wal.records().await, [PURGE, "new", "next"]);
}

#[tokio::test]
async fn a_torn_write_is_told_from_corruption_in_a_recycled_segment_too() {
    let wal = TestWal::new();
    let lost = wal.write_over_old_records(&[&["lost", "ahead"]]).await[0];
    wal.overwrite(lost, 0, b"old bytes");
    wal.write(&[&["next"]]).await;
    assert_eq!(wal.records().await, [PURGE, "next"]);

    let wal = TestWal::new();
    let corrupt = wal.write_over_old_records(&[&["goes"], &["later"]]).await[0];
    wal.overwrite(corrupt, 0, b"old bytes");
    wal.assert_refused(corrupt.segment).await;
}

#[tokio::test]
async fn a_second_torn_write_cannot_complete_a_truncated_record() {
    let wal = TestWal::new();
    let torn = wal.write(&[&["safe"], &["torn"]]).await[1];
    let mark = fs::read(wal.path(0)).unwrap()[torn.offset as usize..][..4].to_vec();
    wal.overwrite(torn, 0, &[0; 4]);
    assert_eq!(wal.records().await, ["safe"]);
    wal.overwrite(torn, 0, &mark);
    assert_eq!(wal.records().await, ["safe"]);
}

#[tokio::test]
async fn a_start_marker_that_follows_a_gap_is_not_counted_once_the_gap_is_filled() {
    let root = TempDir::new().unwrap();
    let config = Config::new(root.path());
    let thread = config.platform.disk.worker("files").unwrap();
    thread.stop().await;
    let open = || DataDir::open(&config, &thread).unwrap();

    // A power cut has kept the marker of the second start, and lost that of the first.
    StartMarker { starts: 2, nonce: 22, log_offset: 0 }.create(&open().files).unwrap();
    BlockingDir::new(&open(), &thread).count_start(11, 0).unwrap();

    let watermark = open().watermark(0);
    assert_eq!((watermark.incarnation, watermark.nonce), (1, 11));
}

#[test]
fn a_scratch_file_has_no_name_and_costs_no_fsync() {
    let root = TempDir::new().unwrap();
    let refuse_fsyncs = |operation: DiskOperation<'_>, _: &Path| match operation {
        DiskOperation::Sync | DiskOperation::SyncDir => Err(io::Error::other("an fsync")),
        _ => Ok(()),
    };
    let disk = HookedDisk::new(refuse_fsyncs).into_platform().disk;
    let folder = Folder::open(&disk, root.path().into()).unwrap();
    let names = folder.list().unwrap();

    let _file = folder.scratch("incoming").unwrap();
    assert_eq!(folder.list().unwrap(), names);
}
