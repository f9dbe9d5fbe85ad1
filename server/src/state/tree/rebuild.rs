//! Makes a tree from stored nodes, which may come in any order.
//!
//! Each node is indexed as it arrives, while it is still in the processor's cache. What needs the
//! whole tree is then done once for each parent.

use std::sync::Arc;

use paddock_proto::{Acl, Permissions, path};

use super::Tree;
use crate::state::acl::AccessList;
use crate::state::node::{Contents, Meta, Node, NodeId};

/// The records passed their checksums, but are not those of a state.
#[derive(Debug, thiserror::Error)]
#[error("its nodes do not form a tree")]
pub struct NotATree;

pub struct Rebuilder(Tree);

impl Default for Rebuilder {
    fn default() -> Self {
        let (pages, free, children, ephemerals, empty_containers, expiring, acls, hasher) =
            Default::default();
        Self(Tree {
            pages,
            free,
            children,
            ephemerals,
            empty_containers,
            expiring,
            acls,
            hasher,
            bytes: 0,
            uncounted: 0,
            journal: None,
        })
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
            && node.meta.children_created < 1 << 62;
        if !is_sound || tree.pages.slot(id).replace(node).is_some() {
            return Err(NotATree);
        }
        if id != NodeId::ROOT {
            tree.join_parent(id);
        }
        tree.enter(id);
        Ok(())
    }

    pub fn finish(self) -> Result<Tree, NotATree> {
        let Self(mut tree) = self;
        tree.pages.get(NodeId::ROOT).ok_or(NotATree)?;
        for parent in Vec::from_iter(tree.children.keys().copied()) {
            if !tree.pages.lineage(parent).take(path::MAX_DEPTH).any(|id| id == NodeId::ROOT) {
                return Err(NotATree);
            }
            tree.count_descendants(parent, tree.child_count(parent) as i32);
            // It may have come before its children, and been taken for childless.
            tree.leave(parent);
            tree.enter(parent);
        }
        let ids = (0..tree.pages.capacity()).map(NodeId);
        tree.free = ids.rev().filter(|id| tree.pages.get(*id).is_none()).collect();
        Ok(tree)
    }
}

impl Default for Tree {
    fn default() -> Self {
        let mut tree = Rebuilder::default();
        let open = tree.intern(&Acl::open());
        let read_only = tree.intern(&[Acl::anyone(Permissions::READ)]);
        let reserved = [
            (0, 0, "", &open, 0),
            (1, 0, "zookeeper", &open, 0),
            (2, 1, "config", &read_only, -1),
            (3, 1, "quota", &open, 0),
        ];
        let added = reserved.into_iter().try_for_each(|(id, parent, name, acl, aversion)| {
            let (contents, meta) =
                (Contents::new(name.as_bytes(), Some(&[])), Meta { aversion, ..Meta::default() });
            tree.add(NodeId(id), Node::new(NodeId(parent), contents, acl.clone(), meta))
        });
        added.and_then(|()| tree.finish()).expect("the reserved nodes form a tree")
    }
}
