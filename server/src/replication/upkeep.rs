//! What a member does on a timer: snapshots and purges, and as leader, expiries and sweeps.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;

use super::Replica;
use super::sweeper::Sweeper;
use super::types::{Batch, Leadership, LogId, Origin};
use crate::state::Command;

const INTERVAL: Duration = Duration::from_millis(50);

impl Replica {
    /// Runs until Raft stops, which only a failure of the disk or a bug makes it do, and says why.
    pub(super) async fn keep_up(&self) -> io::Result<std::convert::Infallible> {
        let mut sweeper = Sweeper::default();
        let mut purged_for = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            self.raft.metrics().borrow_watched().running_state.clone().map_err(io::Error::other)?;
            self.compact(&mut purged_for).await.map_err(io::Error::other)?;
            if let Some(leadership) = self.leadership_with_quorum() {
                self.lead(leadership, &mut sweeper).await?;
            }
        }
    }

    async fn lead(&self, leadership: Leadership, sweeper: &mut Sweeper) -> io::Result<()> {
        let (expired, sweeps) = {
            let (state, mut deadlines) = (self.replicated.state.read(), self.deadlines.lock());
            // Read under the lock, so that it is later than every sign of life so far.
            let now = self.clock.now();
            (deadlines.look(leadership, &state, now), sweeper.look(&state, now))
        };
        let origin = Origin::Leader(leadership);
        if !expired.is_empty() {
            expired.iter().for_each(|session| tracing::info!("session {session} has expired"));
            self.append(Batch::new(origin, expired.into_iter().map(Command::ExpireSession)))
                .await?;
        }
        for sweep in sweeps {
            self.append(Batch::new(origin, [sweep])).await?;
        }
        Ok(())
    }

    /// A snapshot is due once the log has outgrown the tree, so snapshots at most double the bytes
    /// written. As much log again is kept behind it, for members that are catching up.
    async fn compact(
        &self,
        purged_for: &mut Option<LogId>,
    ) -> Result<(), openraft::errors::Fatal<super::types::Types>> {
        let tree_bytes = self.replicated.state.read().tree().approximate_bytes() as u64;
        let limit = self.snapshot_after_bytes.max(tree_bytes);
        if self.replicated.bytes_since_snapshot.load(Ordering::Relaxed) > limit {
            self.raft.trigger().snapshot().await?;
        }
        let snapshot = self.raft.metrics().borrow_watched().snapshot;
        if snapshot > *purged_for {
            *purged_for = snapshot;
            if let Some(index) = self.log.last_index_before_newest(limit) {
                // openraft never purges past the snapshot.
                self.raft.trigger().purge_log(index).await?;
            }
        }
        Ok(())
    }
}
