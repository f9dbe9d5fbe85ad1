//! Indexes the znodes that the server deletes by itself, so that neither the end of a session nor
//! the reaper has to search the tree.

use std::collections::BTreeSet;

use foldhash::HashMap;
use paddock_proto::{SessionId, Zxid};

use super::node::{Kind, Meta, NodeId};

/// A znode's place in the reaper's order: when it is due, and then its czxid. Only znodes that one
/// command created can tie, and the order of the others is the same on every member.
pub type Due<T> = (T, Zxid);

#[derive(Default)]
pub struct Lifetimes {
    /// The ephemeral znodes, by owner.
    pub ephemerals: BTreeSet<(SessionId, NodeId)>,
    /// The total [weight](super::Tree::weight) of each owner's ephemeral znodes. A weight depends
    /// on a znode's ancestors, so the tree keeps this up to date.
    pub ephemeral_weights: HashMap<SessionId, usize>,
    /// The containers and implicit parents that have lost their last child, by the zxid of that
    /// loss.
    pub empty_containers: BTreeSet<(Due<Zxid>, NodeId)>,
    /// The TTL znodes that have no children, by the wall-clock time at which each is due.
    pub expiring: BTreeSet<(Due<i64>, NodeId)>,
}

impl Lifetimes {
    /// Adds a znode to the index for its kind, if it belongs in one. `has_children` costs a lookup,
    /// so it is called only for the kinds that depend on it.
    #[inline]
    pub fn insert(&mut self, id: NodeId, meta: &Meta, has_children: impl FnOnce() -> bool) {
        match meta.kind {
            Kind::Persistent | Kind::UnfairQueue => {}
            Kind::Ephemeral(owner) => {
                self.ephemerals.insert((owner, id));
            }
            Kind::Container | Kind::ImplicitParent => {
                // As in ZooKeeper, a container that has never had a child stays.
                if meta.children_created > 0 && !has_children() {
                    self.empty_containers.insert(((meta.pzxid, meta.czxid), id));
                }
            }
            Kind::Ttl { millis } => {
                if !has_children() {
                    self.expiring.insert(((meta.mtime.saturating_add(millis), meta.czxid), id));
                }
            }
        }
    }

    /// Removes a znode from any index that has it. `meta` must be as it was when the znode was
    /// inserted.
    #[inline]
    pub fn remove(&mut self, id: NodeId, meta: &Meta) {
        match meta.kind {
            Kind::Persistent | Kind::UnfairQueue => {}
            Kind::Ephemeral(owner) => {
                let was_indexed = self.ephemerals.remove(&(owner, id));
                assert!(was_indexed, "every ephemeral znode is indexed under its owner");
            }
            Kind::Container | Kind::ImplicitParent => {
                self.empty_containers.remove(&((meta.pzxid, meta.czxid), id));
            }
            Kind::Ttl { millis } => {
                self.expiring.remove(&((meta.mtime.saturating_add(millis), meta.czxid), id));
            }
        }
    }
}
