//! The switch that keeps a member out of Raft while its data directory may be an old copy.
//!
//! [`cluster::rollback`](crate::cluster::rollback) has the whole story.

use paddock_platform::rare_state;
use tokio::sync::SetOnce;

use crate::storage::Disqualification;

/// A member starts unchecked, and is then cleared. It may be disqualified at any time, which is
/// final.
#[derive(Default)]
pub struct RollbackGuard {
    cleared: SetOnce<()>,
    disqualification: SetOnce<Disqualification>,
}

impl RollbackGuard {
    /// Lets the member take part in Raft, unless it has been disqualified.
    pub fn clear(&self) {
        if !self.is_disqualified() {
            self.cleared.set(()).expect("a member is checked once for each start");
        }
    }

    pub async fn until_cleared(&self) {
        self.cleared.wait().await;
    }

    /// Only the first reason is kept.
    pub fn disqualify(&self, reason: Disqualification) {
        rare_state!(MemberDisqualified);
        self.disqualification.set(reason).ok();
    }

    pub fn is_disqualified(&self) -> bool {
        self.disqualification.initialized()
    }

    pub async fn until_disqualified(&self) -> Disqualification {
        *self.disqualification.wait().await
    }
}
