//! Stops a member whose data directory has been rolled back to an old copy.
//!
//! Raft is safe only if no member forgets a vote or an entry that it has acknowledged. A reverted
//! volume forgets both, and looks sound to its own member. Only the other members can know:
//!
//! 1. Every message between members carries its sender's watermark, which says how far its WAL is
//!    durable. Each member stores the highest that it has seen of each other one.
//! 2. Every handshake shows those watermarks. A member that has been seen further on than its
//!    directory goes is disqualified.
//! 3. A member that restarts makes a handshake with every other one that it can reach. Until then
//!    it exchanges no Raft message, and serves no client.
//!
//! A disqualified member stores that fact and stops, and it refuses to start on that directory
//! again.
//!
//! The check needs a witness, so it can miss a rollback. The member takes part while every witness
//! is out of reach. A witness that crashes forgets what it has seen since its last
//! [checkpoint](super::checkpoints), and a watermark from more than 256 starts ago proves nothing.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use futures_util::future::join_all;

use super::membership::known_servers;
use crate::ServerId;
use crate::raft::{Peers, RaftNode, RollbackGuard};
use crate::storage::AsyncDir;

pub struct RollbackCheck {
    pub node: Arc<RaftNode>,
    pub peers: Arc<Peers>,
    pub guard: Arc<RollbackGuard>,
    pub files: AsyncDir,
    pub configured_servers: BTreeSet<ServerId>,
}

impl RollbackCheck {
    /// Clears the member for Raft, and fails whenever it is disqualified.
    pub async fn run(self) -> io::Result<()> {
        let reason = tokio::select! {
            biased;
            reason = self.guard.until_disqualified() => reason,
            () = self.ask_witnesses() => {
                self.guard.clear();
                self.guard.until_disqualified().await
            }
        };
        self.files.run(move |dir| dir.disqualify(reason)).await??;
        Ok(self.files.dir.check_qualified()?)
    }

    /// Returns once each other server has made a handshake or has proved to be out of reach.
    async fn ask_witnesses(&self) {
        let is_first_start = self.files.dir.starts() == 1;
        if is_first_start {
            return;
        }
        let mut others = known_servers(&self.configured_servers, &self.node.membership());
        others.remove(&self.node.id().server);
        join_all(others.into_iter().map(|server| self.peers.ask_introduction(server))).await;
    }
}
