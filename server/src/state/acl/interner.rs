//! Keeps one copy of each distinct ACL, because most znodes have the same one.
//!
//! Two znodes of a tree have equal ACLs exactly if they share a copy, so comparing pointers is
//! enough. The table's references are weak. A list is freed with its last user, whether that is a
//! znode, a snapshot or a refused write.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use foldhash::fast::RandomState;
use paddock_proto::Acl;

use super::list::AccessList;
use crate::sharded::ShardedTable;

#[derive(Default)]
pub struct Interner {
    /// Each list, with the hash of its entries.
    slots: ShardedTable<(u64, Weak<AccessList>)>,
    hasher: RandomState,
}

impl Interner {
    /// Returns the shared copy of the list with these entries, and makes it if there is none.
    pub fn intern(&mut self, entries: &[Acl]) -> Arc<AccessList> {
        let hash = self.hasher.hash_one(entries);
        let slots = self.slots.shard(hash).iter_hash(hash);
        let mut candidates = slots.filter_map(|(_, list)| list.upgrade());
        if let Some(list) = candidates.find(|list| list.entries() == entries) {
            return list;
        }
        self.slots.prune_if_full(hash, |(_, list)| list.strong_count() > 0, |(hash, _)| *hash);
        let list = Arc::new(AccessList::new(entries));
        let slot = (hash, Arc::downgrade(&list));
        // Reuse a freed slot, or else a list that keeps coming and going would pile up slots under
        // one hash.
        match self.slots.find_mut(hash, |(_, list)| list.strong_count() == 0) {
            Some(freed) if freed.0 == hash => *freed = slot,
            _ => {
                self.slots.insert(hash, slot, |(hash, _)| *hash);
            }
        }
        list
    }
}
