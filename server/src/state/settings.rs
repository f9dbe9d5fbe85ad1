//! What the members agree on besides the tree and the sessions.

use paddock_proto::{ClusterId, Password};
use serde::{Deserialize, Serialize};

/// The response to a handshake lists all the predecessors, and must stay short.
const MAX_PREDECESSORS: usize = 32;

/// The cluster settings. The leader sets them through the log when it initialises the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterSettings {
    /// The administrator's credential. A cluster serves nobody until its leader has generated one.
    pub token: Option<Password>,
    /// How long the sessions of the cluster that this one replaces could last. It is set only
    /// between a restore or an import and the initialisation, which waits that long.
    pub old_leases_ms: Option<u32>,
    /// The limit on the size of the tree. Every member must refuse the same writes, so the leader's
    /// setting is replicated and the others' are ignored.
    pub max_tree_bytes: Option<usize>,
}

/// What a restored or imported cluster knows about the clusters that it replaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Predecessors {
    /// Their ids, oldest first. A client of any of them may move to this cluster.
    pub clusters: Vec<ClusterId>,
    /// Whether it is certain that no old lease is longer than [`ClusterSettings::old_leases_ms`]. A
    /// restore cannot be certain, because sessions may have been opened after the backup was taken.
    pub are_leases_known: bool,
}

impl Predecessors {
    /// Adds the newest predecessor, and forgets the oldest ones if there are too many.
    pub fn add(&mut self, cluster: ClusterId) {
        self.clusters.push(cluster);
        let excess = self.clusters.len().saturating_sub(MAX_PREDECESSORS);
        self.clusters.drain(..excess);
    }
}
