//! Converts ZooKeeper's files into the seed of a new cluster.
//!
//! The newest snapshot is loaded, and every later transaction replayed over it. The files are only
//! read, and nothing is written until all of them have been. Sessions are not carried over.
//! [`history`] decides whether any transaction is missing.

mod digest;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod history;
mod log;
mod nodes;
mod owner;
mod sessions;
mod snapshot;
#[cfg(test)]
mod tests;
mod zxid;

use std::path::{Path, PathBuf};
use std::time::Duration;

use paddock_proto::{ClusterId, Zxid};

use crate::state::State;
use crate::storage::Doing;
use crate::{NewCluster, StorageError};
use files::Files;
use history::History;
use snapshot::Snapshot;

/// Why ZooKeeper's files were not converted. No seed has been written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ImportError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{dir:?} holds no ZooKeeper snapshot; name the `dataDir` of a stopped ZooKeeper")]
    NoSnapshot { dir: PathBuf },
    #[error("{dir:?} holds no transaction log; if ZooKeeper had a `dataLogDir`, name that too")]
    NoLogs { dir: PathBuf },
    #[error(
        "snapshot {path:?} is damaged or unfinished: {problem}; \
         move it away to import from the one before, or use another server's files"
    )]
    BadSnapshot { path: PathBuf, problem: String },
    #[error(
        "snapshot {path:?} is damaged or unfinished: {problem}; no log holds transaction {zxid}, \
         so the snapshot before would lose data; find that log, or use another server's files"
    )]
    BadSnapshotAndNoLog { path: PathBuf, problem: String, zxid: Zxid },
    #[error("log {path:?} is damaged: {problem}; use another server's files")]
    BadLog { path: PathBuf, problem: String },
    #[error(
        "the transactions between {after} and {until} are missing, next to {path:?}; \
         find the log that has them, or use another server's files"
    )]
    Gap { path: PathBuf, after: Zxid, until: Zxid },
    #[error(
        "transactions are missing where the epoch changes, between {after} and {until}, which is in \
         {path:?}: {evidence}; find the log that has them, which may be named {}, \
         or use the last leader's files",
        likely_logs.join(" or ")
    )]
    GapBetweenEpochs {
        path: PathBuf,
        after: Zxid,
        until: Zxid,
        evidence: String,
        likely_logs: Vec<String>,
    },
    #[error(
        "the tree at transaction {zxid} does not match ZooKeeper's digest in {path:?}, so the files \
         are not all from one server, or its tree differed from its leader's; \
         use the last leader's files"
    )]
    DigestMismatch { path: PathBuf, zxid: Zxid },
    #[error("node {node:?} cannot be imported from {path:?} and its logs: {problem}")]
    BadNode { path: PathBuf, node: String, problem: String },
}

/// What an import has come to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ImportStep<'a> {
    /// It begins to read a file.
    Reading {
        /// The file.
        path: &'a Path,
        /// Its place among the files, from 1.
        number: usize,
        /// How many files there are.
        of: usize,
    },
    /// It begins to write the seed.
    Writing,
}

/// What an import found.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// ZooKeeper's last transaction. The new cluster's are all later.
    pub zxid: Zxid,
    /// The nodes that were kept, the reserved ones included.
    pub nodes: usize,
    /// The transactions that were replayed over the snapshot.
    pub transactions: u64,
    /// The ephemeral nodes of sessions that were still open.
    pub dropped_ephemerals: usize,
    /// The nodes whose ACLs name a scheme that Paddock lacks. Those entries are kept, and match nobody.
    pub foreign_acls: usize,
    /// The quotas. Their nodes are kept, and are not enforced.
    pub quotas: usize,
    /// The logs that end in a write that was never finished, and so never acknowledged by that server.
    pub torn_logs: Vec<PathBuf>,
    /// The longest timeout among the sessions that were still open, or 0 if none was.
    pub longest_session_ms: u32,
    /// The new cluster serves nobody for this long, so that those sessions' locks can lapse.
    pub lease_wait_ms: u64,
    /// The transactions after which a log could be missing, with no file to prove or disprove it: the
    /// end of an epoch that no later digest confirms, and the very last if the server knew of an
    /// epoch with no logged transaction.
    pub possible_gaps_after: Vec<Zxid>,
}

