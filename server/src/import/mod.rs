//! Converts ZooKeeper's files into the seed of a new cluster.
//!
//! The newest snapshot is loaded, and every later transaction replayed over it. The files are only
//! read, and nothing is written until all of them have been. Sessions are not carried over.

mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod log;
mod nodes;
mod snapshot;

use std::path::{Path, PathBuf};

use paddock_proto::Zxid;

use crate::StorageError;
use crate::replication::write_seed;
use crate::storage::Doing;
use files::Files;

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
    #[error("log {path:?} is damaged: {problem}; use another server's files")]
    BadLog { path: PathBuf, problem: String },
    #[error(
        "the transactions between {after} and {until} are missing, next to {path:?}; \
         find the log that has them, or use another server's files"
    )]
    Gap { path: PathBuf, after: Zxid, until: Zxid },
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
}

/// Reads a stopped ZooKeeper's `dataDir` and `dataLogDir`, and leaves a seed in `data_dir`. A new
/// cluster starts from it if any one member has that directory. It blocks.
///
/// # Errors
/// If a file is damaged or missing, or `data_dir` has Paddock's data already.
pub fn import(
    from: &Path,
    from_logs: Option<&Path>,
    data_dir: &Path,
    mut progress: impl FnMut(ImportStep<'_>),
) -> Result<Imported, ImportError> {
    let Files { snapshot: (start, snapshot), logs } = Files::find(from, from_logs.unwrap_or(from))?;
    let mut report = Imported { zxid: start, ..Imported::default() };
    let of = 1 + logs.len();
    progress(ImportStep::Reading { path: &snapshot, number: 1, of });
    let mut nodes = snapshot::read(&snapshot, contents(&snapshot)?)?;
    let latest_in_snapshot = nodes.latest_zxid();

    let mut last_logged = Zxid(0);
    for (path, number) in logs.iter().zip(2..) {
        progress(ImportStep::Reading { path, number, of });
        let is_torn = log::read(path, &contents(path)?, |zxid, transaction| {
            last_logged = last_logged.max(zxid);
            if zxid <= report.zxid {
                return Ok(());
            }
            if !follows(zxid, report.zxid) {
                return Err(ImportError::Gap {
                    path: path.clone(),
                    after: report.zxid,
                    until: zxid,
                });
            }
            (report.zxid, report.transactions) = (zxid, report.transactions + 1);
            transaction.replay(&mut nodes)
        })?;
        report.torn_logs.extend(is_torn.then(|| path.clone()));
    }
    // A snapshot is written while changes go on, so it is whole only with the log of that time.
    let needed = if count(start) == 0 && latest_in_snapshot <= start {
        Zxid(0)
    } else {
        start.max(latest_in_snapshot)
    };
    if last_logged < needed {
        return Err(ImportError::Gap { path: snapshot, after: last_logged, until: needed });
    }

    let state = nodes.into_state(&mut report).map_err(|(node, problem)| ImportError::BadNode {
        path: snapshot.clone(),
        node,
        problem,
    })?;
    progress(ImportStep::Writing);
    write_seed(data_dir, &state)?;
    Ok(report)
}

fn contents(path: &Path) -> Result<Vec<u8>, StorageError> {
    std::fs::read(path).doing("read", path)
}

/// A ZooKeeper zxid is an epoch, and then a count that starts again at 1 in each.
fn count(zxid: Zxid) -> u32 {
    zxid.0 as u32
}

fn follows(zxid: Zxid, previous: Zxid) -> bool {
    zxid.0 - 1 == previous.0 || count(zxid) == 1
}
