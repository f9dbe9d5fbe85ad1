//! Tests that an import notices missing transactions.
//!
//! Some tests take parts away from files that ZooKeeper wrote, whose history `samples/README.md`
//! gives. The others write short logs of their own.

use std::fs;
use std::path::{Path, PathBuf};

use paddock_proto::{Acl, Encode, OpCode, SessionId, Zxid};
use tempfile::TempDir;

use super::fuzz::payloads;
use super::log::END_OF_RECORD;
use super::snapshot::SEAL_BYTES;
use super::transaction::CREATE_SESSION;
use super::{ImportError, Imported, import};

/// The newest snapshot in both samples, which shows the end of epoch 1.
const ELECTION_SNAPSHOT: &str = "snapshot.100000013";
/// The only log of epoch 2 in both samples.
const NEWEST_LOG: &str = "log.200000001";
const LOG_HEADER: &[u8] = b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0";

/// A data directory that ZooKeeper wrote.
struct Sample {
    name: &'static str,
    /// A snapshot from the middle of epoch 1.
    earlier_snapshot: &'static str,
    /// The log that runs from that snapshot to the end of epoch 1.
    last_log_of_epoch: &'static str,
}

const DIGESTS: Sample = Sample {
    name: "digests",
    earlier_snapshot: "snapshot.10000000c",
    last_log_of_epoch: "log.10000000e",
};
const NO_DIGESTS: Sample = Sample {
    name: "no-digests",
    earlier_snapshot: "snapshot.100000009",
    last_log_of_epoch: "log.10000000b",
};

impl Sample {
    fn dir(&self) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("src/import/samples").join(self.name)
    }

    /// Copies the sample, and leaves out the `missing` files.
    fn without(&self, missing: &[&str]) -> DataDir {
        let data = DataDir(TempDir::new().unwrap());
        fs::create_dir(data.file("")).unwrap();
        for entry in fs::read_dir(self.dir()).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            if !missing.contains(&&*name) {
                fs::copy(self.dir().join(&name), data.file(&name)).unwrap();
            }
        }
        data
    }
}

/// A data directory for a test to change and then import.
struct DataDir(TempDir);

impl DataDir {
    /// Writes a snapshot of an empty tree, and for each epoch a log without digests.
    fn with_epochs(epochs: &[&[Change]]) -> Self {
        let data = Self(TempDir::new().unwrap());
        fs::create_dir(data.file("")).unwrap();
        fs::copy(NO_DIGESTS.dir().join("snapshot.0"), data.file("snapshot.100000000")).unwrap();
        for (changes, epoch) in epochs.iter().zip(1u64..) {
            let first = epoch << 32 | 1;
            let payloads = changes.iter().zip(first..).map(|((opcode, body), zxid)| {
                let header = ((SessionId(7), 0i32), (Zxid(zxid), (0i64, *opcode)));
                [header.to_bytes(), body.clone()].concat()
            });
            data.write_log(&format!("log.{first:x}"), payloads.collect());
        }
        data
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join("version-2").join(name)
    }

    fn read_log(&self, name: &str) -> Vec<Vec<u8>> {
        payloads(&fs::read(self.file(name)).unwrap())
    }

    fn write_log(&self, name: &str, payloads: Vec<Vec<u8>>) {
        let mut bytes = LOG_HEADER.to_vec();
        for payload in payloads {
            let checksum = u64::from(adler2::adler32_slice(&payload));
            (checksum, (&payload[..], END_OF_RECORD)).encode(&mut bytes);
        }
        fs::write(self.file(name), bytes).unwrap();
    }

    /// Imports the directory, and checks that a failed import has written nothing.
    fn import(&self) -> Result<Imported, ImportError> {
        let target = TempDir::new().unwrap();
        let result = import(self.0.path(), None, target.path(), |_| {});
        assert_eq!(result.is_ok(), target.path().join("paddock").exists());
        result
    }

