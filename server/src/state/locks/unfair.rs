//! The queue of a contended unfair lock.
//!
//! An unfair lock is one ephemeral znode, and whoever has that holds the lock. Clients of release
//! 0.1.0 race to create it. Later clients that find it taken stand in a queue beside it:
//!
//! ```text
//! /jobs/import                                     the lock's znode, in session A
//! /jobs/import#waiters/unfair-lock-0000000000      the head of the queue, in session A
//! /jobs/import#waiters/unfair-lock-0000000001      a waiter, in session B
//! ```
//!
//! **While the queue exists, the lock's znode does too, and belongs to the session of the queue's
//! head.** Deleting either of the two deletes the other, and in the same step the lock's znode is
//! created for the next head. The queue goes with its last contender.
//!
//! So the lock's path is never free while anyone is in the queue, and a client that races cannot
//! get in beside one that has its turn there. For those in it, the queue is a fair lock like any
//! other, with turn watches, fences and early hand-offs.

use std::sync::Arc;

use paddock_platform::{planted_bug, rare_state};
use paddock_proto::lock_names::{UNFAIR_CONTENDER_PREFIX, UNFAIR_MARKER, UNFAIR_QUEUE_SUFFIX};
use paddock_proto::path::SEQUENCE_DIGITS;
use paddock_proto::{SessionId, Zxid};

use crate::state::acl::AccessList;
use crate::state::branches::Leaf;
use crate::state::outcome::Outcome;
use crate::state::tree::{Contents, Kind, Meta, Node, NodeId, Tree};

/// The length that a lock's path gains in the path of a contender in its queue.
pub const CONTENDER_PATH_GROWTH: usize =
    UNFAIR_QUEUE_SUFFIX.len() + "/".len() + UNFAIR_CONTENDER_PREFIX.len() + SEQUENCE_DIGITS;

/// A short request can pass many locks on, so the cost of each must be small.
const MAX_COPIED_LABEL_BYTES: usize = 256;

/// Makes one command's changes to unfair locks. It checks no permission and no limit.
pub struct UnfairLocks<'a> {
    pub tree: &'a mut Tree,
    pub outcome: &'a mut Outcome,
    pub zxid: Zxid,
    pub time_ms: i64,
}

/// Whether this is the znode at an unfair lock's path. A contender in a queue is none, whatever its
/// data.
pub fn is_lock(tree: &Tree, id: NodeId) -> bool {
    tree[id].is_unfair_lock() && tree[tree[id].parent].meta.kind != Kind::UnfairQueue
}

/// The znode whose ACL says who may delete a child of `parent`. Leaving an unfair lock's queue
/// needs the same permission as deleting the lock's znode.
pub fn acl_for_deletes(tree: &Tree, parent: NodeId) -> NodeId {
    if tree[parent].meta.kind == Kind::UnfairQueue { tree[parent].parent } else { parent }
}

/// The znode at the path where the queue of the unfair lock `lock` belongs, whatever its kind.
pub fn at_queues_path(tree: &Tree, lock: NodeId) -> Option<NodeId> {
    tree.child(tree[lock].parent, &[tree[lock].name(), UNFAIR_QUEUE_SUFFIX.as_bytes()].concat())
}

/// The queue of the unfair lock whose znode is `lock`, if it has one.
pub fn queue_of(tree: &Tree, lock: NodeId) -> Option<NodeId> {
    at_queues_path(tree, lock).filter(|id| tree[*id].meta.kind == Kind::UnfairQueue)
}

/// The znode of the unfair lock that has `queue`.
pub fn lock_of(tree: &Tree, queue: NodeId) -> Option<NodeId> {
    tree.child(tree[queue].parent, lock_name(tree, queue))
}

/// The contender that stands for the holder in an unfair lock's queue.
pub fn head_of(tree: &Tree, queue: NodeId) -> Option<NodeId> {
    tree.queue_from(queue, 0).next().map(|(_, id)| id)
}

/// The queue that has to be looked after when this znode is deleted, and the znode that goes with
/// it.
pub fn partner_of(tree: &Tree, id: NodeId) -> Option<(NodeId, NodeId)> {
    let Kind::Ephemeral(_) = tree[id].meta.kind else { return None };
    let parent = tree[id].parent;
    if tree[parent].meta.kind == Kind::UnfairQueue {
        let is_head = head_of(tree, parent) == Some(id);
        return Some((parent, lock_of(tree, parent).filter(|_| is_head)?));
    }
    let queue = queue_of(tree, id)?;
    Some((queue, head_of(tree, queue)?))
}

impl UnfairLocks<'_> {
    /// Makes the queue for a lock that `holder` has.
    pub fn open_queue(&mut self, lock: NodeId, holder: SessionId) -> NodeId {
        let parent = self.tree[lock].parent;
        let name = [self.tree[lock].name(), UNFAIR_QUEUE_SUFFIX.as_bytes()].concat();
        let acl = self.tree[parent].acl.clone();
        let queue = self.create(parent, &name, &[], acl, Kind::UnfairQueue);
        self.join(queue, holder, &[], self.tree[lock].acl.clone());
        queue
    }

    /// Adds a contender at the end of a queue.
    pub fn join(
        &mut self,
        queue: NodeId,
        session: SessionId,
        label: &[u8],
        acl: Arc<AccessList>,
    ) -> NodeId {
        let number = self.tree[queue].meta.children_created;
        let name = format!("{UNFAIR_CONTENDER_PREFIX}{number:0SEQUENCE_DIGITS$}");
        self.create(queue, name.as_bytes(), label, acl, Kind::Ephemeral(session))
    }

    /// Restores the module's promise after contenders have left `queue`.
    pub fn pass_on(&mut self, queue: NodeId) {
        let Some(head) = head_of(self.tree, queue) else { return self.remove(queue) };
        planted_bug!(UnfairLockNotPassedOn => return);
        if lock_of(self.tree, queue).is_none() {
            rare_state!(UnfairLockPassedOn);
            let name = lock_name(self.tree, queue).to_vec();
            let head = self.tree[head].clone();
            let label = head.data().unwrap_or_default();
            let label = &label[..label.len().min(MAX_COPIED_LABEL_BYTES)];
            let data = [UNFAIR_MARKER.as_bytes(), label].concat();
            self.create(self.tree[queue].parent, &name, &data, head.acl, head.meta.kind);
        }
    }

    pub fn remove(&mut self, id: NodeId) {
        // The znode lacks children unless the tree came from a damaged file.
        if self.tree.child_count(id) == 0 {
            let path = &self.tree.path(id);
            self.outcome.deleted(Leaf { id, path, shared_bytes: 0 }, self.tree);
            self.tree.remove(id, self.zxid);
        }
    }

    fn create(
        &mut self,
        parent: NodeId,
        name: &[u8],
        data: &[u8],
        acl: Arc<AccessList>,
        kind: Kind,
    ) -> NodeId {
        let meta = Meta::new(kind, self.zxid, self.time_ms);
        let id = self.tree.insert(Node::new(parent, Contents::new(name, Some(data)), acl, meta));
        self.tree.count_inserted(id);
        self.outcome.created(&self.tree.path(id), id, self.tree);
        id
    }
}

fn lock_name(tree: &Tree, queue: NodeId) -> &[u8] {
    let name = tree[queue].name();
    name.strip_suffix(UNFAIR_QUEUE_SUFFIX.as_bytes()).unwrap_or(name)
}
