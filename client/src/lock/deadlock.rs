//! The client's half of deadlock detection: which holds cannot end before a wait does.
//!
//! Tasks share a session, so the cluster cannot tell that by itself. A hold certainly outlasts a
//! wait in two cases: the wait is part of the work that the lock's `run` protects, or both belong
//! to one [`Owner`](super::Owner). A wait that goes on for a while declares those holds, and the
//! cluster refuses a declaration that closes a ring (`server/src/state/locks/deadlocks.rs`).

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use paddock_platform::planted_bug;
use paddock_proto::reply::{Ring, RingLink};
use paddock_proto::request::{DeclareWait, Owned, Write};
use paddock_proto::{Decode, Zxid};
use tokio::time::sleep;

use super::claim_view::ClaimView;
use crate::error::Error;
use crate::session::{FOREVER, Request};

/// How often a waiter looks at what its owner holds.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// The pause after the cluster has refused to take a declaration, as one does during an upgrade.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// The locks that are released only after the future that is being polled has finished.
    static ENCLOSING: Vec<ClaimView>;
}

/// The znodes of some holds, by czxid and path.
type Holds = BTreeSet<(Zxid, String)>;

/// A ring of contenders, each of which waits for the next.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deadlock {
    /// The waits, beginning with the one that has failed. A very long ring is cut short.
    pub waits: Vec<DeadlockedWait>,
    /// How many waits there are in the whole ring.
    pub length: usize,
}

/// One wait in a [`Deadlock`]. A field is empty if this client may not read the znode that it is
/// from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadlockedWait {
    /// The lock's path. It is relative to the client's chroot if it lies inside that.
    pub lock: String,
    /// The label of the contender that waits for the lock.
    pub waiter: String,
    /// The label of the contender in its way. That is a holder, or a writer that waits ahead of a
    /// reader.
    pub blocker: String,
}

impl fmt::Display for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, DeadlockedWait { lock, waiter, blocker }) in self.waits.iter().enumerate() {
            let separator = if index == 0 { "" } else { "; " };
            write!(f, "{separator}{waiter:?} waits for {lock:?} behind {blocker:?}")?;
        }
        match self.length.saturating_sub(self.waits.len()) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}

/// Runs `work`, before whose end none of `claims` is released.
pub async fn holding<T>(claims: Vec<ClaimView>, work: impl Future<Output = T>) -> T {
    ENCLOSING.scope([enclosing(), claims].concat(), work).await
}

/// The locks whose `run` the caller is inside.
pub fn enclosing() -> Vec<ClaimView> {
    ENCLOSING.try_with(Vec::clone).unwrap_or_default()
}

pub fn is_inside_run() -> bool {
    ENCLOSING.try_with(|claims| !claims.is_empty()).unwrap_or(false)
}

/// Keeps the cluster told of what outlasts this wait, which is the enclosing locks and those that
/// `kept_by_owner` gives. Returns only if that closes a ring.
pub async fn detect(waiter: &ClaimView, kept_by_owner: impl Fn() -> Vec<ClaimView>) -> Deadlock {
    sleep(LOOK_EVERY).await;
    let mut earlier = holds_of(waiter, kept_by_owner());
    let mut declared = None;
    loop {
        sleep(LOOK_EVERY).await;
        // A brief hold is no part of a deadlock, and an unfair lock's could still be passed on.
        let present = holds_of(waiter, kept_by_owner());
        let lasting = &present & &earlier;
        earlier = present;
        if declared.as_ref() == Some(&lasting) {
            continue;
        }
        match declare(waiter, &lasting).await {
            Ok(Some(deadlock)) => return deadlock,
            Ok(None) => declared = Some(lasting),
            Err(error) => {
                tracing::debug!("cannot look for a deadlock: {error}");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

fn holds_of(waiter: &ClaimView, kept_by_owner: Vec<ClaimView>) -> Holds {
    let mut claims = [enclosing(), kept_by_owner].concat();
    let cluster = waiter.client.cluster_id();
    claims.retain(|claim| claim.check().is_ok() && claim.client.cluster_id() == cluster);

    let nodes = Vec::from_iter(claims.iter().map(|claim| claim.node().clone()));
    planted_bug!(DeadlockBySession => let nodes = waiter.client.session().lock().claims.held_nodes());
    nodes.into_iter().map(|node| (node.czxid, node.path.into_owned())).collect()
}

async fn declare(waiter: &ClaimView, holds: &Holds) -> Result<Option<Deadlock>, Error> {
    let holds = holds.iter().map(|(czxid, path)| Owned { path: path.into(), czxid: *czxid });
    let write =
        Write::DeclareWait(DeclareWait { waiter: waiter.node().clone(), holds: holds.collect() });
    // With a deadline, the reply that reports a ring could be missed.
    let client = waiter.client.with_deadline(FOREVER);
    let answer = client.call(Request::write(&write))?.await?;
    let Ring { length, links } =
        Ring::from_bytes(&answer.map_err(Error::refused(&waiter.node().path))?)?;

    let describe = |RingLink { lock, waiter, blocker }| {
        let lock = if lock.is_empty() { lock } else { client.user_path(&lock) };
        DeadlockedWait { lock, waiter, blocker }
    };
    let waits = links.into_iter().map(describe).collect();
    Ok((length > 0).then_some(Deadlock { waits, length: length as usize }))
}
