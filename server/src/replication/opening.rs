//! A new cluster opens to clients when its leader has drawn the administrator's credential.
//!
//! A restored cluster's leader first waits out the longest session timeout, since holders of the old
//! cluster's locks may trust their leases until then.

use std::io;
use std::time::Duration;

use paddock_proto::Password;
use sha1::{Digest, Sha1};
use subtle::ConstantTimeEq;

use super::Replica;
use crate::config::Secret;
use crate::state::Command;

impl Replica {
    /// Waits until the cluster is open, and this member has the credential in its file.
    pub async fn opened(&self) {
        self.token.wait().await;
    }

    pub fn is_open(&self) -> bool {
        self.token.initialized()
    }

    /// How much longer this member would keep a restored cluster closed.
    pub fn wait_for_old_leases(&self) -> Option<Duration> {
        let old =
            Duration::from_millis(self.replicated.state.read().charter().old_leases_ms?.into());
        let now = self.clock.now();
        old.max(*self.config.session_timeouts.end())
            .checked_sub(now.since(*self.restored_by.get_or_init(|| now)))
    }

    pub fn is_admin_token(&self, shown: &str) -> bool {
        let token = self.config.admin_token.as_ref().or(self.token.get());
        token.is_some_and(|token| {
            Sha1::digest(&token.0).as_slice().ct_eq(&Sha1::digest(shown)).into()
        })
    }

    pub(super) async fn open(&self) -> io::Result<()> {
        let mut applied = self.replicated.applied.subscribe();
        let Password(drawn) = loop {
            if let Some(token) = self.replicated.state.read().charter().token {
                break token;
            }
            // This starts the count, which a follower may later need as the leader.
            self.wait_for_old_leases();
            applied.changed().await.map_err(io::Error::other)?;
        };
        let token = format!("{:032x}", u128::from_be_bytes(drawn));
        if self.config.admin_token.is_none() {
            let (dir, token) = (self.snapshots.dir.clone(), token.clone());
            self.snapshots.worker.run(move || dir.keep_admin_token(&token)).await??;
        }
        self.token.set(Secret(token)).map_err(io::Error::other)
    }

    /// The leader's command that opens the cluster or changes the tree's limit, if one is due.
    pub(super) fn charter_due(&self) -> Option<Command<'static>> {
        let (charter, max_tree_bytes) =
            (self.replicated.state.read().charter(), self.config.max_tree_bytes);
        let is_due =
            charter.max_tree_bytes != Some(max_tree_bytes) && self.wait_for_old_leases().is_none();
        is_due.then(|| Command::Charter {
            token: Password(self.scope.random.u128().to_be_bytes()),
            max_tree_bytes,
        })
    }
}
