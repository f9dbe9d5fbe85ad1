//! The nodes and their indexes. It keeps them consistent, and leaves the rules to `transaction`.
//!
//! Only the pages are stored in a snapshot. Every index is derived, and rebuilt on load.

mod rebuild;

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::ops::Index;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use paddock_proto::path::Contender;
use paddock_proto::{Acl, SessionId, Stat, Zxid};

use super::acl::AccessList;
use super::branches::Branches;
use super::children::{Children, NameHash, QueueFront};
use super::interner::Interner;
use super::node::{Kind, Meta, Node, NodeId};
use super::pages::Pages;
pub use rebuild::{NotATree, Rebuilder};

/// Where clients read the list of members.
pub const CONFIG_NODE: &str = "/zookeeper/config";

/// The nodes that every tree has, and that nobody may delete.
pub const RESERVED: [&str; 4] = ["/", "/zookeeper", CONFIG_NODE, "/zookeeper/quota"];

/// What a node counts for beside its contents. Rules depend on it, so it is the same in every build.
pub const NODE_BYTES: usize = 128;

pub struct Tree {
    pages: Pages,
    /// Empty slots. The last one freed is the first reused, so a rollback restores every id.
    free: Vec<NodeId>,
    /// By the parent's id. A node without children has no entry.
    children: HashMap<NodeId, Box<Children>>,
    ephemerals: BTreeSet<(SessionId, NodeId)>,
    /// Containers and implicit parents, by the zxid at which each lost its last child.
    empty_containers: BTreeSet<(Zxid, NodeId)>,
    /// Those that have no children, by the wall-clock time after which each may go.
    expiring: BTreeSet<(i64, NodeId)>,
    acls: Interner,
    /// Random, so that nobody can choose names that collide. It affects only the order of listings.
    hasher: RandomState,
    bytes: usize,
    /// How many nodes have been inserted since the last [`Tree::count_inserted`].
    uncounted: u32,
    /// How to take back each change since [`Tree::begin`].
    journal: Option<Vec<Undo>>,
}

enum Undo {
    Unlink(NodeId),
    Uncount { last: NodeId, length: u32 },
    Link(Node),
    Restore(NodeId, Node),
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.pages[id]
    }
}

impl Tree {
    /// The node at `path`. A malformed path names none, except that the empty one is the root.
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
        self.children_of(parent)?.find(self.hash(name), |id| self[id].name() == name)
    }

    pub fn path(&self, id: NodeId) -> String {
        self.pages.path(id)
    }

    pub fn stat(&self, id: NodeId) -> Stat {
        let Meta { kind, czxid, mzxid, pzxid, ctime, mtime, version, aversion, children_created } =
            self[id].meta;
        let num_children = self.child_count(id) as u32;
        Stat {
            czxid,
            mzxid,
            ctime,
            mtime,
            version,
            // Each child was created once, and those that are gone were also deleted once.
            cversion: (2 * children_created).wrapping_sub(num_children.into()) as i32,
            aversion,
            ephemeral_owner: if let Kind::Ephemeral(owner) = kind { owner } else { SessionId(0) },
            data_length: self[id].data().map_or(0, |data| data.len() as u32),
            num_children,
            pzxid,
        }
    }

    pub fn child_count(&self, id: NodeId) -> usize {
        self.children_of(id).map_or(0, |children| children.ids().len())
    }

    /// In no order.
    pub fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.children_of(id).into_iter().flat_map(Children::ids)
    }

    /// Whether fewer than `permits` contenders block this one. The cost does not grow with the queue.
    pub fn has_turn(&self, id: NodeId, permits: u32) -> bool {
        permits == 0 || self.blockers(id).nth(permits as usize - 1).is_none()
    }

    /// The contenders that this node would wait for, in no order.
    pub fn blockers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let place = self.children_of(self[id].parent).zip(Contender::parse(self[id].name()));
        place.into_iter().flat_map(move |(queue, contender)| queue.blockers(id, contender))
    }

    /// The front of the queue among a node's children, for up to `permits`, if it has children.
    pub fn queue_front(&self, id: NodeId, permits: u32) -> Option<QueueFront> {
        self.children_of(id).map(|children| children.queue_front(permits))
    }

    pub fn ephemerals(&self, session: SessionId) -> impl Iterator<Item = NodeId> {
        self.ephemerals.range((session, NodeId::ROOT)..=(session, NodeId::MAX)).map(|(_, id)| *id)
    }

    /// By session.
    pub fn all_ephemerals(&self) -> impl ExactSizeIterator<Item = (SessionId, NodeId)> {
        self.ephemerals.iter().copied()
    }

    /// The children that are contenders with at least this number, in their order, each with its number.
    pub fn queue_from(&self, id: NodeId, number: u64) -> impl Iterator<Item = (u64, NodeId)> {
        self.children_of(id).into_iter().flat_map(move |children| children.queue_from(number))
    }

    /// The containers that could be swept, each with the zxid at which it emptied, oldest first.
    pub fn empty_containers(&self) -> impl Iterator<Item = (Zxid, NodeId)> {
        self.empty_containers.iter().copied()
    }

    /// The TTL nodes that could be swept, each with the time after which it is due, soonest first.
    pub fn expiring(&self) -> impl Iterator<Item = (i64, NodeId)> {
        self.expiring.iter().copied()
    }

    pub fn descendant_count(&self, id: NodeId) -> u32 {
        self.children_of(id).map_or(0, |children| children.descendants)
    }

    pub fn node_count(&self) -> usize {
        self.pages.capacity() as usize - self.free.len()
    }

    /// Roughly the size of a snapshot, and of the nodes in memory.
    pub fn approximate_bytes(&self) -> usize {
        self.bytes
    }

    fn children_of(&self, id: NodeId) -> Option<&Children> {
        self.children.get(&id).map(Box::as_ref)
    }

    fn hash(&self, name: &[u8]) -> NameHash {
        NameHash(self.hasher.hash_one(name) as u32)
    }
}

