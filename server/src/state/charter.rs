//! What the members agree on besides the tree and the sessions.

use paddock_proto::{ClusterId, Password};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    /// The generated administrator's credential. A cluster serves nobody until its leader has drawn one.
    pub token: Option<Password>,
    /// In a restored cluster that has not yet served, how long the old one's sessions could last.
    pub old_leases_ms: Option<u32>,
    /// It is the leader's setting, since every member must refuse the same writes.
    pub max_tree_bytes: Option<usize>,
}

/// What a restored or imported cluster knows of those that it replaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Predecessors {
    /// Oldest first. Their clients may move to this cluster.
    pub clusters: Vec<ClusterId>,
    /// Whether no lease can be longer than [`Charter::old_leases_ms`]. A backup cannot tell, because
    /// sessions were opened after it.
    pub are_leases_known: bool,
}

impl Predecessors {
    /// They all go into the response to a handshake, which is short.
    const MOST: usize = 32;

    pub fn add(&mut self, cluster: ClusterId) {
        self.clusters.push(cluster);
        self.clusters.drain(..self.clusters.len().saturating_sub(Self::MOST));
    }
}
