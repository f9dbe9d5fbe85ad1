//! Carries the proposer's batches to whoever leads, again and again until they are applied.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::time::sleep;

use super::Replica;
use super::peer::Request;
use super::types::{Batch, BatchId, Leadership, Proposal};

/// A batch that is not applied within one or two of these is sent again. The wait doubles while the
/// same batch is stuck, so that a slow cluster is not buried in repeats.
const PATIENCE: Duration = Duration::from_millis(200);
const MOST_PATIENCE: Duration = Duration::from_secs(3);

const REDIAL_AFTER: Duration = Duration::from_millis(50);

impl Replica {
    pub(super) async fn forward_batches(&self) -> Infallible {
        let mut stuck = (None, PATIENCE);
        loop {
            self.replicated.proposer.rewind();
            let (leader, replaced) = self.leader().await;
            tokio::select! {
                biased;
                () = replaced => stuck = (None, PATIENCE),
                () = self.stall(&mut stuck) => {}
                () = async {
                    let Err(error) = self.send_batches(leader).await;
                    tracing::debug!("cannot forward writes to {}: {error}", leader.node_id);
                    sleep(REDIAL_AFTER).await;
                } => {}
            }
        }
    }

    async fn send_batches(&self, leader: Leadership) -> io::Result<Infallible> {
        let proposer = &self.replicated.proposer;
        if leader.node_id == self.id {
            loop {
                self.append(proposer.next_unsent().await).await?;
            }
        }
        let mut link = self.peers.connect(leader.node_id).await?;
        loop {
            tokio::select! {
                biased;
                batch = proposer.next_unsent() => link.sender.send(&Request::Append(batch)).await?,
                // Nothing comes back on this link, so a read ends only when it breaks.
                closed = link.receiver.receive::<()>() => closed?,
            }
        }
    }

    /// Returns once the oldest batch has stayed the oldest for a whole wait.
    async fn stall(&self, (oldest, patience): &mut (Option<BatchId>, Duration)) {
        loop {
            sleep(*patience).await;
            let now = self.replicated.proposer.oldest_in_flight();
            if now.is_some() && now == *oldest {
                *patience = (*patience * 2).min(MOST_PATIENCE);
                return;
            }
            (*oldest, *patience) = (now, PATIENCE);
        }
    }

    /// Stamps a batch and hands it to Raft, which drops it unless this member leads.
    pub(super) async fn append(&self, batch: Batch) -> io::Result<()> {
        let proposal = Proposal { time_ms: self.clock.unix_millis(), batch };
        self.raft.client_write_ff(proposal, None).await.map_err(io::Error::other)
    }
}
