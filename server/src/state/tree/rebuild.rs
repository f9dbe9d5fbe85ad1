//! Makes a tree from stored znodes, which may come in any order.
//!
//! Each znode is indexed as it arrives, while it is still in the processor's cache. The work that
//! needs the whole tree is done at the end, once for each parent. The znodes come from a file, so a
//! shape that is not a tree is an error and not a panic.

use std::sync::Arc;

use paddock_proto::{Acl, path};

use super::indexed::Tree;
use super::node::{Node, NodeId};
use crate::state::acl::AccessList;

/// No parent has had this many children. A stat doubles the count, which must not overflow.
const CHILDREN_CREATED_LIMIT: u64 = 1 << 62;

/// The records passed their checksums, but do not describe a state.
#[derive(Debug, thiserror::Error)]
#[error("its nodes do not form a tree")]
pub struct NotATree;

/// A tree that is still being loaded, and whose indexes are not yet complete.
pub struct Rebuilder(Tree);

impl Default for Rebuilder {
    fn default() -> Self {
        Self(Tree::without_root())
    }
}

impl Rebuilder {
    pub fn intern(&mut self, entries: &[Acl]) -> Arc<AccessList> {
        self.0.intern(entries)
    }

    pub fn add(&mut self, id: NodeId, node: Node) -> Result<(), NotATree> {
        let Self(tree) = self;
        let is_sound = id < NodeId::LIMIT
            && (id != NodeId::ROOT || node.parent == NodeId::ROOT)
            && node.meta.children_created < CHILDREN_CREATED_LIMIT;
        if !is_sound {
            return Err(NotATree);
        }
        let slot = tree.pages.slot(id);
        if slot.is_some() {
            return Err(NotATree);
        }
        let node = slot.insert(node);
        if id != NodeId::ROOT {
            tree.children.insert(id, node);
        }
        tree.add_to_indexes(id);
        Ok(())
    }

    pub fn finish(self) -> Result<Tree, NotATree> {
        let Self(mut tree) = self;
        if tree.pages.get(NodeId::ROOT).is_none() {
            return Err(NotATree);
        }
        let parents: Vec<_> = tree.children.parents().collect();
        for parent in parents {
            // This finds a missing ancestor, a cycle, and a path that is too deep.
            let reaches_root =
                tree.pages.lineage(parent).take(path::MAX_DEPTH).any(|id| id == NodeId::ROOT);
            if !reaches_root {
                return Err(NotATree);
            }
            let child_count = tree.child_count(parent) as i32;
            tree.children.count_descendants(tree.pages.lineage(parent), child_count);
            // A parent that arrived before its children was indexed as childless.
            tree.remove_from_indexes(parent);
            tree.add_to_indexes(parent);
        }
        let ephemerals: Vec<_> = tree.all_ephemerals().collect();
        for (_, id) in ephemerals {
            tree.add_weight(id);
        }
        let ids = (0..tree.pages.capacity()).map(NodeId);
        tree.free = ids.rev().filter(|id| tree.pages.get(*id).is_none()).collect();
        Ok(tree)
    }
}
