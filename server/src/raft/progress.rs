//! How far the log has been applied, and the rule that skips some committed batches.

use std::collections::BTreeMap;

use openraft::type_config::alias::StoredMembershipOf;
use paddock_platform::{planted_bug, rare_state};
use serde::{Deserialize, Serialize};

use super::batch::{BatchId, Origin};
use super::types::{LogId, SnapshotMeta, Types};
use crate::storage::MemberId;

/// The part of the replicated state that is about the log itself. A snapshot stores it beside the
/// tree.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub last_entry: Option<LogId>,
    pub membership: StoredMembershipOf<Types>,
    /// The last batch that was applied for each member.
    pub last_batches: BTreeMap<MemberId, BatchId>,
}

impl Progress {
    pub fn snapshot_meta(&self) -> SnapshotMeta {
        SnapshotMeta { last_log_id: self.last_entry, last_membership: self.membership.clone() }
    }

    /// Decides whether the batch in a committed entry is applied, and if so records it. The answer
    /// depends only on the log, so every member gives the same one.
    pub fn accept_batch(&mut self, origin: Origin, entry: LogId) -> bool {
        match origin {
            // A member may lose the leadership between deciding and appending, and then regain it.
            // Its decision is stale by then: another leader may have renewed the session that it
            // expires.
            Origin::Leader(decided_by) => {
                rare_state!(StaleDecisionSkipped if entry.leader_id != decided_by);
                planted_bug!(OldLeadersExpiry => return true);
                entry.leader_id == decided_by
            }
            // Members resend freely, so a repeat must not be applied twice, and a batch must not
            // overtake one that was lost.
            Origin::Member(member, batch) => {
                let last = self.last_batches.get(&member).copied();
                let is_next = batch.follows(last);
                rare_state!(RepeatedBatchSkipped if !is_next && Some(batch) <= last);
                rare_state!(BatchBeyondGapSkipped if !is_next && Some(batch) > last);
                if is_next {
                    self.last_batches.insert(member, batch);
                }
                is_next
            }
        }
    }
}
