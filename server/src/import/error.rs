//! The ways in which an import fails. Each message names the cause and a remedy.

use std::path::PathBuf;

use paddock_proto::Zxid;

use crate::storage::StorageError;

/// Why ZooKeeper's files were not converted. No bootstrap snapshot has been written.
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
