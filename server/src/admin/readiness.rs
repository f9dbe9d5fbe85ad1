//! Whether a member is ready, which means that the next one may be stopped.
//!
//! Serving clients is not enough for that. A member that has lost its disk serves them as a
//! learner, while the cluster still counts on the vote of its old self.

use std::sync::Arc;
use std::time::Duration;

use paddock_platform::planted_bug;
use tokio::time::timeout;

use crate::cluster::{Initialisation, LeaseWait};
use crate::raft::{RaftNode, Replicated};
use crate::service::{Obstacle, Rounds};

/// Most changes in readiness come with an applied entry, but contact with the leader does not.
const CHECK_EVERY: Duration = Duration::from_millis(10);

#[derive(thiserror::Error, Debug)]
pub enum Unready {
    #[error(transparent)]
    NotServing(#[from] Obstacle),
    #[error("{0}")]
    LeaseWait(LeaseWait),
    #[error("its disk hangs, so stopping another member could lose the quorum")]
    DiskHung,
    #[error("it does not have its vote yet, so stopping another member could lose the quorum")]
    NoVote,
}

pub struct Readiness {
    pub node: Arc<RaftNode>,
    pub replicated: Arc<Replicated>,
    pub initialisation: Arc<Initialisation>,
    pub rounds: Arc<Rounds>,
}

impl Readiness {
    pub fn check(&self) -> Result<(), Unready> {
        if self.node.timing.is_disk_hung() {
            return Err(Unready::DiskHung);
        }
        if self.node.role().is_none() {
            return Err(Obstacle::NoLeader.into());
        }
        if let Some(wait) = self.initialisation.lease_wait() {
            return Err(Unready::LeaseWait(wait));
        }
        if self.node.is_behind_leader() {
            return Err(Obstacle::CatchingUp.into());
        }
        if !self.rounds.is_serving() {
            return Err(self.rounds.obstacle().into());
        }
        planted_bug!(ReadyWithoutVote => return Ok(()));
        if !self.node.is_voter_or_observer() {
            return Err(Unready::NoVote);
        }
        Ok(())
    }

    pub async fn until_ready(&self) {
        // Serving is usually the last condition to be met, and it can be awaited without polling.
        self.rounds.until_serving().await;
        let mut applied = self.replicated.watch_applied();
        while self.check().is_err() {
            timeout(CHECK_EVERY, applied.changed()).await.ok();
        }
    }
}
