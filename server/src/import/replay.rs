//! Loads ZooKeeper's snapshot and replays its logs over it.

use std::path::Path;

use paddock_proto::Zxid;

use super::error::ImportError;
use super::files::Files;
use super::gaps::GapDetector;
use super::log::{self, Ending};
use super::nodes::Nodes;
use super::report::{ImportStep, Imported};
use super::snapshot::{self, Snapshot, SnapshotDigest};
use super::transaction::Transaction;
use super::{convert, zxid};
use crate::state::State;
use crate::storage::{Doing, StorageError};

/// Returns the state at ZooKeeper's last transaction, and all of the report but the lease wait.
pub fn read(
    files: &Files,
    mut progress: impl FnMut(ImportStep<'_>),
) -> Result<(State, Imported), ImportError> {
    let file_count = 1 + files.logs.len();
    progress(ImportStep::Reading { path: &files.snapshot, number: 1, of: file_count });
    let mut replay = Replay::from_snapshot(files)?;

    let mut report = Imported::default();
    for (path, number) in files.logs.iter().zip(2..) {
        progress(ImportStep::Reading { path, number, of: file_count });
        let ending = log::read(path, &contents(path)?, |next| replay.apply(path, next))?;
        if ending == Ending::TornWrite {
            report.torn_logs.push(path.clone());
        }
    }
    report.transactions = replay.transactions;
    report.zxid = replay.gaps.last_replayed();
    report.possible_gaps_after = replay.gaps.finish(files.latest_epoch)?;

    let state = convert::into_state(replay.nodes, &files.snapshot, &mut report)?;
    Ok((state, report))
}

struct Replay<'a> {
    nodes: Nodes,
    gaps: GapDetector,
    snapshot_path: &'a Path,
    snapshot_digest: Option<SnapshotDigest>,
    /// How many transactions have been replayed.
    transactions: u64,
}

impl<'a> Replay<'a> {
    fn from_snapshot(files: &'a Files) -> Result<Self, ImportError> {
        let Snapshot { nodes, latest_zxid, digest } = read_snapshot(files)?;
        let mut replay = Self {
            nodes,
            gaps: GapDetector::new(&files.snapshot, files.snapshot_zxid, latest_zxid),
            snapshot_path: &files.snapshot,
            snapshot_digest: digest,
            transactions: 0,
        };
        replay.check_snapshot_digest();
        Ok(replay)
    }

    /// Replays the next transaction of `log`, unless it is from before the snapshot.
    fn apply(&mut self, log: &Path, transaction: Transaction<'_>) -> Result<(), ImportError> {
        let is_new = self.gaps.advance(log, transaction.zxid)?;
        if !is_new {
            return Ok(());
        }
        let logged_digest = transaction.replay(log, &mut self.nodes)?;
        self.transactions += 1;
        self.gaps.check_remarks(self.nodes.take_remarks());
        self.check_snapshot_digest();
        if let Some(digest) = logged_digest {
            self.gaps.check_digest(log, digest, self.nodes.digest());
        }
        Ok(())
    }

    /// The snapshot's digest describes the tree at one zxid, so it is checked when replay is there.
    fn check_snapshot_digest(&mut self) {
        if let Some(SnapshotDigest { zxid, digest }) = self.snapshot_digest
            && zxid == self.gaps.last_replayed()
        {
            self.gaps.check_digest(self.snapshot_path, digest, self.nodes.digest());
        }
    }
}

/// The usual remedy for a damaged snapshot is to move it away and import from the one before. But
/// its name may be the only sign that a log is missing, so that advice is given only if the logs
/// hold the transaction that it is named after.
fn read_snapshot(files: &Files) -> Result<Snapshot, ImportError> {
    let zxid = files.snapshot_zxid;
    match snapshot::read(&files.snapshot, contents(&files.snapshot)?) {
        Err(ImportError::BadSnapshot { path, problem })
            if zxid::is_of_transaction(zxid) && !first_log_holds(files, zxid)? =>
        {
            Err(ImportError::BadSnapshotAndNoLog { path, problem, zxid })
        }
        result => result,
    }
}

fn first_log_holds(files: &Files, wanted: Zxid) -> Result<bool, ImportError> {
    let path = files.logs.first().expect("an import has at least one log");
    let mut is_found = false;
    log::read(path, &contents(path)?, |transaction| {
        is_found |= transaction.zxid == wanted;
        Ok(())
    })?;
    Ok(is_found)
}

fn contents(path: &Path) -> Result<Vec<u8>, StorageError> {
    std::fs::read(path).doing("read", path)
}
