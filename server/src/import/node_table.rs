//! ZooKeeper's znodes by path, with their digest kept up to date through every change.
//!
//! Until replay is over a znode may lack its parent, so this is a sorted map and not a tree.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use paddock_proto::Acl;

use super::digest::{self, PartialCrc, TreeDigest};
use crate::state::Meta;

pub struct Node {
    pub data: Option<Box<[u8]>>,
    /// The ACL can be missing until replay sets it. ZooKeeper writes a snapshot's table of ACLs
    /// before its znodes, so the table lacks the ACLs that were made in between.
    pub acl: Option<Arc<[Acl]>>,
    pub meta: Meta,
}

#[derive(Default)]
pub struct NodeTable {
    by_path: BTreeMap<Box<str>, Entry>,
    /// The digest of `by_path`.
    digest: TreeDigest,
}

struct Entry {
    node: Node,
    /// This is `None` if the digest does not cover the znode.
    crc: Option<PartialCrc>,
}

impl NodeTable {
    pub fn digest(&self) -> TreeDigest {
        self.digest
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        self.by_path.get(path).map(|entry| &entry.node)
    }

    pub fn has_children(&self, path: &str) -> bool {
        let prefix = [path, "/"].concat();
        let mut later = self.by_path.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        later.next().is_some_and(|(next, _)| next.starts_with(&prefix))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.by_path.iter().map(|(path, entry)| (&**path, &entry.node))
    }

    /// The znodes by path, so that each parent comes before its children.
    pub fn into_sorted(self) -> impl Iterator<Item = (Box<str>, Node)> {
        self.by_path.into_iter().map(|(path, entry)| (path, entry.node))
    }

    /// Adds a znode, and returns the one that it replaces.
    pub fn insert(&mut self, path: &str, node: Node) -> Option<Node> {
        let entry = Entry { crc: crc_of(path, node.data.as_deref()), node };
        entry.add_to(&mut self.digest);
        let replaced = self.by_path.insert(path.into(), entry)?;
        replaced.remove_from(&mut self.digest);
        Some(replaced.node)
    }

    pub fn remove(&mut self, path: &str) -> Option<Node> {
        let removed = self.by_path.remove(path)?;
        removed.remove_from(&mut self.digest);
        Some(removed.node)
    }

    /// Changes anything about a znode but its data. Returns the old stat, if the znode exists.
    pub fn update(&mut self, path: &str, change: impl FnOnce(&mut Node)) -> Option<Meta> {
        self.update_entry(path, |entry| change(&mut entry.node))
    }

    /// Sets a znode's data and changes its stat. Returns the old stat, if the znode exists.
    pub fn set_data(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        change: impl FnOnce(&mut Meta),
    ) -> Option<Meta> {
        self.update_entry(path, |entry| {
            entry.node.data = data.map(Box::from);
            entry.crc = crc_of(path, data);
            change(&mut entry.node.meta);
        })
    }

    fn update_entry(&mut self, path: &str, change: impl FnOnce(&mut Entry)) -> Option<Meta> {
        let entry = self.by_path.get_mut(path)?;
        let before = entry.node.meta;
        entry.remove_from(&mut self.digest);
        change(entry);
        entry.add_to(&mut self.digest);
        Some(before)
    }
}

impl Entry {
    fn add_to(&self, digest: &mut TreeDigest) {
        if let Some(crc) = self.crc {
            digest.add(crc, &self.node.meta);
        }
    }

    fn remove_from(&self, digest: &mut TreeDigest) {
        if let Some(crc) = self.crc {
            digest.remove(crc, &self.node.meta);
        }
    }
}

fn crc_of(path: &str, data: Option<&[u8]>) -> Option<PartialCrc> {
    digest::covers(path).then(|| PartialCrc::new(path, data))
}