    /// Checks that the import fails with a message that names `file` and contains `cause`.
    #[track_caller]
    fn assert_refused(&self, file: &str, cause: &str) {
        let error = self.import().unwrap_err().to_string();
        assert!(error.contains(&format!("{:?}", self.file(file))), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

/// The opcode and the body of a transaction.
type Change = (OpCode, Vec<u8>);

fn create(path: &str, parent_cversion: i32) -> Change {
    (
        OpCode::CREATE,
        ((path.as_bytes(), &b""[..]), (Acl::open(), (false, parent_cversion))).to_bytes(),
    )
}

fn create_ephemeral(path: &str, parent_cversion: i32) -> Change {
    (
        OpCode::CREATE,
        ((path.as_bytes(), &b""[..]), (Acl::open(), (true, parent_cversion))).to_bytes(),
    )
}

fn delete(path: &str) -> Change {
    (OpCode::DELETE, path.as_bytes().to_bytes())
}

fn set_data(path: &str, version: i32) -> Change {
    (OpCode::SET_DATA, (path.as_bytes(), (&b""[..], version)).to_bytes())
}

fn set_acl(path: &str, version: i32) -> Change {
    (OpCode::SET_ACL, (path.as_bytes(), (Acl::open(), version)).to_bytes())
}

fn create_session(timeout_ms: i32) -> Change {
    (CREATE_SESSION, timeout_ms.to_bytes())
}

/// A close as ZooKeeper 3.5 logs it, with no list of znodes.
fn close_session() -> Change {
    (OpCode::CLOSE_SESSION, Vec::new())
}

#[test]
fn every_snapshot_gives_the_same_tree_and_the_longest_open_session() {
    for sample in [DIGESTS, NO_DIGESTS] {
        let newer = [ELECTION_SNAPSHOT, sample.earlier_snapshot];
        for missing in 0..=newer.len() {
            let imported = sample.without(&newer[..missing]).import().unwrap();
            assert_eq!((imported.nodes, imported.dropped_ephemerals), (17, 1));
            assert_eq!(imported.longest_session_ms, 30_000);
        }
    }
}

#[test]
fn only_open_sessions_count_towards_the_longest() {
    let longest =
        |changes: &[Change]| DataDir::with_epochs(&[changes]).import().unwrap().longest_session_ms;
    assert_eq!(longest(&[create_session(4000)]), 4000);
    assert_eq!(longest(&[create_session(4000), close_session()]), 0);
    assert_eq!(longest(&[create_session(-1)]), 0);
}

#[test]
fn the_missing_last_log_of_an_earlier_epoch_is_refused() {
    for (sample, evidence) in [(DIGESTS, "digest"), (NO_DIGESTS, "cversion")] {
        let missing = [ELECTION_SNAPSHOT, sample.last_log_of_epoch, sample.earlier_snapshot];
        for data in [sample.without(&missing[..2]), sample.without(&missing)] {
            data.assert_refused(NEWEST_LOG, "transactions are missing");
            data.assert_refused(NEWEST_LOG, evidence);
            data.assert_refused(NEWEST_LOG, sample.last_log_of_epoch);
        }
    }
}

#[test]
fn one_transaction_missing_from_the_end_of_an_epoch_is_refused() {
    let data = DIGESTS.without(&[ELECTION_SNAPSHOT]);
    let mut payloads = data.read_log(DIGESTS.last_log_of_epoch);
    payloads.pop();
    data.write_log(DIGESTS.last_log_of_epoch, payloads);
    // Only a new session follows, so nothing but its digest shows the loss.
    data.write_log(NEWEST_LOG, data.read_log(NEWEST_LOG)[..1].to_vec());
    data.assert_refused(NEWEST_LOG, "transactions are missing");
}

#[test]
fn the_digest_in_a_snapshot_is_checked() {
    // These logs have the same zxids, and no digests of their own.
    let data = NO_DIGESTS.without(&[ELECTION_SNAPSHOT, NO_DIGESTS.earlier_snapshot, NEWEST_LOG]);
    let mut snapshot = fs::read(DIGESTS.dir().join(ELECTION_SNAPSHOT)).unwrap();
    let digest_end = snapshot.len() - SEAL_BYTES;
    snapshot.truncate(digest_end);
    snapshot[digest_end - 1] ^= 1;
    seal(&mut snapshot);
    fs::write(data.file(ELECTION_SNAPSHOT), snapshot).unwrap();
    data.assert_refused(ELECTION_SNAPSHOT, "does not match ZooKeeper's digest");
}

/// Appends a checksum and the string "/", as ZooKeeper does after each part of a snapshot.
fn seal(snapshot: &mut Vec<u8>) {
    (u64::from(adler2::adler32_slice(snapshot)), &b"/"[..]).encode(snapshot);
}

#[test]
fn the_logs_must_hold_the_last_transaction_that_a_snapshot_shows() {
    let data = NO_DIGESTS.without(&[NO_DIGESTS.last_log_of_epoch]);
    // Under this name it is a fuzzy snapshot, which shows changes from the missing log.
    fs::rename(data.file(ELECTION_SNAPSHOT), data.file(NO_DIGESTS.earlier_snapshot)).unwrap();
    data.assert_refused(NEWEST_LOG, "are missing");
}

#[test]
fn the_logs_must_reach_the_zxid_that_ends_a_snapshot_of_zookeeper_3_9() {
    for sample in [DIGESTS, NO_DIGESTS] {
        let data = sample.without(&[NEWEST_LOG]);
        let whole = fs::read(data.file(ELECTION_SNAPSHOT)).unwrap();
        let end_with = |zxid| {
            let mut snapshot = [&whole[..], &Zxid(zxid).to_bytes()].concat();
            seal(&mut snapshot);
            fs::write(data.file(ELECTION_SNAPSHOT), snapshot).unwrap();
        };
        end_with(0x1_0000_0013);
        data.import().unwrap();
        // A new leader starts from this zxid, which no transaction has.
        end_with(0x2_0000_0000);
        data.import().unwrap();
        end_with(0x1_0000_0014);
        data.assert_refused(ELECTION_SNAPSHOT, "are missing");
    }
}

#[test]
fn a_damaged_snapshot_is_to_be_moved_away_only_if_the_logs_make_up_for_it() {
    let data = NO_DIGESTS.without(&[NEWEST_LOG]);
    fs::write(data.file(ELECTION_SNAPSHOT), "").unwrap();
    data.assert_refused(ELECTION_SNAPSHOT, "move it away");
    fs::remove_file(data.file(NO_DIGESTS.last_log_of_epoch)).unwrap();
    data.assert_refused(ELECTION_SNAPSHOT, "no log holds transaction 0x100000013");
}

#[test]
fn without_digests_a_transaction_that_cannot_apply_shows_the_loss() {
    let start = [create("/a", 1), create("/a/b", 1)];
    for (lost, next, evidence) in [
        (create("/c", 2), create("/d", 3), "cversion"),
        (create("/c", 2), create("/c/d", 1), "has no parent"),
        (create("/c", 2), set_data("/c", 1), "does not exist"),
        (create("/c", 2), set_acl("/c", 1), "does not exist"),
        (create("/c", 2), delete("/c"), "does not exist"),
        (delete("/a/b"), create("/a/b", 2), "exists already"),
        (delete("/a/b"), delete("/a"), "has children"),
        (set_data("/a", 1), set_data("/a", 2), "skips a version"),
        (set_acl("/a", 1), set_acl("/a", 2), "skips a version"),
        (create_session(4000), create_ephemeral("/c", 2), "session"),
    ] {
        let next = [next];
        DataDir::with_epochs(&[&[&start[..], &[lost]].concat(), &next]).import().unwrap();
        DataDir::with_epochs(&[&start, &next]).assert_refused(NEWEST_LOG, evidence);
    }
}

#[test]
fn the_loss_of_a_whole_epoch_is_refused_with_the_likely_names_of_its_log() {
    let data = DataDir::with_epochs(&[&[create("/a", 1)], &[create("/b", 2)], &[create("/c", 3)]]);
    fs::remove_file(data.file("log.200000001")).unwrap();
    data.assert_refused("log.300000001", "log.100000002 or log.200000001");
}

#[test]
fn a_fuzzy_snapshot_may_lack_nodes_that_the_logs_change() {
    DataDir::with_epochs(&[&[set_data("/gone", 5), delete("/gone")]]).import().unwrap();
}

#[test]
fn a_close_that_lists_no_nodes_frees_their_paths() {
    let first = [create_session(4000), create_ephemeral("/lock", 1), close_session()];
    let imported = DataDir::with_epochs(&[&first, &[create("/lock", 2)]]).import().unwrap();
    assert_eq!(imported.dropped_ephemerals, 0);
}

#[test]
fn the_end_of_an_epoch_that_nothing_confirms_is_reported() {
    let gaps = |data: DataDir| data.import().unwrap().possible_gaps_after;
    let end_of_epoch = [Zxid(0x1_0000_0013)];
    assert_eq!(gaps(DIGESTS.without(&[ELECTION_SNAPSHOT])), []);
    assert_eq!(gaps(NO_DIGESTS.without(&[ELECTION_SNAPSHOT])), end_of_epoch);
    // `currentEpoch` is 2, as it would also be if nobody had written since the election.
    assert_eq!(gaps(DIGESTS.without(&[NEWEST_LOG])), end_of_epoch);
    assert_eq!(gaps(DIGESTS.without(&[NEWEST_LOG, "currentEpoch"])), []);

    let left_behind = DIGESTS.without(&[]);
    fs::write(left_behind.file("acceptedEpoch"), "3").unwrap();
    assert_eq!(gaps(left_behind), [Zxid(0x2_0000_0003)]);

    let just_elected = DIGESTS.without(&[NEWEST_LOG]);
    fs::rename(just_elected.file(ELECTION_SNAPSHOT), just_elected.file("snapshot.200000000"))
        .unwrap();
    assert_eq!(gaps(just_elected), [Zxid(0x2_0000_0000)]);
}

#[cfg(unix)]
#[test]
fn a_folder_that_cannot_be_reached_is_not_taken_for_empty() {
    let data = DataDir(TempDir::new().unwrap());
    std::os::unix::fs::symlink("unmounted", data.0.path().join("version-2")).unwrap();
    let error = data.import().unwrap_err().to_string();
    assert!(error.starts_with("cannot list") && error.contains("version-2"), "{error}");
}

#[cfg(unix)]
#[test]
fn a_missing_permission_is_named() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    let data = DIGESTS.without(&[]);
    if fs::metadata(data.0.path()).unwrap().uid() == 0 {
        return eprintln!("skipped, because root may read everything");
    }
    let files =
        ["", ELECTION_SNAPSHOT, NEWEST_LOG, "currentEpoch"].map(|name| (data.file(name), 0));
    // A directory that can be listed but not searched hides its `version-2`.
    for (path, mode) in files.into_iter().chain([(data.0.path().into(), 0o400)]) {
        let before = fs::metadata(&path).unwrap().permissions();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        let result = data.import();
        fs::set_permissions(&path, before).unwrap();
        let error = result.unwrap_err().to_string();
        assert!(error.contains("Permission denied"), "{path:?}: {error}");
    }
}
