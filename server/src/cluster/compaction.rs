//! Log compaction: when a member takes a snapshot, and how much of its log it then purges.
//!
//! A snapshot is due once the log has outgrown the tree, so snapshots at most double the bytes
//! written. The log is kept back to the snapshot before the latest, for members that are catching
//! up.

use std::io;
use std::sync::Arc;

use crate::raft::{LogId, Peers, RaftNode, Replicated};

pub struct Compaction {
    pub node: Arc<RaftNode>,
    pub replicated: Arc<Replicated>,
    pub peers: Arc<Peers>,
    /// However small the tree is, the log may grow by this much between snapshots.
    pub min_bytes_between_snapshots: u64,
    /// The end of the snapshot through which the log is purged once there is a later one.
    pub next_purge: Option<LogId>,
}

impl Compaction {
    pub async fn tick(&mut self) -> io::Result<()> {
        let tree_bytes = self.replicated.state.read().tree().approximate_bytes() as u64;
        if self.replicated.bytes_since_snapshot() > self.min_bytes_between_snapshots.max(tree_bytes)
        {
            self.node.take_snapshot().await?;
        }

        let latest = self.node.last_snapshot();
        // A member that is being sent a snapshot will need the entries after it.
        if latest > self.next_purge && !self.peers.is_sending_snapshot() {
            if let Some(previous) = self.next_purge {
                self.node.purge_log_through(previous).await?;
            }
            self.next_purge = latest;
        }
        Ok(())
    }
}
