//! [`Tree`]: the znodes together with their indexes, and the journal that rolls changes back.

use std::ops::Index;
use std::sync::Arc;

use paddock_proto::lock_queue::{LockQueue, QueueFront};
use paddock_proto::path::Contender;
use paddock_proto::{Acl, SessionId, Stat, Zxid};

use super::children::{ChildIndex, Children};
use super::lifetimes::{Due, Lifetimes};
use super::node::{Kind, Node, NodeId};
use super::pages::Pages;
use crate::state::acl::{AccessList, Interner};

pub struct Tree {
    pub(super) pages: Pages,
    /// The ids of the empty slots. The last one freed is the first one reused, so a rollback gives
    /// every znode its old id back.
    pub(super) free: Vec<NodeId>,
    pub(super) children: ChildIndex,
    pub(super) lifetimes: Lifetimes,
    acls: Interner,
    /// The sum of every znode's [`Node::cost_bytes`].
    bytes: usize,
    /// How many znodes have been inserted since the last [`Tree::count_inserted`].
    uncounted: u32,
    /// How to undo each change since [`Tree::begin`], or `None` outside a transaction.
    journal: Option<Vec<Undo>>,
}

/// Undoes one change.
enum Undo {
    Insert(NodeId),
    CountInserted { last: NodeId, length: u32 },
    Remove(Node),
    Update(NodeId, Node),
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.pages[id]
    }
}

/// Reading.
impl Tree {
    /// The znode at `path`. A malformed path names none, except that the empty path names the root.
    pub fn find(&self, path: &str) -> Option<NodeId> {
        match path.as_bytes() {
            [] | [b'/'] => Some(NodeId::ROOT),
            [b'/', names @ ..] => names
                .split(|&byte| byte == b'/')
                .try_fold(NodeId::ROOT, |id, name| self.child(id, name)),
            _ => None,
        }
    }

    pub fn child(&self, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        self.children.find(parent, name, &self.pages)
    }

    pub fn path(&self, id: NodeId) -> String {
        self.pages.path(id)
    }

    pub fn stat(&self, id: NodeId) -> Stat {
        self[id].stat(self.child_count(id) as u32)
    }

    /// The children of a znode, in an order that differs between members.
    pub fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.children.of(id).into_iter().flat_map(Children::ids)
    }

    pub fn child_count(&self, id: NodeId) -> usize {
        self.children.of(id).map_or(0, Children::count)
    }

    pub fn child_name_bytes(&self, id: NodeId) -> usize {
        self.children.of(id).map_or(0, |children| children.name_bytes)
    }

    pub fn descendant_count(&self, id: NodeId) -> u32 {
        self.children.of(id).map_or(0, |children| children.descendants)
    }

    pub fn node_count(&self) -> usize {
        self.pages.capacity() as usize - self.free.len()
    }

    /// The size that counts against the tree's limit. It is roughly that of a snapshot.
    pub fn approximate_bytes(&self) -> usize {
        self.bytes
    }

    pub fn pages(&self) -> &Pages {
        &self.pages
    }

    pub fn ephemerals(&self, session: SessionId) -> impl Iterator<Item = NodeId> {
        let owned = (session, NodeId::ROOT)..=(session, NodeId::MAX);
        self.lifetimes.ephemerals.range(owned).map(|(_, id)| *id)
    }

    /// Every ephemeral znode with its owner, sorted by owner.
    pub fn all_ephemerals(&self) -> impl ExactSizeIterator<Item = (SessionId, NodeId)> {
        self.lifetimes.ephemerals.iter().copied()
    }

    /// The containers that could be reaped, each with the zxid at which it became empty, oldest
    /// first.
    pub fn empty_containers(&self) -> impl Iterator<Item = (Due<Zxid>, NodeId)> {
        self.lifetimes.empty_containers.iter().copied()
    }

    /// The TTL znodes that could be reaped, each with the time at which it is due, soonest first.
    pub fn expiring(&self) -> impl Iterator<Item = (Due<i64>, NodeId)> {
        self.lifetimes.expiring.iter().copied()
    }
}

/// Reading the queues of locks. [`paddock_proto::lock_queue`] decides who blocks whom.
impl Tree {
    /// Whether a znode has its turn in its parent's queue. A znode that is no contender always has.
    pub fn has_turn(&self, id: NodeId, permits: u32) -> bool {
        self.place_of(id).is_none_or(|(queue, contender)| queue.has_turn(id.0, contender, permits))
    }