/// Short for [`NewCluster::import`].
///
/// # Errors
/// As for that.
pub fn import(
    from: &Path,
    from_logs: Option<&Path>,
    data_dir: &Path,
    progress: impl FnMut(ImportStep<'_>),
) -> Result<Imported, ImportError> {
    NewCluster::new(data_dir).import(from, from_logs, progress)
}

impl NewCluster {
    /// Starts from a stopped ZooKeeper's `dataDir` and `dataLogDir`. It blocks.
    ///
    /// # Errors
    /// If a file is damaged, missing or unreadable, if the tree fails ZooKeeper's digests, or if the
    /// directory has Paddock's data already.
    pub fn import(
        &self,
        from: &Path,
        from_logs: Option<&Path>,
        mut progress: impl FnMut(ImportStep<'_>),
    ) -> Result<Imported, ImportError> {
        let (mut state, mut report) = read(from, from_logs, &mut progress)?;
        progress(ImportStep::Writing);
        state.succeed(ClusterId::ZOOKEEPER);
        let longest_lease = Duration::from_millis(report.longest_session_ms.into());
        report.lease_wait_ms = self.write_seed(state, longest_lease, true)?.as_millis() as u64;
        Ok(report)
    }
}

fn read(
    from: &Path,
    from_logs: Option<&Path>,
    mut progress: impl FnMut(ImportStep<'_>),
) -> Result<(State, Imported), ImportError> {
    let Files { snapshot: (start, snapshot), logs, latest_epoch } =
        Files::find(from, from_logs.unwrap_or(from))?;
    let of = 1 + logs.len();
    progress(ImportStep::Reading { path: &snapshot, number: 1, of });
    let Snapshot { mut nodes, latest, digest: snapshot_digest } =
        read_snapshot(&snapshot, start, &logs)?;

    let mut report = Imported::default();
    let mut history = History::new(&snapshot, start, latest);
    let check_snapshot_digest = |history: &mut History, tree| {
        if let Some((zxid, digest)) = snapshot_digest
            && zxid == history.last()
        {
            history.check_digest(&snapshot, digest, tree);
        }
    };
    check_snapshot_digest(&mut history, nodes.digest());
    for (path, number) in logs.iter().zip(2..) {
        progress(ImportStep::Reading { path, number, of });
        let is_torn = log::read(path, &contents(path)?, |zxid, transaction| {
            if !history.advance(path, zxid)? {
                return Ok(());
            }
            let logged_digest = transaction.replay(&mut nodes)?;
            report.transactions += 1;
            history.check_remarks(nodes.take_remarks());
            check_snapshot_digest(&mut history, nodes.digest());
            if let Some(digest) = logged_digest {
                history.check_digest(path, digest, nodes.digest());
            }
            Ok(())
        })?;
        report.torn_logs.extend(is_torn.then(|| path.clone()));
    }
    report.zxid = history.last();
    report.possible_gaps_after = history.finish(latest_epoch)?;

    let state = nodes.into_state(&mut report).map_err(|(node, problem)| ImportError::BadNode {
        path: snapshot.clone(),
        node,
        problem,
    })?;
    Ok((state, report))
}

/// The name of a damaged snapshot may be the only sign of a missing log, so the advice to move the
/// snapshot away is given only if the logs hold that transaction.
fn read_snapshot(path: &Path, start: Zxid, logs: &[PathBuf]) -> Result<Snapshot, ImportError> {
    match snapshot::read(path, contents(path)?) {
        Err(ImportError::BadSnapshot { path, problem })
            if zxid::is_of_transaction(start) && !first_log_holds(logs, start)? =>
        {
            Err(ImportError::BadSnapshotAndNoLog { path, problem, zxid: start })
        }
        result => result,
    }
}

fn first_log_holds(logs: &[PathBuf], wanted: Zxid) -> Result<bool, ImportError> {
    let Some(path) = logs.first() else { return Ok(false) };
    let mut is_found = false;
    log::read(path, &contents(path)?, |zxid, _| {
        is_found |= zxid == wanted;
        Ok(())
    })?;
    Ok(is_found)
}

fn contents(path: &Path) -> Result<Vec<u8>, StorageError> {
    std::fs::read(path).doing("read", path)
}
