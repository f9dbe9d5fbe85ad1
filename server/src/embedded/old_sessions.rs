//! The sessions of clients that ended with an earlier run of this member.
//!
//! Ending a session before its timeout is safe only if its client no longer counts on the lease.
//! Only the embedded clients of a single server are marked, and each loses its locks before its
//! server unlocks the data directory. This member holds that lock now, so they all have.

use std::sync::Arc;

use crate::ServerId;
use crate::cluster::{Close, Closes};
use crate::raft::Replicated;
use crate::service::Rounds;
use crate::state::acl::EMBEDDED;
use crate::state::{Caller, work};

pub struct OldSessions {
    pub server: ServerId,
    pub replicated: Arc<Replicated>,
    pub closes: Arc<Closes>,
    pub rounds: Arc<Rounds>,
}

impl OldSessions {
    /// Returns when they are gone. The member must have no embedded client yet.
    pub async fn end(self) {
        // A member that serves has applied every session of its earlier runs.
        self.rounds.until_serving().await;
        let mut applied = self.replicated.watch_applied();
        for close in self.find() {
            self.closes.submit(close);
        }
        // The leader expires any that a close misses.
        while !self.find().is_empty() {
            applied.changed().await.expect("`replicated` holds the sender");
        }
    }

    fn find(&self) -> Vec<Close> {
        let state = self.replicated.state.read();
        let old = state.sessions().filter(|(_, session)| {
            session.server() == self.server
                && session.identities().iter().any(|identity| identity.scheme == EMBEDDED)
        });
        old.map(|(id, session)| Close {
            caller: Caller { session: id, connection: session.connection() },
            work: work::of_session_end(state.tree(), id),
        })
        .collect()
    }
}
