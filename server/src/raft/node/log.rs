//! Appending to the Raft log, reading its commit index, and compacting it.

use std::io;
use std::sync::Arc;

use openraft::impls::ProgressResponder;
use openraft::raft::ClientWriteResult;
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::WriteResponderOf;
use openraft::{LogIdOptionExt, ReadPolicy};
use paddock_platform::rare_branch;
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;

use super::RaftNode;
use crate::raft::batch::{Batch, Leadership, Origin, Proposal};
use crate::raft::membership::CAUGHT_UP_WITHIN_ENTRIES;
use crate::raft::types::{LogId, Types};
use crate::state::Command;

/// Follows a leader's own proposal through the log.
pub struct Proposed {
    pub leadership: Leadership,
    result: oneshot::Receiver<ClientWriteResult<Types>>,
}

impl Proposed {
    /// Whether the proposal has been neither applied nor dropped.
    pub fn is_pending(&mut self) -> bool {
        matches!(self.result.try_recv(), Err(TryRecvError::Empty))
    }
}

impl RaftNode {
    /// Proposes a member's batch. It first waits for room in the log and for a quorum, and fails if
    /// either does not come in time.
    pub(in crate::raft) async fn append(&self, batch: Batch) -> io::Result<()> {
        self.log.room.take_for_batch(&batch).await?;
        self.until_proposals_are_taken().await?;
        self.write(batch, None).await
    }

    /// Stamps a batch with the time and gives it to Raft, which drops it unless this member leads.
    async fn write(
        &self,
        batch: Batch,
        responder: Option<WriteResponderOf<Types>>,
    ) -> io::Result<()> {
        // A leader whose disk hangs is about to be replaced, and no follower wins a pre-vote while
        // the others' logs keep growing.
        if self.timing.is_disk_hung() {
            return Ok(());
        }
        rare_branch!(DropProposal => return Ok(()));
        let proposal = Proposal { time_ms: self.clock.unix_millis(), batch };
        self.raft.client_write_ff(proposal, responder).await.map_err(io::Error::other)
    }

    /// Proposes commands that the leader has decided on. They take effect only if they enter the
    /// log under the same `leadership`. Nothing resends them, so the leader must decide again if
    /// need be.
    pub async fn propose_as_leader<'a>(
        &self,
        leadership: Leadership,
        commands: impl IntoIterator<Item = Command<'a>>,
    ) -> io::Result<Proposed> {
        let (responder, result) = ProgressResponder::complete_only();
        // These commands do not wait for room, because the same task makes the room.
        self.write(Batch::new(Origin::Leader(leadership), commands), Some(responder)).await?;
        Ok(Proposed { leadership, result })
    }

    /// The worst that can befall [`RaftNode::propose_as_leader`], which only a rare branch asks
    /// for: the commands are held up until this member has lost its leadership and won another.
    pub fn propose_when_elected_again(
        self: &Arc<Self>,
        leadership: Leadership,
        commands: Vec<Command<'_>>,
    ) {
        let node = self.clone();
        let batch = Batch::new(Origin::Leader(leadership), commands);
        Types::spawn(async move {
            let is_again = |next: Leadership| next.node_id == node.id && next > leadership;
            node.until_vote(|vote| vote.committed && is_again(vote.leader_id)).await;
            node.append(batch).await.ok();
        });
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
