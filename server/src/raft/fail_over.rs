//! Fast fail-over: a leader whose port refuses connections is gone, and no election timeout is
//! needed to show it.
//!
//! A follower that is refused stops honouring the leader lease, which is its promise to vote for
//! nobody else while it hears from a leader. It then asks for a pre-vote. A leader that is merely
//! silent is still replaced only after the timeouts.
//!
//! # Why it is safe
//!
//! Raft's safety never depends on when an election is held. Only lease-based reads would, and
//! Paddock has none: every ReadIndex asks a quorum. So a false alarm costs at most an election, and
//! it takes a majority to cause one. A member that still hears the leader grants a pre-vote only if
//! it has just been refused too.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::RaftError;
use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::batch::Leadership;
use super::node::{ELECTION_TIMEOUT_MAX, ELECTION_TIMEOUT_MIN, RaftNode};
use super::runtime::Scope;
use super::transport::Peers;
use super::types::{Types, Vote};

/// The voters campaign one after another, this far apart, so that they rarely split the vote.
const CAMPAIGN_SPACING: Duration = Duration::from_millis(20);

/// The other followers find out at the same moment, and need this long to end their leader leases.
const FIRST_CAMPAIGN_AFTER: Duration = Duration::from_millis(3);

/// Whether a failure to connect is what a dead member would cause. A live member that is out of
/// file descriptors can cause it too. A timeout suggests nothing, since the member may be only
/// slow.
pub fn suggests_member_is_gone(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    // A proxy in front of a dead member accepts the connection, and then closes it.
    matches!(error.kind(), ConnectionRefused | ConnectionReset | UnexpectedEof | BrokenPipe)
}

pub struct FailOver {
    node: Arc<RaftNode>,
    peers: Arc<Peers>,
    scope: Scope,
    /// When a leader last refused this member's connection.
    last_refused: Mutex<Option<Instant>>,
}

impl FailOver {
    pub fn new(node: Arc<RaftNode>, peers: Arc<Peers>, scope: Scope) -> Self {
        Self { node, peers, scope, last_refused: Mutex::default() }
    }

    /// Gives each remaining voter one chance to campaign. Drop the future once there is a new
    /// leader.
    pub(super) async fn replace(&self, gone: Leadership) -> io::Result<()> {
        *self.last_refused.lock() = Some(Instant::now());
        self.end_leader_lease(gone).await?;

        let mut voters = self.node.membership().voters();
        voters.remove(&gone.node_id);
        // The wait is used to open the links that the votes and the first heartbeats will need.
        for voter in voters.iter().copied().filter(|voter| *voter != self.node.id()) {
            let peers = self.peers.clone();
            self.scope.spawn(async move { peers.open_idle_link(voter).await });
        }
        sleep(FIRST_CAMPAIGN_AFTER).await;
        for voter in voters {
            if voter == self.node.id() {
                self.node.campaign_with_pre_vote().await?;
            }
            sleep(CAMPAIGN_SPACING).await;
        }
        Ok(())
    }

    /// openraft ends a leader lease early only on word that the leader is transferring its
    /// leadership. So this member tells itself that, and names the leader itself as the successor.
    async fn end_leader_lease(&self, leader: Leadership) -> io::Result<()> {
        let vote = Vote { leader_id: leader, committed: true };
        let transfer = TransferLeaderRequest::new(vote, leader.node_id, None);
        let answer = self.node.raft.handle_transfer_leader(transfer).await;
        // openraft refuses a transfer only in its successor, which this member is not.
        answer.map(drop).map_err(io::Error::other)
    }

    /// Answers another member's pre-vote.
    ///
    /// openraft never takes an ended leader lease up again within a term, so after one false alarm
    /// it would grant every pre-vote. This refuses them again once the alarm is over.
    pub(super) async fn pre_vote(
        &self,
        request: VoteRequest<Types>,
    ) -> Result<VoteResponse<Types>, RaftError<Types>> {
        let mut response = self.node.raft.pre_vote(request).await?;
        let hears_leader = self.node.has_heard_leader_within(ELECTION_TIMEOUT_MAX);
        let was_just_refused =
            self.last_refused.lock().is_some_and(|at| at.elapsed() < ELECTION_TIMEOUT_MIN);
        if hears_leader && !was_just_refused {
            response.vote_granted = false;
        }
        Ok(response)
    }
}
