//! What the log makes of files that a crash, or something worse, has left.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::{DataDir, Log, Position, StorageError, segment};
use crate::{Config, encoding};

/// Once a group that begins with this record is durable, the segments before it are discarded.
const PURGE: &str = "purge";

struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Opens the log, appends each group with one sync, and closes it. Returns what it held before,
    /// and where the new records went.
    async fn session(
        &self,
        groups: &[&[&str]],
    ) -> Result<(Vec<String>, Vec<Position>), StorageError> {
        let config = Config::new(self.0.path());
        let dir = Arc::new(DataDir::open(&config)?);
        let workers = ["sync", "janitor"].map(|name| config.platform.disk.worker(name).unwrap());
        let (mut found, mut positions) = (Vec::new(), Vec::new());
        let log = Log::open(dir.clone(), workers[0].clone(), workers[1].clone(), |_, payload| {
            found.push(encoding::decode(payload).map_err(|error| error.to_string())?);
            Ok(())
        })?;
        dir.count_start(0, log.durable_before().log_offset())?;
        let mut first_kept = 0;
        for group in groups {
            positions.extend(group.iter().map(|record| log.append(record)));
            log.durable().await?;
            if group[0] == PURGE {
                first_kept = positions.len() - group.len();
                log.discard_before(positions[first_kept]);
            }
            // The read queues behind the discard, so the next segment is sure to find its spare.
            let kept = log.read::<String>(positions[first_kept..].to_vec()).await.unwrap();
            assert_eq!(kept, groups.concat()[first_kept..positions.len()]);
        }
        for worker in workers {
            worker.stop().await;
        }
        Ok((found, positions))
    }

    async fn write(&self, groups: &[&[&str]]) -> Vec<Position> {
        self.session(groups).await.unwrap().1
    }

    async fn records(&self) -> Vec<String> {
        self.session(&[]).await.unwrap().0
    }

    async fn assert_refused(&self, segment: u64) {
        let before = fs::read(self.path(segment)).ok();
        let error = self.session(&[]).await.unwrap_err();
        assert!(
            matches!(&error, StorageError::Damaged { path, .. } if *path == self.path(segment)),
            "{error}"
        );
        assert_eq!(fs::read(self.path(segment)).ok(), before);
    }

    /// Leaves a log whose last segment is a file that an earlier one had filled. Returns where
    /// `last` went.
    async fn write_over_old_records(&self, last: &[&[&str]]) -> Vec<Position> {
        let (old, large) = (vec!["old"; 40_000], "x".repeat(2 << 20));
        let first = [&old[..], &[PURGE], &[&large], &[&large], &[PURGE]];
        let groups = [&first, last].concat();
        let mut positions = self.write(&groups).await;
        let positions = positions.split_off(positions.len() - last.concat().len());
        let file = fs::read(self.path(positions[0].segment)).unwrap();
        assert!(file.windows(3).any(|bytes| bytes == b"old"), "no file was written again");
        positions
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.0.path().join("paddock/log").join(segment::name(segment))
    }

    fn overwrite(&self, record: Position, from: u32, bytes: &[u8]) {
        let file = fs::File::options().write(true).open(self.path(record.segment)).unwrap();
        file.write_all_at(bytes, (record.offset + from).into()).unwrap();
    }
}

#[tokio::test]
async fn records_come_back_in_order_across_segments() {
    let (bench, large) = (Bench::new(), "x".repeat(200_000));
    let positions = bench.write(&[&["a", &large, &large, &large, "b"], &["c"]]).await;
    assert!(positions[4].segment >= 2);
    bench.write(&[&["d"]]).await;
    assert_eq!(bench.records().await, ["a", &large, &large, &large, "b", "c", "d"]);
}

#[tokio::test]
async fn a_write_that_was_torn_at_any_byte_is_cut() {
    for kept_bytes in 0..32 {
        let bench = Bench::new();
        let torn = bench.write(&[&["safe"], &["torn"]]).await[1];
        assert_eq!(torn.len, 32);
        bench.overwrite(torn, kept_bytes, &vec![0; (torn.len - kept_bytes) as usize]);
        bench.write(&[&["next"]]).await;
        assert_eq!(bench.records().await, ["safe", "next"]);
    }
}

