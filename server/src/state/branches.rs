//! Visits many leaves of the tree in the order of their paths, without building all of those paths.
//!
//! The end of a session and the reaper both delete many leaves in one command. Every member must
//! report them in the same order, and ids differ between members, so the order is that of the
//! paths. But a znode counts towards the tree's limit with its name and not its path, so the paths
//! together can be a hundred times larger than the tree. Here, memory and work grow only with the
//! number of the leaves and of their ancestors.

use std::cmp::Ordering;

use foldhash::HashMap;

use super::tree::{Kind, NodeId, Tree};

/// The part of a tree that leads from the root to some of its leaves.
pub struct Branches {
    /// For each ancestor of a leaf, those of its children that are a leaf or lead to one, in path
    /// order.
    below: HashMap<NodeId, Vec<NodeId>>,
}

pub struct Leaf<'a> {
    pub id: NodeId,
    pub path: &'a str,
    /// How many bytes at the start of `path` are known to be the same in the previous leaf's
    /// parent.
    pub shared_bytes: usize,
}

impl Branches {
    /// Finds the branches that lead to `leaves`, which must be distinct.
    pub fn to(leaves: impl Iterator<Item = NodeId>, tree: &Tree) -> Self {
        let mut below = HashMap::<NodeId, Vec<NodeId>>::default();
        for leaf in leaves {
            debug_assert_eq!(tree.child_count(leaf), 0);
            let mut id = leaf;
            while id != NodeId::ROOT {
                let parent = tree[id].parent;
                let siblings = below.entry(parent).or_default();
                siblings.push(id);
                // An earlier leaf has already led from this parent up to the root.
                if siblings.len() > 1 {
                    break;
                }
                id = parent;
            }
        }
        for siblings in below.values_mut() {
            siblings.sort_unstable_by(|a, b| path_order(tree, *a, *b));
        }
        Self { below }
    }

    /// The children of `id` that are on the branches. A leaf has none.
    pub fn below(&self, id: NodeId) -> &[NodeId] {
        self.below.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The leaves' ancestors that are of this kind, in the order of their paths.
    pub fn ancestors_of_kind(&self, tree: &Tree, kind: Kind) -> Vec<NodeId> {
        let mut found = Vec::new();
        let mut unvisited = vec![NodeId::ROOT];
        while let Some(id) = unvisited.pop() {
            if tree[id].meta.kind == kind {
                found.push(id);
            }
            unvisited.extend(self.below(id).iter().rev().filter(|id| self.below.contains_key(id)));
        }
        found
    }

    /// Visits the leaves in the order of their paths.
    pub fn for_each_leaf(&self, tree: &Tree, mut visit: impl FnMut(Leaf<'_>)) {
        self.descend(tree, NodeId::ROOT, &mut String::new(), 0, &mut visit);
    }

    /// Visits the leaves below `parent`, whose path is in `path`. The limit on a path's depth
    /// bounds the recursion.
    fn descend(
        &self,
        tree: &Tree,
        parent: NodeId,
        path: &mut String,
        mut shared_bytes: usize,
        visit: &mut impl FnMut(Leaf<'_>),
    ) {
        let parent_bytes = path.len();
        for &id in self.below(parent) {
            path.push('/');
            path.push_str(&String::from_utf8_lossy(tree[id].name()));
            if self.below(id).is_empty() {
                visit(Leaf { id, path, shared_bytes });
            } else {
                self.descend(tree, id, path, shared_bytes, visit);
            }
            path.truncate(parent_bytes);
            shared_bytes = parent_bytes;
        }
    }
}

/// Orders two siblings as the paths of their leaves are ordered. That is not the order of their
/// names: `/a-b` comes before `/a/x`.
fn path_order(tree: &Tree, a: NodeId, b: NodeId) -> Ordering {
    let common = tree[a].name().len().min(tree[b].name().len());
    let start = |id: NodeId| &tree[id].name()[..common];
    let next_byte = |id: NodeId| {
        let in_name = tree[id].name().get(common).copied();
        in_name.or_else(|| (tree.child_count(id) > 0).then_some(b'/'))
    };
    start(a).cmp(start(b)).then_with(|| next_byte(a).cmp(&next_byte(b)))
}
