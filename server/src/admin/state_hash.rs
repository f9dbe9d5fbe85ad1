//! Gets a hash of each member's state, to see whether they have diverged.
//!
//! Hashes can be compared only at one zxid. So a command in the log marks the place, each member
//! keeps a snapshot as of that command, and it hashes that snapshot when it is asked.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use paddock_platform::Random;

use crate::raft::{Peers, Replicated, Request};
use crate::state::Command;
use crate::storage::{AsyncDir, MemberId};

const HASH_WITHIN: Duration = Duration::from_secs(60);

pub struct StateHashes {
    pub own_id: MemberId,
    pub replicated: Arc<Replicated>,
    pub peers: Arc<Peers>,
    pub files: AsyncDir,
    pub random: Arc<dyn Random>,
}

impl StateHashes {
    /// The hashes of those of these members that give one in time.
    pub async fn gather(&self, members: &[MemberId]) -> Vec<(MemberId, u64)> {
        let request_id = self.random.u64();
        self.replicated.proposer.submit(&Command::HashState(request_id));
        let hashes = join_all(members.iter().map(|member| self.hash_of(*member, request_id))).await;
        members.iter().zip(hashes).filter_map(|(member, hash)| Some((*member, hash?))).collect()
    }

    /// This member's hash as of the command with this id. It is computed on an I/O thread.
    pub async fn own_hash(&self, request_id: u64) -> Option<u64> {
        let snapshot = self.replicated.pending_hashes.take(request_id).await?;
        self.files.thread.run(move || snapshot.state_hash()).await.ok()
    }

    async fn hash_of(&self, member: MemberId, request_id: u64) -> Option<u64> {
        if member == self.own_id {
            return self.own_hash(request_id).await;
        }
        self.peers.call(member, &Request::StateHash(request_id), HASH_WITHIN).await.unwrap_or(None)
    }
}
