//! The quick election: a leader whose port refuses connections is gone, and needs no timeout to show it.
//!
//! A follower that finds this stops honouring that leader's lease, and asks for a pre-vote. That passes
//! only if a majority has just found the same, so one follower's mistake changes no term. Nothing here
//! relies on the lease for safety: barriers ask a quorum. A leader that is silent still takes the timeouts.

use std::io;
use std::time::Duration;

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::RaftError;
use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use tokio::time::{Instant, sleep};

use super::types::{Leadership, Types, Vote};
use super::{ELECTION_TIMEOUT_MAX, ELECTION_TIMEOUT_MIN, Replica};

/// The voters campaign in turn, this far apart, so that they rarely split the vote.
const TURN: Duration = Duration::from_millis(20);

/// The others find out at the same moment, and must have dropped the lease before the first asks.
const HEAD_START: Duration = Duration::from_millis(3);

/// Whether the other end is sure to have no member, which a timeout never shows.
pub fn is_refusal(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    // A proxy accepts the connection, and then closes it.
    matches!(error.kind(), ConnectionRefused | ConnectionReset | UnexpectedEof | BrokenPipe)
}

impl Replica {
    /// One round, in which each of the other voters has its turn. Drop it once there is a new leader.
    pub(super) async fn campaign_against(&self, gone: Leadership) -> io::Result<()> {
        *self.last_refused.lock() = Some(Instant::now());
        // Raft has no call that ends a lease, except word that the leader is handing over to another.
        let vote = Vote { leader_id: gone, committed: true };
        let ended =
            self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, gone.node_id, None));
        ended.await.map_err(io::Error::other)?.ok();

        let mut voters = self.roster().voters();
        voters.remove(&gone.node_id);
        // The wait is used to open the connections that the votes and the first heartbeats will need.
        for voter in voters.iter().copied().filter(|voter| *voter != self.id) {
            let peers = self.peers.clone();
            self.scope.spawn(async move { peers.keep_idle_link(voter).await });
        }
        sleep(HEAD_START).await;
        for voter in voters {
            if voter == self.id {
                self.raft.trigger().elect(true).await.map_err(io::Error::other)?;
            }
            sleep(TURN).await;
        }
        Ok(())
    }

    /// Raft never takes an ended lease up again within a term. This does, after a false alarm.
    pub(super) async fn pre_vote(
        &self,
        request: VoteRequest<Types>,
    ) -> Result<VoteResponse<Types>, RaftError<Types>> {
        let mut response = self.raft.pre_vote(request).await?;
        let contact = self.raft.metrics().borrow_watched().last_leader_contact;
        let hears_leader = contact.is_some_and(|at| at.elapsed() < ELECTION_TIMEOUT_MAX);
        let is_alarmed =
            self.last_refused.lock().is_some_and(|at| at.elapsed() < ELECTION_TIMEOUT_MIN);
        response.vote_granted &= is_alarmed || !hears_leader;
        Ok(response)
    }
}
