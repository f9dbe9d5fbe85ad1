//! Starts elections, and answers other members' requests for votes.
//!
//! openraft's timeouts are fixed when it starts, so its election timer is switched off, and the
//! [`ElectionTimer`](super::election_timer) decides instead. Raft's safety never depends on when an
//! election is held. Only lease-based reads would, and Paddock has none: every ReadIndex asks a
//! quorum.
//!
//! A leader never steps down by itself. If it has lost its quorum, or a disk that it needs hangs,
//! its heartbeats say that it cannot lead, and its followers then replace it as if it were silent.
//! If they cannot, it is still there when the trouble ends.

use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::raft::{
    TransferLeaderError, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use paddock_platform::Random;
use tokio::time::{Instant, sleep_until};

use super::node::RaftNode;
use super::types::Types;

/// A member that is ready for an election campaigns after a random further time, so that two rarely
/// begin at once. It waits as long again before each new try.
const CAMPAIGN_DELAY_MS: Range<u64> = 250..400;

/// The deadline can come closer, as when a slow fsync ends, so it is looked at this often.
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// A leader waits this much longer for its quorum than a follower does for it. Links that have just
/// become slower are measured in that time.
const QUORUM_GRACE: Duration = Duration::from_secs(1);

pub struct Elections {
    pub node: Arc<RaftNode>,
    pub random: Arc<dyn Random>,
}

impl Elections {
    pub async fn run(&self) -> io::Result<Infallible> {
        let mut last_try = Instant::now();
        let mut delay = self.campaign_delay();
        loop {
            let leads = self.node.leader() == Some(self.node.id());
            self.node.can_lead.store(!leads || self.is_fit_to_lead(), Relaxed);
            // On a leader, openraft's timer has one use: it ends a transfer that nobody takes up.
            self.node.raft.runtime_config().elect(leads);

            let campaign_at = self.deadline().max(last_try) + delay;
            if Instant::now() < campaign_at {
                sleep_until(campaign_at.min(Instant::now() + CHECK_EVERY)).await;
                continue;
            }
            self.campaign_if_ready().await?;
            last_try = Instant::now();
            delay = self.campaign_delay();
        }
    }

    /// Asks for a pre-vote, and so starts an election if this member can win it. On a leader or a
    /// learner it does nothing.
    pub(super) async fn campaign_if_ready(&self) -> io::Result<()> {
        if self.is_ready_for_election() {
            self.end_openrafts_lease().await?;
            self.node.raft.trigger().elect(true).await.map_err(io::Error::other)?;
        }
        Ok(())
    }

    pub(super) async fn pre_vote(
        &self,
        request: VoteRequest<Types>,
    ) -> io::Result<VoteResponse<Types>> {
        self.end_openrafts_lease().await?;
        let mut response = self.node.raft.pre_vote(request).await.map_err(io::Error::other)?;
        // This comes last, because the request may have waited behind the fsync of a vote.
        response.vote_granted &= self.is_ready_for_election();
        Ok(response)
    }

    /// The timer has no say here. A majority has granted the candidate a pre-vote, or its leader
    /// has chosen it.
    pub(super) async fn vote(
        &self,
        request: VoteRequest<Types>,
    ) -> io::Result<VoteResponse<Types>> {
        self.end_openrafts_lease().await?;
        // A chosen successor must not be overtaken while it waits for its own disk.
        let candidates_wait = match request.leadership_transfer_from {
            Some(_) => self.node.timing.fsync_wait_of(request.vote.leader_id.node_id),
            None => Duration::ZERO,
        };
        let response = self.node.raft.vote(request).await.map_err(io::Error::other)?;
        if response.vote_granted {
            self.node.election_timer().note_vote_sent(Instant::now() + candidates_wait);
        }
        Ok(response)
    }

    /// The successor campaigns once it has fsynced the leader's whole log. openraft waits only a
    /// fixed time for that, so it is asked again.
    pub(super) async fn transfer_leader(
        &self,
        request: TransferLeaderRequest<Types>,
    ) -> io::Result<TransferLeaderResponse<Types>> {
        loop {
            let answer = self.node.raft.handle_transfer_leader(request.clone()).await;
            match answer.map_err(io::Error::other)? {
                Err(TransferLeaderError::LogNotFlushed { .. }) => {}
                answer => return Ok(answer),
            }
        }
    }

    fn is_ready_for_election(&self) -> bool {
        let slowness = self.node.slowness();
        self.node.election_timer().is_ready_for_election(Instant::now(), slowness)
    }

    /// A new leader has not been answered yet, and its timer gives it the time for that.
    fn is_fit_to_lead(&self) -> bool {
        let has_quorum = self.node.leadership_with_quorum().is_some();
        let is_in_grace = Instant::now() < self.deadline() + QUORUM_GRACE;
        let timing = &self.node.timing;
        (has_quorum || is_in_grace)
            && !timing.is_disk_hung()
            && !self.node.membership().should_give_way(|voter| timing.has_hung_disk(voter))
    }

    fn deadline(&self) -> Instant {
        let slowness = self.node.slowness();
        self.node.election_timer().deadline(slowness)
    }

    /// A follower in openraft has a leader lease of a fixed length, which would overrule the timer.
    /// It ends only on word that the leader is transferring its leadership. So this member tells
    /// itself that, and names the leader itself as the successor.
    async fn end_openrafts_lease(&self) -> io::Result<()> {
        let Some(vote) = self.node.followed_vote() else { return Ok(()) };
        let transfer = TransferLeaderRequest::new(vote, vote.leader_id.node_id, None);
        let answer = self.node.raft.handle_transfer_leader(transfer).await;
        // openraft refuses a transfer only in its successor, which this member is not.
        answer.map(drop).map_err(io::Error::other)
    }

    fn campaign_delay(&self) -> Duration {
        let Range { start, end } = CAMPAIGN_DELAY_MS;
        Duration::from_millis(start + self.random.u64() % (end - start))
    }
}
