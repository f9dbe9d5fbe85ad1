//! Whether a member is ready, which means that the next one may be stopped.
//!
//! Serving clients is not enough for that. A member that has lost its disk serves them as a learner,
//! while the cluster still counts on the vote of its old self.

use std::time::Duration;

use paddock_platform::Bug;

use super::Replica;
use super::opening::Closed;

/// Most changes come with an applied entry. Contact with the leader does not.
const LOOK_EVERY: Duration = Duration::from_millis(10);

#[derive(thiserror::Error, Debug)]
pub enum Unready {
    #[error("it is out of touch with a leader that has a quorum")]
    NoLeader,
    #[error("{0}")]
    Closed(Closed),
    #[error("it is catching up with the leader")]
    CatchingUp,
    #[error("it does not have its vote yet, so stopping another member could lose the quorum")]
    NoVote,
}

impl Replica {
    pub fn readiness(&self) -> Result<(), Unready> {
        if self.role().is_none() {
            return Err(Unready::NoLeader);
        }
        if let Some(closed) = self.closed() {
            return Err(Unready::Closed(closed));
        }
        if !self.host.is_serving() || self.roster().is_behind_leader() {
            return Err(Unready::CatchingUp);
        }
        if !self.roster().is_settled() && !Bug::ReadyWithoutVote.is_planted() {
            return Err(Unready::NoVote);
        }
        Ok(())
    }

    pub async fn until_ready(&self) {
        let mut applied = self.replicated.applied.subscribe();
        while self.readiness().is_err() {
            tokio::time::timeout(LOOK_EVERY, applied.changed()).await.ok();
        }
    }
}
