//! Appending to the Raft log, reading its commit index, and compacting it.

use std::io;

use openraft::{LogIdOptionExt, ReadPolicy};

use super::RaftNode;
use crate::raft::batch::{Batch, Leadership, Origin, Proposal};
use crate::raft::membership::CAUGHT_UP_WITHIN_ENTRIES;
use crate::raft::types::LogId;
use crate::state::Command;

impl RaftNode {
    /// Stamps a batch with the time and gives it to Raft, which drops it unless this member leads.
    /// A member's batch first waits for room in the log, and fails if none comes in time.
    pub(in crate::raft) async fn append(&self, batch: Batch) -> io::Result<()> {
        // The leader's own decisions do not wait, because the same task makes the room.
        if let Origin::Member(..) = batch.origin {
            self.log.room.take_for_batch(&batch).await?;
        }
        // A leader whose disk hangs is about to be replaced, and no follower wins a pre-vote while
        // the others' logs keep growing.
        if self.timing.is_disk_hung() {
            return Ok(());
        }
        let proposal = Proposal { time_ms: self.clock.unix_millis(), batch };
        self.raft.client_write_ff(proposal, None).await.map_err(io::Error::other)
    }

    /// Proposes commands that the leader has decided on. They take effect only if they enter the
    /// log under the same `leadership`. Nothing resends them, so the leader must decide again if
    /// need be.
    pub async fn propose_as_leader<'a>(
        &self,
        leadership: Leadership,
        commands: impl IntoIterator<Item = Command<'a>>,
    ) -> io::Result<()> {
        self.append(Batch::new(Origin::Leader(leadership), commands)).await
    }

    /// The leader's step of ReadIndex. It notes its commit index, or its own first entry if that is
    /// later, and then checks with a quorum that it still leads. It gives `None` if it cannot.
    pub async fn read_index(&self) -> Option<LogId> {
        let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        Some(*linearizer.read_log_id().log_id())
    }

    /// Whether this member has yet to apply much of what the leader last said is committed.
    pub fn is_behind_leader(&self) -> bool {
        self.read_metrics(|metrics| {
            let applied = metrics.last_applied.next_index();
            metrics.cluster_committed.next_index() >= applied + CAUGHT_UP_WITHIN_ENTRIES
        })
    }

    /// Begins a snapshot, unless one is being taken.
    pub async fn take_snapshot(&self) -> io::Result<()> {
        self.raft.trigger().snapshot().await.map_err(io::Error::other)
    }

    /// The last entry that the latest snapshot covers.
    pub fn last_snapshot(&self) -> Option<LogId> {
        self.read_metrics(|metrics| metrics.snapshot)
    }

    pub async fn purge_log_through(&self, index: u64) -> io::Result<()> {
        self.raft.trigger().purge_log(index).await.map_err(io::Error::other)
    }
}
