//! The one timer behind a member's frequent duties, so that an idle member wakes rarely.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::compaction::Compaction;
use super::leader::LeaderDuties;
use crate::raft::{Replicated, Snapshots};

const TICK: Duration = Duration::from_millis(50);

pub struct Ticker {
    pub compaction: Compaction,
    pub leader_duties: LeaderDuties,
    pub replicated: Arc<Replicated>,
    pub snapshots: Arc<Snapshots>,
}

impl Ticker {
    pub async fn run(mut self) -> io::Result<Infallible> {
        let mut applied = self.replicated.watch_applied();
        loop {
            if self.leader_duties.initialisation.is_done() {
                sleep(TICK).await;
            } else {
                // A new cluster's first leader can open it as soon as its own entry is applied.
                timeout(TICK, applied.changed()).await.ok();
            }
            self.compaction.tick().await?;
            if let Some(stale) = self.replicated.pending_hashes.take_stale() {
                self.snapshots.drop_in_background(stale);
            }
            // A bootstrap snapshot stands at index 0. Once a later entry is committed, a majority
            // has it.
            if self.replicated.last_applied().is_some_and(|entry| entry.index > 0) {
                self.snapshots.remove_bootstrap_snapshot();
            }
            self.leader_duties.tick().await?;
        }
    }
}
