//! The weight of a znode, which limits how many znodes the server deletes in one command.
//!
//! Deleting a znode visits its ancestors, and reporting that to watchers reads its whole path. So a
//! znode with a deep or long path weighs more. Results of commands depend on these weights, so a
//! change to them needs a new cluster version.

use paddock_proto::SessionId;

use super::indexed::Tree;
use super::node::{Kind, NodeId};

const SEGMENTS_PER_WEIGHT: usize = 4;
const PATH_BYTES_PER_WEIGHT: usize = 256;

impl Tree {
    /// A znode weighs one, and one more for each full run of segments or bytes in its path.
    pub fn weight(&self, id: NodeId) -> usize {
        let mut segments = 0;
        let mut bytes = 0;
        for id in self.pages.lineage(id).take_while(|id| *id != NodeId::ROOT) {
            segments += 1;
            bytes += "/".len() + self[id].name().len();
        }
        1 + segments / SEGMENTS_PER_WEIGHT + bytes / PATH_BYTES_PER_WEIGHT
    }

    /// The total weight of a session's ephemeral znodes.
    pub fn ephemeral_weight(&self, session: SessionId) -> usize {
        self.lifetimes.ephemeral_weights.get(&session).copied().unwrap_or(0)
    }

    /// Takes znodes until they weigh `max_weight`, and then any that have the same key as the last.
    /// So the result does not depend on the order of znodes with equal keys.
    pub fn take_by_weight<K: Copy + PartialEq>(
        &self,
        nodes: impl Iterator<Item = (K, NodeId)>,
        max_weight: usize,
    ) -> impl Iterator<Item = (K, NodeId)> {
        let mut weight = 0;
        let mut last_key = None;
        nodes.take_while(move |&(key, id)| {
            if weight < max_weight {
                weight += self.weight(id);
                last_key = Some(key);
            }
            last_key == Some(key)
        })
    }

    /// Adds a znode to its owner's total, if it is ephemeral.
    pub(super) fn add_weight(&mut self, id: NodeId) {
        let Kind::Ephemeral(owner) = self[id].meta.kind else { return };
        let weight = self.weight(id);
        *self.lifetimes.ephemeral_weights.entry(owner).or_default() += weight;
    }

    pub(super) fn subtract_weight(&mut self, id: NodeId) {
        let Kind::Ephemeral(owner) = self[id].meta.kind else { return };
        let left = self.ephemeral_weight(owner).checked_sub(self.weight(id));
        match left.expect("every ephemeral znode counts towards its owner's total") {
            0 => self.lifetimes.ephemeral_weights.remove(&owner),
            left => self.lifetimes.ephemeral_weights.insert(owner, left),
        };
    }
}