/// Changes.
impl Tree {
    pub(super) fn pages(&self) -> &Pages {
        &self.pages
    }

    pub(super) fn intern(&mut self, entries: &[Acl]) -> Arc<AccessList> {
        self.acls.intern(entries)
    }

    /// Adds a node. Insert any chain of descendants next, and then call [`Tree::count_inserted`].
    pub(super) fn insert(&mut self, node: Node) -> NodeId {
        self.update(node.parent, |parent| {
            parent.meta.children_created += 1;
            parent.meta.pzxid = node.meta.czxid;
        });
        let id = self.link_uncounted(node);
        self.uncounted += 1;
        self.remember(|_| Undo::Unlink(id));
        id
    }

    /// Adds the chain of new nodes that ends in `last` to its ancestors' counts of descendants. A walk
    /// to the root for each of them would make a create with parents quadratic in its depth.
    pub(super) fn count_inserted(&mut self, last: NodeId) {
        let length = std::mem::take(&mut self.uncounted);
        self.count_chain(last, length, 1);
        self.remember(|_| Undo::Uncount { last, length });
    }

    /// Removes a node that has no children.
    pub(super) fn remove(&mut self, id: NodeId, zxid: Zxid) {
        self.update(self[id].parent, |parent| parent.meta.pzxid = zxid);
        self.remember(|tree| Undo::Link(tree[id].clone()));
        self.count_descendants(self[id].parent, -1);
        self.unlink_uncounted(id);
    }

    /// Removes the leaves of `branches`. Each ancestor is visited once, however many it loses.
    pub(super) fn remove_leaves(&mut self, branches: &Branches, zxid: Zxid) {
        assert!(!self.is_in_transaction(), "removing leaves cannot be rolled back");
        self.remove_leaves_below(NodeId::ROOT, branches, zxid);
    }

    /// Returns how many went.
    fn remove_leaves_below(&mut self, parent: NodeId, branches: &Branches, zxid: Zxid) -> u32 {
        let mut removed = 0;
        for &id in branches.below(parent) {
            if branches.below(id).is_empty() {
                self.update(parent, |parent| parent.meta.pzxid = zxid);
                self.unlink_uncounted(id);
                removed += 1;
            } else {
                removed += self.remove_leaves_below(id, branches, zxid);
            }
        }
        if let Some(children) = self.children.get_mut(&parent) {
            children.descendants = children.descendants.wrapping_sub(removed);
        }
        removed
    }

