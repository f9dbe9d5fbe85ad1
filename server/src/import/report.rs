//! What an import tells its caller, while it runs and when it is done.

use std::path::{Path, PathBuf};

use paddock_proto::Zxid;

/// How far an import has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ImportStep<'a> {
    /// The import begins to read a file.
    Reading {
        /// The file's path.
        path: &'a Path,
        /// The file's place among those to read, counted from 1.
        number: usize,
        /// How many files there are to read.
        of: usize,
    },
    /// The import begins to write the bootstrap snapshot.
    Writing,
}

/// What an import found.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The zxid of ZooKeeper's last transaction. All of the new cluster's zxids are higher.
    pub zxid: Zxid,
    /// How many znodes were kept, including the reserved ones.
    pub nodes: usize,
    /// How many transactions were replayed over the snapshot.
    pub transactions: u64,
    /// How many ephemeral znodes were dropped. They belonged to sessions that were still open.
    pub dropped_ephemerals: usize,
    /// How many znodes have an ACL that names a scheme that Paddock lacks. Such entries are kept,
    /// and match nobody.
    pub foreign_acls: usize,
    /// How many quotas were found. Their znodes are kept, but Paddock does not enforce them.
    pub quotas: usize,
    /// The logs that end in a torn write. That server never acknowledged the write, so it is left
    /// out.
    pub torn_logs: Vec<PathBuf>,
    /// The longest timeout among the sessions that were still open, or 0 if none was.
    pub longest_session_ms: u32,
    /// The new cluster serves nobody for this long, so that the locks of those sessions can lapse.
    pub lease_wait_ms: u64,
    /// The transactions after which a log could be missing, with nothing in the files to prove or
    /// disprove it. The last transaction of an epoch is listed if no later digest confirms the
    /// tree. The very last transaction is listed if the server knew of a later epoch for which it
    /// logged nothing.
    pub possible_gaps_after: Vec<Zxid>,
}
