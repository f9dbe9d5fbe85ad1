//! One node's children: by name, and in queue order for those that are contenders.

use std::collections::BTreeSet;

use hashbrown::HashTable;
use paddock_proto::path::Contender;

use super::node::NodeId;

/// The hash of a child's name. The table keeps it, so growing never has to visit the nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NameHash(pub u32);

impl NameHash {
    /// The table takes its bucket from the low bits and its tag from the high ones.
    fn spread(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

#[derive(Default)]
pub struct Children {
    /// The children, their children, and so on.
    pub descendants: u32,
    by_name: HashTable<(NameHash, NodeId)>,
    exclusive: BTreeSet<(u64, NodeId)>,
    shared: BTreeSet<(u64, NodeId)>,
}

impl Children {
    pub fn ids(&self) -> impl ExactSizeIterator<Item = NodeId> {
        self.by_name.iter().map(|(_, id)| *id)
    }

    pub fn find(&self, hash: NameHash, is_named: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let found = self.by_name.find(hash.spread(), |&(other, id)| other == hash && is_named(id));
        found.map(|(_, id)| *id)
    }

    pub fn insert(&mut self, hash: NameHash, name: &[u8], id: NodeId) {
        self.by_name.insert_unique(hash.spread(), (hash, id), |(hash, _)| hash.spread());
        if let Some(contender) = Contender::parse(name) {
            self.queue(contender).insert((contender.number, id));
        }
    }

    pub fn remove(&mut self, hash: NameHash, name: &[u8], id: NodeId) {
        if let Ok(entry) = self.by_name.find_entry(hash.spread(), |&(_, other)| other == id) {
            entry.remove();
        }
        // A listing walks the whole table, so it must not stay large for a few children.
        if self.by_name.capacity() > 8 * self.by_name.len().max(8) {
            self.by_name.shrink_to(2 * self.by_name.len(), |(hash, _)| hash.spread());
        }
        if let Some(contender) = Contender::parse(name) {
            self.queue(contender).remove(&(contender.number, id));
        }
    }

    /// The other contenders that `id` must wait for, in no order. One with the same number counts:
    /// only a hand-made node can have it, and waiting is the safe guess.
    pub fn blockers(&self, id: NodeId, contender: Contender) -> impl Iterator<Item = NodeId> {
        let ahead = ..=(contender.number, NodeId::MAX);
        let readers = self.shared.range(ahead).take_while(move |_| !contender.shared);
        let blockers = self.exclusive.range(ahead).chain(readers);
        blockers.map(|(_, blocker)| *blocker).filter(move |blocker| *blocker != id)
    }

    /// The contenders whose numbers are at least this, in their order.
    pub fn queue_from(&self, number: u64) -> impl Iterator<Item = (u64, NodeId)> {
        let [mut exclusive, mut shared] = [&self.exclusive, &self.shared]
            .map(|queue| queue.range((number, NodeId::ROOT)..).peekable());
        std::iter::from_fn(move || match (exclusive.peek(), shared.peek()) {
            (Some(first), Some(other)) if other < first => shared.next().copied(),
            _ => exclusive.next().or_else(|| shared.next()).copied(),
        })
    }

    fn queue(&mut self, contender: Contender) -> &mut BTreeSet<(u64, NodeId)> {
        if contender.shared { &mut self.shared } else { &mut self.exclusive }
    }
}