    /// Changes anything about a node but its name and parent.
    pub(super) fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        self.remember(|tree| Undo::Restore(id, tree[id].clone()));
        self.leave(id);
        self.pages.slot(id).as_mut().map(change);
        self.enter(id);
    }

    /// Starts recording changes, until [`Tree::commit`] or [`Tree::roll_back`].
    pub(super) fn begin(&mut self) {
        self.journal = Some(Vec::new());
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        self.journal.is_some()
    }

    pub(super) fn commit(&mut self) {
        self.uncounted = 0;
        self.journal = None;
    }

    pub(super) fn roll_back(&mut self) {
        self.uncounted = 0;
        for undo in self.journal.take().into_iter().flatten().rev() {
            match undo {
                Undo::Unlink(id) => self.unlink_uncounted(id),
                Undo::Uncount { last, length } => self.count_chain(last, length, -1),
                Undo::Link(node) => _ = self.link(node),
                Undo::Restore(id, old) => self.update(id, |node| *node = old),
            }
        }
    }

    fn remember(&mut self, undo: impl FnOnce(&Self) -> Undo) {
        if self.journal.is_some() {
            let undo = undo(self);
            self.journal.get_or_insert_default().push(undo);
        }
    }

    /// Adds a node, and leaves its parent's stat alone.
    pub(super) fn link(&mut self, node: Node) -> NodeId {
        let id = self.link_uncounted(node);
        self.count_descendants(self[id].parent, 1);
        id
    }

    /// Leaves the ancestors' counts of descendants to the caller.
    fn link_uncounted(&mut self, node: Node) -> NodeId {
        let (capacity, parent) = (self.pages.capacity(), node.parent);
        let id = self.free.pop().unwrap_or(NodeId(capacity));
        *self.pages.slot(id) = Some(node);
        // A new page brings more empty slots.
        self.free.extend((capacity + 1..self.pages.capacity()).rev().map(NodeId));

        self.leave(parent);
        self.join_parent(id);
        self.enter(parent);
        self.enter(id);
        id
    }

    /// Leaves the ancestors' counts of descendants to the caller.
    fn unlink_uncounted(&mut self, id: NodeId) {
        let (parent, hash) = (self[id].parent, self.hash(self[id].name()));
        self.leave(id);
        self.leave(parent);
        if let Entry::Occupied(mut siblings) = self.children.entry(parent) {
            siblings.get_mut().remove(hash, self.pages[id].name(), id);
            if siblings.get().ids().len() == 0 {
                siblings.remove();
            }
        }
        self.enter(parent);
        *self.pages.slot(id) = None;
        self.free.push(id);
    }

    fn join_parent(&mut self, id: NodeId) {
        let node = &self.pages[id];
        let hash = self.hash(node.name());
        self.children.entry(node.parent).or_default().insert(hash, node.name(), id);
    }

    /// Changes the count of a node and of its ancestors.
    fn count_descendants(&mut self, id: NodeId, change: i32) {
        for id in self.pages.lineage(id) {
            if let Some(children) = self.children.get_mut(&id) {
                children.descendants = children.descendants.wrapping_add_signed(change);
            }
        }
    }

    /// Counts a chain of `length` nodes that ends in `last`, or takes that back if `sign` is -1.
    fn count_chain(&mut self, last: NodeId, length: u32, sign: i32) {
        for (below, id) in (1..).zip(self.pages.lineage(self.pages[last].parent)) {
            let children = self.children.get_mut(&id).expect("an ancestor has children");
            let change = sign * length.min(below) as i32;
            children.descendants = children.descendants.wrapping_add_signed(change);
        }
    }

    /// Adds a node to the indexes that follow its contents. Wrap any change in `leave` and this.
    fn enter(&mut self, id: NodeId) {
        let Meta { kind, pzxid, mtime, children_created, .. } = self[id].meta;
        self.bytes += footprint(&self[id]);
        match kind {
            Kind::Ephemeral(owner) => _ = self.ephemerals.insert((owner, id)),
            Kind::Container | Kind::ImplicitParent
                if children_created > 0 && self.children_of(id).is_none() =>
            {
                self.empty_containers.insert((pzxid, id));
            }
            Kind::Ttl { millis } if self.children_of(id).is_none() => {
                self.expiring.insert((mtime.saturating_add(millis), id));
            }
            Kind::Container | Kind::ImplicitParent | Kind::Ttl { .. } | Kind::Persistent => {}
        }
    }

    fn leave(&mut self, id: NodeId) {
        let Meta { kind, pzxid, mtime, .. } = self[id].meta;
        self.bytes -= footprint(&self[id]);
        match kind {
            Kind::Ephemeral(owner) => _ = self.ephemerals.remove(&(owner, id)),
            Kind::Container | Kind::ImplicitParent => {
                _ = self.empty_containers.remove(&(pzxid, id))
            }
            Kind::Ttl { millis } => _ = self.expiring.remove(&(mtime.saturating_add(millis), id)),
            Kind::Persistent => {}
        }
    }
}

fn footprint(node: &Node) -> usize {
    NODE_BYTES + node.name().len() + node.data().map_or(0, <[u8]>::len) + node.acl.cost_bytes()
}