#[tokio::test]
async fn a_record_that_reached_the_disk_ahead_of_a_lost_one_never_comes_back() {
    let bench = Bench::new();
    let lost = bench.write(&[&["safe"], &["lost", "ahead"]]).await[1];
    bench.overwrite(lost, 0, &vec![0; lost.len as usize]);
    // It is as long as the lost one, so "ahead" would follow it if it had not been erased.
    bench.write(&[&["next"]]).await;
    assert_eq!(bench.records().await, ["safe", "next"]);
}

#[tokio::test]
async fn damage_to_a_synced_record_is_refused_wherever_it_falls() {
    for byte in 0..32 {
        let bench = Bench::new();
        let rotten = bench.write(&[&["safe", "rots"], &["later"]]).await[1];
        let old = fs::read(bench.path(0)).unwrap()[(rotten.offset + byte) as usize];
        bench.overwrite(rotten, byte, &[!old]);
        bench.assert_refused(0).await;
    }
}

#[tokio::test]
async fn damage_at_the_end_of_a_full_segment_is_refused() {
    let (bench, large) = (Bench::new(), "x".repeat(200_000));
    let last_of_first = bench.write(&[&[&large], &["later"]]).await[0];
    bench.overwrite(last_of_first, 100, b"rot");
    bench.assert_refused(0).await;
}

#[tokio::test]
async fn a_missing_or_shortened_segment_is_refused() {
    let large = "x".repeat(300_000);
    for segment in [1, 2] {
        let bench = Bench::new();
        assert_eq!(bench.write(&[&[&large, &large, "last"]]).await[2].segment, 2);
        fs::File::options().write(true).open(bench.path(segment)).unwrap().set_len(600).unwrap();
        bench.assert_refused(segment).await;
        fs::remove_file(bench.path(segment)).unwrap();
        bench.assert_refused(segment).await;
    }
}

#[tokio::test]
async fn another_members_segment_is_refused() {
    let (ours, theirs) = (Bench::new(), Bench::new());
    ours.write(&[&["ours"]]).await;
    theirs.write(&[&["theirs"]]).await;
    fs::copy(theirs.path(0), ours.path(0)).unwrap();
    ours.assert_refused(0).await;
}

#[tokio::test]
async fn what_a_file_held_as_an_earlier_segment_is_neither_replayed_nor_taken_for_damage() {
    let bench = Bench::new();
    bench.write_over_old_records(&[&["new"]]).await;
    bench.write(&[&["next"]]).await;
    assert_eq!(bench.records().await, [PURGE, "new", "next"]);
}

#[tokio::test]
async fn a_tear_is_told_from_damage_among_old_records_too() {
    let bench = Bench::new();
    let lost = bench.write_over_old_records(&[&["lost", "ahead"]]).await[0];
    bench.overwrite(lost, 0, b"old bytes");
    bench.write(&[&["next"]]).await;
    assert_eq!(bench.records().await, [PURGE, "next"]);

    let bench = Bench::new();
    let rotten = bench.write_over_old_records(&[&["rots"], &["later"]]).await[0];
    bench.overwrite(rotten, 0, b"old bytes");
    bench.assert_refused(rotten.segment).await;
}

#[tokio::test]
async fn a_second_tear_cannot_complete_a_record_that_the_first_one_cut() {
    let bench = Bench::new();
    let torn = bench.write(&[&["safe"], &["torn"]]).await[1];
    let mark = fs::read(bench.path(0)).unwrap()[torn.offset as usize..][..4].to_vec();
    bench.overwrite(torn, 0, &[0; 4]);
    assert_eq!(bench.records().await, ["safe"]);
    bench.overwrite(torn, 0, &mark);
    assert_eq!(bench.records().await, ["safe"]);
}
