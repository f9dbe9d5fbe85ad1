//! Fast fail-over: a leader whose port refuses connections is gone, and no election timeout is
//! needed to show it.
//!
//! A follower that is refused is [ready for an election](super::election_timer) at once, and asks
//! for a pre-vote. A leader that is merely silent is still replaced only after the timeouts.
//!
//! A false alarm costs at most an election, and it takes a majority to cause one. A member that
//! still hears the leader grants a pre-vote only if it has just been refused too.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::rare_state;
use tokio::time::{Instant, sleep};

use super::batch::Leadership;
use super::elections::Elections;
use super::node::RaftNode;
use super::runtime::Scope;
use super::transport::Peers;
use super::types::Vote;

/// The voters campaign one after another, this far apart, so that they rarely split the vote.
const CAMPAIGN_SPACING: Duration = Duration::from_millis(20);

/// The other followers find out within about this long, and refuse a pre-vote until they do.
const FIRST_CAMPAIGN_AFTER: Duration = Duration::from_millis(3);

/// A member with a slow disk leaves the first campaign to the others, who would be quicker leaders.
/// It waits for this part of an fsync's time, up to the bound.
const SLOW_DISK_DIVISOR: u32 = 8;
const MAX_SLOW_DISK_DELAY: Duration = Duration::from_millis(100);

/// Whether a failure to connect is what a dead member would cause. A live member that is out of
/// file descriptors can cause it too. A timeout suggests nothing, since the member may be only
/// slow.
pub fn suggests_member_is_gone(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
    // A proxy in front of a dead member accepts the connection, and then closes it.
    matches!(error.kind(), ConnectionRefused | ConnectionReset | UnexpectedEof | BrokenPipe)
}

pub struct FailOver {
    pub node: Arc<RaftNode>,
    pub elections: Arc<Elections>,
    pub peers: Arc<Peers>,
    pub scope: Scope,
}

impl FailOver {
    /// Gives each remaining voter one chance to campaign. Drop the future once there is a new
    /// leader.
    pub(super) async fn replace(&self, gone: Leadership) -> io::Result<()> {
        rare_state!(FastFailOver);
        let vote = Vote { leader_id: gone, committed: true };
        self.node.election_timer().note_refusal(vote, Instant::now());

        let mut voters = self.node.membership().voters();
        voters.remove(&gone.node_id);
        // The wait is used to open the links that the votes and the first heartbeats will need.
        for voter in voters.iter().copied().filter(|voter| *voter != self.node.id()) {
            let peers = self.peers.clone();
            self.scope.spawn(async move { peers.open_idle_link(voter).await });
        }
        let own_disk = self.node.timing.typical_fsync_time() / SLOW_DISK_DIVISOR;
        sleep(FIRST_CAMPAIGN_AFTER.max(own_disk.min(MAX_SLOW_DISK_DELAY))).await;
        for voter in voters {
            if voter == self.node.id() {
                self.elections.campaign_if_ready().await?;
            }
            sleep(CAMPAIGN_SPACING).await;
        }
        Ok(())
    }
}
