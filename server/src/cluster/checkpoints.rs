//! Leaves proof on disk of how far the WAL was durable.
//!
//! A start cuts off a bad record at the end of the WAL, because a crash leaves such torn writes.
//! Corruption there looks the same, and cutting it off would forget acknowledged entries. A later
//! checkpoint, or the note of a clean stop, lets the start tell the two apart.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::planted_bug;

use crate::raft::{LogStore, RaftNode};
use crate::storage::AsyncDir;

/// After a crash, only corruption in a write more recent than this and two lingers can be taken for
/// a torn write.
const CHECKPOINT_EVERY: Duration = Duration::from_millis(500);

/// On a slow disk, an fsync for a checkpoint alone would delay the next write or vote. So the
/// checkpoint waits for company, for the time of this many fsyncs, which outlasts an election.
const LINGER_FSYNCS: u32 = 8;
const MAX_LINGER: Duration = Duration::from_secs(20);

pub struct Checkpoints {
    pub node: Arc<RaftNode>,
    pub log: LogStore,
    pub files: AsyncDir,
}

impl Checkpoints {
    pub async fn run(&self) -> io::Result<Infallible> {
        // This vouches for what the start has found, and moves the start's count to the identity.
        self.note_durable_offset().await?;
        loop {
            tokio::time::sleep(CHECKPOINT_EVERY).await;
            // A checkpoint also stores the other members' watermarks, which must not pile up.
            let membership = self.node.membership();
            self.log.watermarks.retain(|member| membership.contains(member));
            planted_bug!(DamageCutAsTornWrite => continue);
            let linger = LINGER_FSYNCS * self.log.timing.typical_fsync_time();
            self.log.checkpoint(linger.min(MAX_LINGER)).await?;
        }
    }

    /// Records that the WAL ends in no torn write. Call it once the member's tasks have stopped.
    pub async fn note_clean_stop(&self) -> io::Result<()> {
        planted_bug!(DamageCutAsTornWrite => return Ok(()));
        self.log.fsync().await?;
        self.log.checkpoint(Duration::ZERO).await?;
        self.note_durable_offset().await
    }

    async fn note_durable_offset(&self) -> io::Result<()> {
        let log_offset = self.log.durable_offset();
        Ok(self.files.run(move |dir| dir.note_wal_durable_to(log_offset)).await??)
    }
}
