//! Stores the znodes in copy-on-write pages, so that a snapshot costs one pointer for each page.

use std::ops::Index;
use std::sync::Arc;

use super::node::{Node, NodeId};

/// The size of a page's allocation, which includes the two reference counts of its [`Arc`]. Pages
/// are small, because one command can change tens of thousands that a snapshot shares.
const PAGE_BYTES: usize = 4 << 10;
const PAGE_NODES: usize = (PAGE_BYTES - 2 * size_of::<usize>()) / size_of::<Option<Node>>();

type Page = [Option<Node>; PAGE_NODES];

#[derive(Clone, Default)]
pub struct Pages(Vec<Arc<Page>>);

impl Pages {
    /// The number of slots. Every id below this has one.
    pub fn capacity(&self) -> u32 {
        (self.0.len() * PAGE_NODES) as u32
    }

    /// The number of pages.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.0.get(id.index() / PAGE_NODES)?[id.index() % PAGE_NODES].as_ref()
    }

    /// The slot for a znode. Its page is added if it is missing, and copied if a snapshot shares
    /// it.
    pub fn slot(&mut self, id: NodeId) -> &mut Option<Node> {
        if self.capacity() <= id.0 {
            self.0.resize(id.index() / PAGE_NODES + 1, Arc::new([const { None }; PAGE_NODES]));
        }
        &mut Arc::make_mut(&mut self.0[id.index() / PAGE_NODES])[id.index() % PAGE_NODES]
    }

    /// Every znode, by id.
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        (0..self.capacity()).map(NodeId).filter_map(|id| Some((id, self.get(id)?)))
    }

    /// The znode itself, then its parent, and so on up to the root. In a tree that is still being
    /// loaded, this ends early at a missing znode, and never ends if the parents form a cycle.
    pub fn lineage(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| match id {
            NodeId::ROOT => None,
            id => self.get(id).map(|node| node.parent),
        })
    }

    pub fn path(&self, id: NodeId) -> String {
        let below_root = self.lineage(id).take_while(|id| *id != NodeId::ROOT);
        let mut names =
            Vec::from_iter(below_root.map(|id| String::from_utf8_lossy(self[id].name())));
        names.reverse();
        format!("/{}", names.join("/"))
    }
}

impl Index<NodeId> for Pages {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        self.get(id).expect("the indexes name only znodes that exist")
    }
}
