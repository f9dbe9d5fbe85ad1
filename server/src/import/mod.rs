//! Converts ZooKeeper's files into the bootstrap snapshot of a new cluster.
//!
//! An import gives the tree that ZooKeeper had, or fails and writes nothing. Where the files cannot
//! show whether a log is missing, the report says so. ZooKeeper's files are only read, and its
//! sessions and their ephemeral znodes are not carried over.
//!
//! 1. [`files`] finds the newest snapshot and the logs that follow it.
//! 2. [`snapshot`] loads the snapshot, and [`replay`] applies every later [`transaction`] to its
//!    [`nodes`].
//! 3. Meanwhile [`gaps`] looks for signs that a transaction is missing.
//! 4. [`convert`] turns the result into Paddock's state.

// Imports point one way, down this list.
mod replay;

mod convert;
mod gaps;
mod log;
mod snapshot;

mod files;
mod transaction;

mod nodes;

mod node_table;
mod remarks;
mod sessions;

mod digest;

mod error;
mod owner;
mod report;
mod zxid;

#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use paddock_proto::ClusterId;

use crate::NewCluster;
pub use error::ImportError;
pub use report::{ImportStep, Imported};

/// Imports into `data_dir` with the default settings. See [`NewCluster::import`].
///
/// # Errors
/// The same as those of [`NewCluster::import`].
pub fn import(
    from: &Path,
    from_logs: Option<&Path>,
    data_dir: &Path,
    progress: impl FnMut(ImportStep<'_>),
) -> Result<Imported, ImportError> {
    NewCluster::new(data_dir).import(from, from_logs, progress)
}

impl NewCluster {
    /// Starts the new cluster from the `dataDir` and the `dataLogDir` of a stopped ZooKeeper. This
    /// blocks the calling thread.
    ///
    /// # Errors
    /// If a file is damaged, missing or unreadable, if the tree does not match ZooKeeper's digests,
    /// or if the new cluster's directory already has Paddock's data.
    pub fn import(
        &self,
        from: &Path,
        from_logs: Option<&Path>,
        mut progress: impl FnMut(ImportStep<'_>),
    ) -> Result<Imported, ImportError> {
        let files = files::Files::find(from, from_logs.unwrap_or(from))?;
        let (mut state, mut report) = replay::read(&files, &mut progress)?;

        progress(ImportStep::Writing);
        state.add_predecessor(ClusterId::ZOOKEEPER);
        let longest_lease = Duration::from_millis(report.longest_session_ms.into());
        // ZooKeeper has stopped, so its files list every session that could still hold a lease.
        let are_leases_known = true;
        let lease_wait = self.write_bootstrap_snapshot(state, longest_lease, are_leases_known)?;
        report.lease_wait_ms = lease_wait.as_millis() as u64;
        Ok(report)
    }
}
