//! Carries the proposer's batches to whoever leads, again and again until they are applied.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Replica;
use super::peer::{Link, Request};
use super::succession::is_refusal;
use super::types::{Batch, BatchId, Leadership, LogId, Proposal};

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
                () = self.send_until_cut_off(leader) => {}
            }
        }
    }

    async fn send_until_cut_off(&self, leader: Leadership) {
        if leader.node_id == self.id {
            self.until_established().await;
            while self.append(self.replicated.proposer.next_unsent().await).await.is_ok() {}
            return sleep(REDIAL_AFTER).await;
        }
        let began = Instant::now();
        let ended = match self.peers.connect(leader.node_id).await {
            Ok(link) => self.send_batches(link).await.map(drop),
            Err(error) if is_refusal(&error) => self.campaign_against(leader).await.and(Err(error)),
            Err(error) => Err(error),
        };
        tracing::debug!("cannot forward writes to {}: {ended:?}", leader.node_id);
        // A link that has lasted is dialled again at once, to find out whether the leader is gone.
        sleep_until(began + REDIAL_AFTER).await;
    }

    async fn send_batches(&self, mut link: Link) -> io::Result<Infallible> {
        let proposer = &self.replicated.proposer;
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

    /// A new leader drops what it is given until a quorum has answered it, and the sender would only
    /// find that out by waiting.
    pub(super) async fn until_established(&self) {
        let established =
            async { self.replicated.has_applied(LogId::new(self.leader().await.0, 0)).await };
        timeout(PATIENCE, established).await.ok();
    }

    /// Stamps a batch and hands it to Raft, which drops it unless this member leads.
    pub(super) async fn append(&self, batch: Batch) -> io::Result<()> {
        let proposal = Proposal { time_ms: self.clock.unix_millis(), batch };
        self.raft.client_write_ff(proposal, None).await.map_err(io::Error::other)
    }
}
