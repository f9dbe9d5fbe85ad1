//! Carries the [proposer](super::proposer)'s batches to whoever leads, again and again until they
//! are applied.
//!
//! The leader never answers. The sender learns of success by applying the batch itself, so a new
//! leader, a broken link and a dropped proposal all have one remedy: send everything unapplied
//! again.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::batch::{BatchId, Leadership};
use super::fail_over::{FailOver, suggests_member_is_gone};
use super::node::RaftNode;
use super::proposer::Proposer;
use super::replicated::Replicated;
use super::timing::Timing;
use super::transport::{Link, Peers, Request};

/// A batch that is not applied within one or two of these, each with the measured time of a commit
/// added, is sent again.
const FIRST_RESEND_AFTER: Duration = Duration::from_millis(200);

/// The wait doubles up to this while one batch is stuck, so that a slow cluster is not buried in
/// repeats.
const MAX_RESEND_AFTER: Duration = Duration::from_secs(3);

const REDIAL_AFTER: Duration = Duration::from_millis(50);

pub struct Forwarder {
    pub node: Arc<RaftNode>,
    pub replicated: Arc<Replicated>,
    pub peers: Arc<Peers>,
    pub fail_over: FailOver,
}

impl Forwarder {
    pub async fn run(self) -> Infallible {
        let proposer = &self.replicated.proposer;
        let mut resend_timer = ResendTimer::default();
        loop {
            proposer.rewind();
            let leader = self.node.known_leader().await;
            tokio::select! {
                biased;
                () = self.node.until_leader_changes(leader) => resend_timer = ResendTimer::default(),
                () = resend_timer.until_stuck(proposer, &self.node.timing) => {}
                () = self.send_until_cut_off(leader) => {}
            }
        }
    }

    async fn send_until_cut_off(&self, leader: Leadership) {
        if leader.node_id == self.node.id() {
            while self.node.append(self.replicated.proposer.next_unsent().await).await.is_ok() {}
            return sleep(REDIAL_AFTER).await;
        }
        let dialled_at = Instant::now();
        let Err(error) = self.send_to_other_member(leader).await;
        tracing::debug!("cannot forward writes to {}: {error}", leader.node_id);
        self.peers.close_idle_links(leader.node_id);
        // A link that has lasted is dialled again at once, to find out whether the leader is gone.
        sleep_until(dialled_at + REDIAL_AFTER).await;
    }

    async fn send_to_other_member(&self, leader: Leadership) -> io::Result<Infallible> {
        match self.peers.connect(leader.node_id).await {
            Ok(link) => self.send_batches(link).await,
            Err(error) => {
                if suggests_member_is_gone(&error) {
                    self.fail_over.replace(leader).await?;
                }
                Err(error)
            }
        }
    }

    async fn send_batches(&self, mut link: Link) -> io::Result<Infallible> {
        loop {
            tokio::select! {
                biased;
                batch = self.replicated.proposer.next_unsent() => {
                    link.sender.send(&Request::Propose(batch)).await?;
                }
                broken = link.receiver.until_broken() => return broken,
            }
        }
    }
}

/// Notices that the oldest unapplied batch makes no progress.
struct ResendTimer {
    /// The oldest unapplied batch when the timer last ran out.
    oldest: Option<BatchId>,
    wait: Duration,
}

impl Default for ResendTimer {
    fn default() -> Self {
        Self { oldest: None, wait: FIRST_RESEND_AFTER }
    }
}

impl ResendTimer {
    /// Returns once one batch has stayed the oldest for a whole wait.
    async fn until_stuck(&mut self, proposer: &Proposer, timing: &Timing) {
        loop {
            sleep(self.wait + timing.commit_time()).await;
            let oldest = proposer.oldest_unapplied();
            if oldest.is_some() && oldest == self.oldest {
                self.wait = (self.wait * 2).min(MAX_RESEND_AFTER);
                return;
            }
            *self = Self { oldest, wait: FIRST_RESEND_AFTER };
        }
    }
}
