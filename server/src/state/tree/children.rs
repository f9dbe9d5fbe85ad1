//! Indexes each znode's children: by name, and in queue order for those that are contenders for a
//! lock.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use paddock_proto::lock_queue::LockQueue;
use paddock_proto::path::Contender;

use super::node::{Node, NodeId};
use super::pages::Pages;
use crate::sharded::ShardedTable;

/// The children of every znode.
#[derive(Default)]
pub struct ChildIndex {
    /// A znode has an entry exactly if it has children.
    by_parent: ShardedTable<(NodeId, Box<Children>)>,
    /// The hash is keyed at random, so that nobody can choose names that collide. The key differs
    /// between members, and affects only the order in which children are listed.
    hasher: RandomState,
}

/// The children of one znode.
#[derive(Default)]
pub struct Children {
    /// The number of children, grandchildren and so on.
    pub descendants: u32,
    /// The length of all the children's names together.
    pub name_bytes: usize,
    /// The children that are contenders, under their [`NodeId`]s.
    pub queue: LockQueue,
    by_name: ShardedTable<(NameHash, NodeId)>,
}

/// The hash of a child's name. The table stores it, so that growing the table never visits the
/// znodes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct NameHash(u32);

impl ChildIndex {
    /// The children of `parent`, unless it has none.
    pub fn of(&self, parent: NodeId) -> Option<&Children> {
        let found = self.by_parent.find(self.hasher.hash_one(parent), |(id, _)| *id == parent);
        found.map(|(_, children)| &**children)
    }

    /// The znodes that have children, in no particular order.
    pub fn parents(&self) -> impl Iterator<Item = NodeId> {
        self.by_parent.iter().map(|(id, _)| *id)
    }

    pub fn find(&self, parent: NodeId, name: &[u8], pages: &Pages) -> Option<NodeId> {
        let children = self.of(parent)?;
        let hash = self.hash(name);
        let is_match =
            |&(other, id): &(NameHash, NodeId)| other == hash && pages[id].name() == name;
        children.by_name.find(hash.spread(), is_match).map(|(_, id)| *id)
    }

    /// Adds a znode to its parent's children. The counts of descendants are left to the caller.
    pub fn insert(&mut self, id: NodeId, node: &Node) {
        let hash = self.hash(node.name());
        if let Some(siblings) = self.of_mut(node.parent) {
            return siblings.insert(id, node.name(), hash);
        }
        let Self { by_parent, hasher } = self;
        let entry = (node.parent, Box::default());
        let (_, children) =
            by_parent.insert(hasher.hash_one(node.parent), entry, |(id, _)| hasher.hash_one(id));
        children.insert(id, node.name(), hash);
    }

    /// Takes a znode out of its parent's children. The counts of descendants are left to the
    /// caller.
    pub fn remove(&mut self, id: NodeId, node: &Node) {
        let hash = self.hash(node.name());
        let siblings = self.of_mut(node.parent).expect("a znode's parent has children");
        siblings.remove(id, node.name(), hash);
        if siblings.by_name.is_empty() {
            let Self { by_parent, hasher } = self;
            let is_parent = |(id, _): &(NodeId, _)| *id == node.parent;
            by_parent
                .remove(hasher.hash_one(node.parent), is_parent, |(id, _)| hasher.hash_one(id));
        }
    }

    /// Adds `change` to the count of descendants of each of `parents`, which must all have
    /// children.
    pub fn count_descendants(&mut self, parents: impl IntoIterator<Item = NodeId>, change: i32) {
        for parent in parents {
            let children = self.of_mut(parent).expect("an ancestor has children");
            children.descendants = children.descendants.wrapping_add_signed(change);
        }
    }

    /// Takes `removed` znodes off the count of `parent` alone. If its last child went, so did its
    /// count.
    pub fn discount_descendants(&mut self, parent: NodeId, removed: u32) {
        if let Some(children) = self.of_mut(parent) {
            children.descendants = children.descendants.wrapping_sub(removed);
        }
    }

    fn of_mut(&mut self, parent: NodeId) -> Option<&mut Children> {
        let found = self.by_parent.find_mut(self.hasher.hash_one(parent), |(id, _)| *id == parent);
        found.map(|(_, children)| &mut **children)
    }

    fn hash(&self, name: &[u8]) -> NameHash {
        NameHash(self.hasher.hash_one(name) as u32)
    }
}

impl Children {
    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> {
        self.by_name.iter().map(|(_, id)| *id)
    }

    fn insert(&mut self, id: NodeId, name: &[u8], hash: NameHash) {
        self.by_name.insert(hash.spread(), (hash, id), |(hash, _)| hash.spread());
        self.name_bytes += name.len();
        if let Some(contender) = Contender::parse(name) {
            self.queue.insert(id.0, contender);
        }
    }

    fn remove(&mut self, id: NodeId, name: &[u8], hash: NameHash) {
        let removed = self.by_name.remove(
            hash.spread(),
            |&(_, other)| other == id,
            |(hash, _)| hash.spread(),
        );
        assert!(removed.is_some(), "a znode is among its parent's children");
        self.name_bytes -= name.len();
        if let Some(contender) = Contender::parse(name) {
            let was_queued = self.queue.remove(id.0, contender);
            assert!(was_queued, "every contender is in its parent's queue");
        }
    }
}

impl NameHash {
    /// Widens the hash to 64 bits, because the table takes a bucket from the low bits and a tag
    /// from the high ones.
    fn spread(self) -> u64 {
        /// 2^64 divided by the golden ratio, as in Fibonacci hashing.
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        u64::from(self.0).wrapping_mul(MULTIPLIER)
    }
}
