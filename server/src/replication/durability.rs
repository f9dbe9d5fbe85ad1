//! Makes sure that a member has forgotten nothing, and leaves the proof for its next start.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use paddock_platform::Bug;

use super::Replica;
use crate::storage::StorageError;

/// After a crash, damage to a write that is more recent than this can be taken for a torn write.
const CHECKPOINT_EVERY: Duration = Duration::from_millis(500);

impl Replica {
    /// Fails if any member shows, now or later, that this one runs on an old copy of its directory.
    pub(super) async fn watch_for_revert(&self) -> io::Result<Infallible> {
        let asking = async {
            self.ask_for_watermarks().await;
            std::future::pending().await
        };
        let witness = *tokio::select! {
            biased;
            witness = self.peers.reverted_witness.wait() => witness,
            never = asking => never,
        };
        let dir = self.snapshots.dir.clone();
        let path = dir.root().into();
        self.snapshots.worker.run(move || dir.mark_reverted(witness)).await??;
        Err(StorageError::Reverted { path, witness }.into())
    }

    /// The member takes no part in Raft until each other one has answered or is out of reach.
    async fn ask_for_watermarks(&self) {
        if self.snapshots.dir.starts() > 1 {
            let mut others = self.config.servers();
            others.extend(self.roster().seats().map(|(member, _)| member.server));
            others.remove(&self.id.server);
            join_all(others.into_iter().map(|server| self.peers.introduce(server))).await;
        }
        if !self.peers.reverted_witness.initialized() {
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
