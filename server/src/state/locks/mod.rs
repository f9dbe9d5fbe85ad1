//! What the state knows about locks beyond their znodes. All of it begins at cluster version 2.
//!
//! - This module knows which contenders still wait. When one gets its turn, the time of that
//!   becomes its znode's `mtime`, from which listings tell how long it has held the lock.
//! - [`unfair`] gives a contended unfair lock a queue.
//! - [`deadlocks`] finds rings among the waits that clients have declared.
//!
//! Nothing here grants a lock. The tree says whose turn it is, and `service::locks` tells the
//! client.

mod deadlocks;
pub mod unfair;

use std::collections::BTreeMap;
use std::sync::Arc;

use paddock_proto::lock_names::LockKind;
use paddock_proto::path::Contender;
use paddock_proto::reply::Ring;
use paddock_proto::request::DeclareWait;
use paddock_proto::{ErrorCode, SessionId};
use serde::{Deserialize, Serialize};

use super::outcome::{LockChange, Outcome};
use super::tree::{Kind, NodeId, NotATree, Tree};
pub use deadlocks::MAX_SEARCH_STEPS;
use deadlocks::{Declaration, DeclaredWaits};

/// A place in a queue: the queue's znode and a sequence number. Hand-made znodes can share a place,
/// but only one of them is tracked.
type Place = (NodeId, u64);

#[derive(Default)]
pub struct Locks {
    /// The contenders that have not had their turn yet.
    waiters: BTreeMap<Place, NodeId>,
    declared: DeclaredWaits,
    counts: LockCounts,
}

/// What has happened to locks since this state was loaded. The counts are not replicated.
#[derive(Clone, Copy, Debug, Default)]
pub struct LockCounts {
    pub grants: u64,
    /// The holders whose znodes another session deleted.
    pub forced_releases: u64,
    /// The holders whose sessions expired.
    pub expiries: u64,
    pub deadlocks: u64,
}

/// Why a command deletes znodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Write(SessionId),
    HandOff,
    Expiry,
    Reaping,
}

/// A waiter, as a snapshot stores it.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredWaiter {
    pub id: NodeId,
    pub declaration: Option<Arc<Declaration>>,
}

impl Locks {
    pub fn waiter_count(&self) -> usize {
        self.waiters.len()
    }

    pub fn counts(&self) -> LockCounts {
        self.counts
    }

    /// Follows the changes that a whole command has made to the tree.
    pub fn follow(&mut self, tree: &mut Tree, outcome: &mut Outcome, cause: Cause, time_ms: i64) {
        let mut queues = Vec::new();
        for &change in &outcome.lock_changes {
            match change {
                LockChange::UnfairLockTaken => self.counts.grants += 1,
                LockChange::Joined { queue, number, id } => {
                    self.waiters.insert((queue, number), id);
                    queues.push(queue);
                }
                LockChange::Left { queue, number, id, holder } => {
                    let place = number.map(|number| (queue, number));
                    match place.filter(|place| self.waiters.get(place) == Some(&id)) {
                        Some(place) => {
                            self.stop_waiting(place);
                            // A hand-off can commit before the one that granted it the lock.
                            self.counts.grants += u64::from(cause == Cause::HandOff);
                        }
                        None => self.count_release(holder, cause),
                    }
                    queues.extend(number.map(|_| queue));
                }
            }
        }
        queues.sort_unstable();
        queues.dedup();
        for queue in queues {
            outcome.contenders_counted += self.note_turns(tree, queue, time_ms);
        }
    }

    /// Records what a waiter holds, unless that closes a ring. See [`deadlocks`].
    pub fn declare_wait(
        &mut self,
        tree: &Tree,
        session: SessionId,
        request: &DeclareWait<'_>,
        may_read: impl FnMut(NodeId) -> bool,
    ) -> Result<Ring, ErrorCode> {
        let found = tree.find(&request.waiter.path);
        let id = found.filter(|id| tree[*id].is_owned(session, request.waiter.czxid));
        let id = id.ok_or(ErrorCode::Fenced)?;
        // A semaphore's waiter needs only one of the holders to finish, so a ring proves nothing.
        let is_waiting = tree[id].contender_kind().is_some_and(|kind| kind.permits() == 1)
            && !tree.has_turn(id, 1);
        let Some(place) = place_of(tree, id).filter(|_| is_waiting) else {
            return Ok(Ring::default());
        };
        // A contender from before cluster version 2 becomes known here.
        if *self.waiters.entry(place).or_insert(id) != id {
            return Ok(Ring::default());
        }
        let ring = self.declared.declare(tree, place, request, may_read)?;
        self.counts.deadlocks += u64::from(ring.length > 0);
        Ok(ring)
    }

    pub fn store(&self) -> Vec<StoredWaiter> {
        let stored = |(place, &id)| StoredWaiter { id, declaration: self.declared.get(place) };
        self.waiters.iter().map(stored).collect()
    }

    pub fn load(stored: Vec<StoredWaiter>, tree: &Tree) -> Result<Self, NotATree> {
        let mut locks = Self::default();
        for StoredWaiter { id, declaration } in stored {
            tree.pages().get(id).ok_or(NotATree)?;
            let place = place_of(tree, id).ok_or(NotATree)?;
            locks.waiters.insert(place, id);
            if let Some(declaration) = declaration {
                locks.declared.insert(place, declaration);
            }
        }
        Ok(locks)
    }

    /// Dates the turn of each waiter at the front of a queue that has it. Returns how many
    /// contenders were counted to find that out.
    fn note_turns(&mut self, tree: &mut Tree, queue: NodeId, time_ms: i64) -> usize {
        let Some((_, first)) = self.first_waiter(queue) else { return 0 };
        // All contenders of one lock have the same permits, unless they were made by hand.
        let permits = tree[first].contender_kind().map_or(1, LockKind::permits);
        let is_full = tree.child_count(queue) > permits as usize;
        let front = if is_full { tree.queue_front(queue, permits) } else { None };
        while let Some((place, id)) = self.first_waiter(queue) {
            let contender = Contender::parse(tree[id].name()).expect("only contenders wait");
            if front.as_ref().is_some_and(|front| !front.has_turn(contender, permits)) {
                break;
            }
            self.stop_waiting(place);
            if tree[id].meta.mtime != time_ms {
                tree.update(id, |node| node.meta.mtime = time_ms);
            }
            // An unfair lock's grant was counted when the znode at its path was made.
            self.counts.grants += u64::from(tree[queue].meta.kind != Kind::UnfairQueue);
        }
        if is_full { permits as usize } else { 0 }
    }

    fn first_waiter(&self, queue: NodeId) -> Option<(Place, NodeId)> {
        let (place, id) = self.waiters.range((queue, 0)..=(queue, u64::MAX)).next()?;
        Some((*place, *id))
    }

    fn stop_waiting(&mut self, place: Place) {
        self.waiters.remove(&place);
        self.declared.remove(place);
    }

    /// `holder` is the session of a deleted znode, if that held a lock.
    fn count_release(&mut self, holder: Option<SessionId>, cause: Cause) {
        match (holder, cause) {
            (Some(_), Cause::Expiry) => self.counts.expiries += 1,
            (Some(holder), Cause::Write(writer)) if writer != holder => {
                self.counts.forced_releases += 1;
            }
            _ => {}
        }
    }
}

fn place_of(tree: &Tree, id: NodeId) -> Option<Place> {
    Some((tree[id].parent, Contender::parse(tree[id].name())?.number))
}
