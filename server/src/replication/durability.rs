//! Makes sure that a member has forgotten nothing, and leaves the proof for its next start.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::raft::AppendEntriesRequest;
use paddock_platform::Bug;

use super::Replica;
use super::types::{LogId, Types};
use crate::storage::Disqualification;

/// After a crash, damage to a write that is more recent than this can be taken for a torn write.
const CHECKPOINT_EVERY: Duration = Duration::from_millis(500);

impl Replica {
    /// Fails once another member has shown that this one must stop, which is then final.
    pub(super) async fn watch_for_disqualification(&self) -> io::Result<()> {
        let asking = async {
            self.ask_for_watermarks().await;
            std::future::pending().await
        };
        let reason = *tokio::select! {
            biased;
            reason = self.peers.disqualification.wait() => reason,
            never = asking => never,
        };
        let dir = self.snapshots.dir.clone();
        self.snapshots.worker.run(move || dir.disqualify(reason)).await??;
        Ok(self.snapshots.dir.check_qualified()?)
    }

    /// Whether the member may take these entries. Raft rules out that a leader lacks committed ones, and
    /// so does not look. A member that votes from an old copy of its directory can bring it about.
    pub(super) fn may_follow(&self, request: &AppendEntriesRequest<Types>) -> bool {
        let leader = request.vote.leader_id;
        let entries = request.entries.iter().map(|entry| &entry.log_id);
        let replaces = |applied: LogId| {
            request
                .prev_log_id
                .iter()
                .chain(entries)
                .any(|id| id.index <= applied.index && *id > applied)
        };
        let applied = *self.replicated.applied.borrow();
        // A deposed leader may well have other entries there, and Raft refuses those itself.
        if applied.is_some_and(replaces)
            && self.log.vote().is_none_or(|own| leader >= own.leader_id)
        {
            let reason = Disqualification::Diverged { leader: leader.node_id.server };
            self.peers.disqualification.set(reason).ok();
        }
        !self.peers.disqualification.initialized()
    }

    /// The member takes no part in Raft until each other one has answered or is out of reach.
    async fn ask_for_watermarks(&self) {
        if self.snapshots.dir.starts() > 1 {
            let mut others = self.config.servers();
            others.extend(self.roster().seats().map(|(member, _)| member.server));
            others.remove(&self.id.server);
            join_all(others.into_iter().map(|server| self.peers.introduce(server))).await;
        }
        if !self.peers.disqualification.initialized() {
            self.peers.is_cleared.set(()).ok();
        }
    }

    pub(super) async fn keep_checkpoints(&self) -> io::Result<Infallible> {
        loop {
            tokio::time::sleep(CHECKPOINT_EVERY).await;
            let roster = self.roster();
            self.log.watermarks.retain(|member| roster.members_of(member.server).contains(&member));
            if !Bug::DamageCutAsTornWrite.is_planted() {
                self.log.checkpoint().await?;
            }
        }
    }

    /// Records that the log ends in no torn write. Call it once the member's tasks have stopped.
    pub async fn close(&self) -> io::Result<()> {
        if Bug::DamageCutAsTornWrite.is_planted() {
            return Ok(());
        }
        self.log.sync().await?;
        self.log.checkpoint().await?;
        let (dir, log_offset) = (self.snapshots.dir.clone(), self.log.synced_to());
        Ok(self.snapshots.worker.run(move || dir.note_clean_stop(log_offset)).await??)
    }
}
