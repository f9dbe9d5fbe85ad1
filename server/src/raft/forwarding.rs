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

/// A member's pause makes its round trips look long for a moment, so a long wait is worked out anew
/// this often.
const MEASURE_AGAIN_AFTER: Duration = Duration::from_millis(500);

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
            self.wait_once(timing).await;
            let oldest = proposer.oldest_unapplied();
            if oldest.is_some() && oldest == self.oldest {
                self.wait = (self.wait * 2).min(MAX_RESEND_AFTER);
                return;
            }
            *self = Self { oldest, wait: FIRST_RESEND_AFTER };
        }
    }

    async fn wait_once(&self, timing: &Timing) {
        let began = Instant::now();
        let end = || began + self.wait + timing.commit_time();
        while end() > Instant::now() + MEASURE_AGAIN_AFTER {
            sleep(MEASURE_AGAIN_AFTER).await;
        }
        sleep_until(end()).await;
    }
}

#[cfg(test)]
mod tests {
    use paddock_platform::Platform;

    use super::*;
    use crate::raft::timing::DiskReport;
    use crate::state::Command;
    use crate::storage::{FsyncTimer, MemberId};

    #[tokio::test(start_paused = true)]
    async fn a_resend_does_not_wait_for_a_round_trip_that_has_become_short_again() {
        let [own, other] = [1, 2].map(|server| MemberId { server, disk: 0 });
        let timing = Timing::new(own, Arc::new(FsyncTimer::new(Platform::default().clock)));
        timing.set_voters([own, other].into());
        timing.record_probe(other, Duration::from_secs(5), DiskReport::default());
        let proposer = Proposer::new(own, 1);
        proposer.submit(&Command::HashState(0));
        proposer.next_unsent().await;

        let began = Instant::now();
        let mut timer = ResendTimer::default();
        let probes = async {
            for _ in 0..2 {
                sleep(Duration::from_millis(400)).await;
                timing.record_probe(other, Duration::ZERO, DiskReport::default());
            }
        };
        tokio::join!(timer.until_stuck(&proposer, &timing), probes);
        assert_eq!(began.elapsed(), 2 * MEASURE_AGAIN_AFTER + FIRST_RESEND_AFTER);
    }
}