    /// The contenders that block a znode, in the order of [`LockQueue::blockers`].
    pub fn blockers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let place = self.place_of(id).into_iter();
        place.flat_map(move |(queue, contender)| queue.blockers(id.0, contender)).map(NodeId)
    }

    /// The front of the queue among the children of `lock`, unless it has no children.
    pub fn queue_front(&self, lock: NodeId, most_permits: u32) -> Option<QueueFront> {
        self.queue_of(lock).map(|queue| queue.front(most_permits))
    }

    /// The contenders for `lock` from `number` on, in queue order, each with its number.
    pub fn queue_from(&self, lock: NodeId, number: u64) -> impl Iterator<Item = (u64, NodeId)> {
        let queue = self.queue_of(lock).into_iter();
        queue
            .flat_map(move |queue| queue.starting_at(number))
            .map(|(number, id)| (number, NodeId(id)))
    }

    fn queue_of(&self, lock: NodeId) -> Option<&LockQueue> {
        self.children.of(lock).map(|children| &children.queue)
    }

    fn place_of(&self, id: NodeId) -> Option<(&LockQueue, Contender)> {
        let contender = Contender::parse(self[id].name())?;
        Some((self.queue_of(self[id].parent)?, contender))
    }
}

/// Changing.
impl Tree {
    pub(super) fn without_root() -> Self {
        Self {
            pages: Pages::default(),
            free: Vec::new(),
            children: ChildIndex::default(),
            lifetimes: Lifetimes::default(),
            acls: Interner::default(),
            bytes: 0,
            uncounted: 0,
            journal: None,
        }
    }

    /// The shared copy of the ACL with these entries.
    pub fn intern(&mut self, entries: &[Acl]) -> Arc<AccessList> {
        self.acls.intern(entries)
    }

    /// Adds a znode and updates its parent's stat. The caller may go on to insert a child of that
    /// znode, a grandchild and so on, and must then call [`Tree::count_inserted`].
    pub fn insert(&mut self, node: Node) -> NodeId {
        self.update(node.parent, |parent| {
            parent.meta.children_created += 1;
            parent.meta.pzxid = node.meta.czxid;
        });
        let id = self.link_uncounted(node);
        self.uncounted += 1;
        if let Some(journal) = &mut self.journal {
            journal.push(Undo::Insert(id));
        }
        id
    }

    /// Adds the chain of new znodes that ends in `last` to its ancestors' counts of descendants.
    /// Walking to the root after each insert would make a create with parents quadratic in its
    /// depth.
    pub fn count_inserted(&mut self, last: NodeId) {
        let length = std::mem::take(&mut self.uncounted);
        self.count_chain(last, length, 1);
        if let Some(journal) = &mut self.journal {
            journal.push(Undo::CountInserted { last, length });
        }
    }

    /// Adds a znode and leaves its parent's stat alone. This is not journalled.
    pub fn link(&mut self, node: Node) -> NodeId {
        let parent = node.parent;
        let id = self.link_uncounted(node);
        self.children.count_descendants(self.pages.lineage(parent), 1);
        id
    }

