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

    pub fn queue_front(&self, permits: u32) -> QueueFront {
        let permits = permits as usize;
        QueueFront {
            all: self.queue_from(0).take(permits + 1).map(|(number, _)| number).collect(),
            exclusive: self.exclusive.iter().take(permits).map(|(number, _)| *number).collect(),
        }
    }

    fn queue(&mut self, contender: Contender) -> &mut BTreeSet<(u64, NodeId)> {
        if contender.shared { &mut self.shared } else { &mut self.exclusive }
    }
}

/// The first numbers in a queue: enough to tell who has their turn, up to some number of permits.
///
/// Counting [`Children::blockers`] takes a step for each permit. This takes them once for all waiters.
pub struct QueueFront {
    all: Vec<u64>,
    exclusive: Vec<u64>,
}

impl QueueFront {
    /// Whether fewer than `permits` others block a contender that is in the queue.
    pub fn has_turn(&self, contender: Contender, permits: u32) -> bool {
        assert!(permits > 0, "without permits nobody waits");
        let permits = permits as usize;
        // Only writers block a reader. Anyone blocks a writer, which is itself one of `all`.
        let one_too_many =
            if contender.shared { self.exclusive.get(permits - 1) } else { self.all.get(permits) };
        one_too_many.is_none_or(|number| *number > contender.number)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_front_of_a_queue_gives_the_turns_that_counting_blockers_does(
            queue in vec((0..8u64, any::<bool>()), 1..10),
            most_permits in 1..6u32,
        ) {
            let mut children = Children::default();
            for (id, (number, shared)) in (1..).zip(&queue) {
                let name = format!("{}{number:010}", if *shared { "__READ__" } else { "lock-" });
                children.insert(NameHash(id), name.as_bytes(), NodeId(id));
            }
            let front = children.queue_front(most_permits);
            for (id, (number, shared)) in (1..).zip(queue) {
                let contender = Contender { number, shared };
                let blockers = children.blockers(NodeId(id), contender).count() as u32;
                for permits in 1..=most_permits {
                    prop_assert_eq!(front.has_turn(contender, permits), blockers < permits);
                }
            }
        }
    }
}
