//! The four znodes that every tree starts with, as in ZooKeeper.

use paddock_proto::{Acl, Permissions};

use super::indexed::Tree;
use super::node::{Contents, Meta, Node, NodeId};
use super::rebuild::Rebuilder;

/// The znode from which clients read the list of members.
pub const CONFIG_NODE: &str = "/zookeeper/config";

/// The znodes that every tree has, and that nobody may delete.
pub const RESERVED_PATHS: [&str; 4] = ["/", "/zookeeper", CONFIG_NODE, "/zookeeper/quota"];

impl Default for Tree {
    fn default() -> Self {
        let mut tree = Rebuilder::default();
        let open = tree.intern(&Acl::open());
        let read_only = tree.intern(&[Acl::anyone(Permissions::READ)]);
        let node = |parent, name: &str, acl, meta| {
            Node::new(parent, Contents::new(name.as_bytes(), Some(&[])), acl, meta)
        };
        let zookeeper = NodeId(1);
        // ZooKeeper's config znode starts with this ACL version.
        let config_meta = Meta { aversion: -1, ..Meta::default() };
        let nodes = [
            node(NodeId::ROOT, "", open.clone(), Meta::default()),
            node(NodeId::ROOT, "zookeeper", open.clone(), Meta::default()),
            node(zookeeper, "config", read_only, config_meta),
            node(zookeeper, "quota", open, Meta::default()),
        ];
        for (id, node) in (0..).zip(nodes) {
            tree.add(NodeId(id), node).expect("each reserved znode has an id of its own");
        }
        tree.finish().expect("the reserved znodes form a tree")
    }
}