    /// Changes anything about a znode but its name and its parent.
    pub fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        if let Some(journal) = &mut self.journal {
            journal.push(Undo::Update(id, self.pages[id].clone()));
        }
        self.remove_from_indexes(id);
        change(self.pages.slot(id).as_mut().expect("only a znode that exists is updated"));
        self.add_to_indexes(id);
    }

    /// Removes a znode that has no children, and updates its parent's stat.
    pub fn remove(&mut self, id: NodeId, zxid: Zxid) {
        debug_assert_eq!(self.child_count(id), 0, "only a leaf is removed");
        let parent = self[id].parent;
        self.update(parent, |parent| parent.meta.pzxid = zxid);
        if let Some(journal) = &mut self.journal {
            journal.push(Undo::Remove(self.pages[id].clone()));
        }
        self.children.count_descendants(self.pages.lineage(parent), -1);
        self.subtract_weight(id);
        self.unlink_uncounted(id);
    }

    /// Removes many leaves, and visits each of their ancestors only once. For any znode, `below`
    /// gives those of its children that are such a leaf or lead to one. The leaves must include all
    /// of a session's ephemeral znodes or none.
    pub fn remove_leaves<'a>(&mut self, below: impl Fn(NodeId) -> &'a [NodeId], zxid: Zxid) {
        assert!(!self.is_in_transaction(), "removing leaves cannot be rolled back");
        self.remove_leaves_below(NodeId::ROOT, &below, zxid);
    }

    /// Returns how many leaves were removed.
    fn remove_leaves_below<'a>(
        &mut self,
        parent: NodeId,
        below: &impl Fn(NodeId) -> &'a [NodeId],
        zxid: Zxid,
    ) -> u32 {
        let mut removed = 0;
        for &id in below(parent) {
            if below(id).is_empty() {
                self.update(parent, |parent| parent.meta.pzxid = zxid);
                if let Kind::Ephemeral(owner) = self[id].meta.kind {
                    self.lifetimes.ephemeral_weights.remove(&owner);
                }
                self.unlink_uncounted(id);
                removed += 1;
            } else {
                removed += self.remove_leaves_below(id, below, zxid);
            }
        }
        self.children.discount_descendants(parent, removed);
        removed
    }

    /// Starts a transaction, which lasts until [`Tree::commit`] or [`Tree::roll_back`].
    pub fn begin(&mut self) {
        assert!(!self.is_in_transaction(), "transactions do not nest");
        self.journal = Some(Vec::new());
    }

    pub fn is_in_transaction(&self) -> bool {
        self.journal.is_some()
    }

    pub fn commit(&mut self) {
        self.end_transaction();
    }

    /// Undoes every change since [`Tree::begin`], newest first.
    pub fn roll_back(&mut self) {
        for undo in self.end_transaction().into_iter().rev() {
            match undo {
                Undo::Insert(id) => {
                    self.subtract_weight(id);
                    self.unlink_uncounted(id);
                }
                Undo::CountInserted { last, length } => self.count_chain(last, length, -1),
                Undo::Remove(node) => {
                    self.link(node);
                }
                Undo::Update(id, old) => self.update(id, |node| *node = old),
            }
        }
    }

    fn end_transaction(&mut self) -> Vec<Undo> {
        // A create that failed after making some parents never counted them.
        self.uncounted = 0;
        self.journal.take().expect("a transaction has begun")
    }

    /// Stores and indexes a znode, and leaves its ancestors' counts of descendants to the caller.
    fn link_uncounted(&mut self, node: Node) -> NodeId {
        let parent = node.parent;
        let old_capacity = self.pages.capacity();
        let id = self.free.pop().unwrap_or(NodeId(old_capacity));
        let slot = self.pages.slot(id);
        assert!(slot.is_none(), "a free id names an empty slot");
        *slot = Some(node);
        // If that added a page, the rest of the page is free.
        self.free.extend((old_capacity + 1..self.pages.capacity()).rev().map(NodeId));

        self.remove_from_indexes(parent);
        self.children.insert(id, &self.pages[id]);
        self.add_to_indexes(parent);
        self.add_to_indexes(id);
        self.add_weight(id);
        id
    }

    /// Drops a znode, and leaves its ancestors' counts of descendants to the caller.
    fn unlink_uncounted(&mut self, id: NodeId) {
        let parent = self[id].parent;
        self.remove_from_indexes(id);
        self.remove_from_indexes(parent);
        self.children.remove(id, &self.pages[id]);
        self.add_to_indexes(parent);
        *self.pages.slot(id) = None;
        self.free.push(id);
    }

    /// Counts a chain of `length` znodes that ends in `last`, or undoes that if `sign` is -1. An
    /// ancestor inside the chain gains only the part of the chain that is below it.
    fn count_chain(&mut self, last: NodeId, length: u32, sign: i32) {
        let ancestors = self.pages.lineage(self.pages[last].parent);
        for (distance, ancestor) in (1..).zip(ancestors) {
            self.children.count_descendants([ancestor], sign * length.min(distance) as i32);
        }
    }

    /// Adds a znode to the tree's size and to the indexes that depend on its contents and on
    /// whether it has children. Any change to those goes between [`Tree::remove_from_indexes`] and
    /// this.
    pub(super) fn add_to_indexes(&mut self, id: NodeId) {
        let node = &self.pages[id];
        self.bytes += node.cost_bytes();
        self.lifetimes.insert(id, &node.meta, || self.children.of(id).is_some());
    }

    pub(super) fn remove_from_indexes(&mut self, id: NodeId) {
        let node = &self.pages[id];
        self.bytes -= node.cost_bytes();
        self.lifetimes.remove(id, &node.meta);
    }
}
