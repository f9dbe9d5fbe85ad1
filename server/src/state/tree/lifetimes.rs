//! Indexes the znodes that the server deletes by itself, so that neither the end of a session nor
//! the reaper has to search the tree.

use std::collections::BTreeSet;

use paddock_proto::{SessionId, Zxid};

use super::node::{Kind, Meta, NodeId};

#[derive(Default)]
pub struct Lifetimes {
    /// The ephemeral znodes, by owner.
    pub ephemerals: BTreeSet<(SessionId, NodeId)>,
    /// The containers and implicit parents that have lost their last child, by the zxid of that
    /// loss.
    pub empty_containers: BTreeSet<(Zxid, NodeId)>,
    /// The TTL znodes that have no children, by the wall-clock time at which each is due.
    pub expiring: BTreeSet<(i64, NodeId)>,
}

impl Lifetimes {
    /// Adds a znode to the index for its kind, if it belongs in one. `has_children` costs a lookup,
    /// so it is called only for the kinds that depend on it.
    #[inline]
    pub fn insert(&mut self, id: NodeId, meta: &Meta, has_children: impl FnOnce() -> bool) {
        match meta.kind {
            Kind::Persistent => {}
            Kind::Ephemeral(owner) => {
                self.ephemerals.insert((owner, id));
            }
            Kind::Container | Kind::ImplicitParent => {
                // As in ZooKeeper, a container that has never had a child stays.
                if meta.children_created > 0 && !has_children() {
                    self.empty_containers.insert((meta.pzxid, id));
                }
            }
            Kind::Ttl { millis } => {
                if !has_children() {
                    self.expiring.insert((meta.mtime.saturating_add(millis), id));
                }
            }
        }
    }

    /// Removes a znode from any index that has it. `meta` must be as it was when the znode was
    /// inserted.
    #[inline]
    pub fn remove(&mut self, id: NodeId, meta: &Meta) {
        match meta.kind {
            Kind::Persistent => {}
            Kind::Ephemeral(owner) => {
                let was_indexed = self.ephemerals.remove(&(owner, id));
                assert!(was_indexed, "every ephemeral znode is indexed under its owner");
            }
            Kind::Container | Kind::ImplicitParent => {
                self.empty_containers.remove(&(meta.pzxid, id));
            }
            Kind::Ttl { millis } => {
                self.expiring.remove(&(meta.mtime.saturating_add(millis), id));
            }
        }
    }
}
