//! Log compaction: it takes snapshots and purges the log, so that the member stays within its
//! [disk budget](super::disk_budget).
//!
//! The log is kept back to the snapshot before the latest, and a purge waits for the members that
//! are catching up. Both give way when the log has grown too long. A member that is then more than
//! an interval behind is cut off, and is sent the latest snapshot instead.

use std::io;
use std::sync::Arc;

use paddock_platform::{rare_branch, rare_state};

use super::disk_budget::Budget;
use crate::raft::{LogId, LogStore, Peers, RaftNode, Replicated, Snapshots};

pub struct Compaction {
    pub node: Arc<RaftNode>,
    pub replicated: Arc<Replicated>,
    pub log: LogStore,
    pub snapshots: Arc<Snapshots>,
    pub peers: Arc<Peers>,
    /// However small the tree is, the log may grow by this much between snapshots.
    pub min_bytes_between_snapshots: u64,
    /// The end of the snapshot through which the log is purged once there is a later one.
    pub next_purge: Option<LogId>,
    /// Raft has been asked to purge the entries before this index.
    pub first_kept: u64,
}

impl Compaction {
    pub async fn tick(&mut self) -> io::Result<()> {
        let tree_bytes = self.replicated.state.read().tree().approximate_bytes() as u64;
        let budget = Budget::new(self.min_bytes_between_snapshots, tree_bytes);
        // This is read first, so that a snapshot that is just finishing is not asked for again.
        let building = self.snapshots.building();
        let usage = self.log.usage(self.snapshots.last_entry(), self.replicated.last_applied());
        let leads = self.node.leader() == Some(self.node.id());
        // A follower with a hung disk answers nothing, so its leader sends the same entries again
        // and again. They would pile up in front of Raft.
        let is_stuck = !leads && self.log.timing.is_disk_hung();
        let room = if is_stuck { 0 } else { budget.room(&usage, building.unwrap_or(0), leads) };
        rare_branch!(WithholdRoom => let room = 0);
        self.log.room.set(room);

        self.purge_through_previous_snapshot().await?;
        let is_purge_overdue = budget.is_purge_overdue(&usage);
        rare_branch!(PurgeNow => let is_purge_overdue = true);
        if is_purge_overdue {
            self.purge_down_to(budget.interval).await?;
        } else {
            self.peers.laggards.readmit();
        }

        // A snapshot that is being received takes the room of the member's own, and replaces it.
        let is_busy = building.is_some() || self.peers.files.is_receiving();
        // A purge that Raft put off while this member led is taken up again only after a snapshot.
        let is_purge_stuck = !leads && room == 0 && self.log.first_index() < self.first_kept;
        let is_snapshot_due = budget.is_snapshot_due(&usage) || is_purge_stuck;
        rare_branch!(SnapshotNow => let is_snapshot_due = self.replicated.last_applied().is_some());
        if is_snapshot_due && !is_busy {
            self.node.take_snapshot().await?;
        }
        Ok(())
    }

    async fn purge_through_previous_snapshot(&mut self) -> io::Result<()> {
        let latest = self.node.last_snapshot();
        // A member that is being sent a snapshot will need the entries after it.
        rare_state!(PurgePostponed if latest > self.next_purge && self.peers.laggards.is_sending_snapshot());
        if latest > self.next_purge && !self.peers.laggards.is_sending_snapshot() {
            if let Some(previous) = self.next_purge {
                self.purge_before(previous.index + 1).await?;
            }
            self.next_purge = latest;
        }
        Ok(())
    }

    /// Purges all but the last `bytes` of the log, as far as the snapshot allows, and cuts off the
    /// members that hold the purge back.
    async fn purge_down_to(&mut self, bytes: u64) -> io::Result<()> {
        let after_snapshot = self.node.last_snapshot().map_or(0, |last| last.index + 1);
        self.purge_before(self.log.first_index_within(bytes).min(after_snapshot)).await?;

        let mut matched_lengths = self.node.membership().replication.matched_lengths;
        let is_pending = self.log.first_index() < self.first_kept;
        matched_lengths.retain(|_, length| is_pending && *length < self.first_kept);
        self.peers.laggards.cut_off(matched_lengths.into_keys().collect(), self.first_kept);
        Ok(())
    }

    async fn purge_before(&mut self, index: u64) -> io::Result<()> {
        if index > self.first_kept {
            self.first_kept = index;
            self.node.purge_log_through(index - 1).await?;
        }
        Ok(())
    }
}
