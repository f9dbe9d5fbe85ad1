//! A state that is built from elsewhere than the log, for a new cluster to start from.

use std::time::Duration;

use paddock_proto::{Acl, ClusterId, Zxid, path};

use super::node::{Contents, Meta, Node, NodeId};
use super::{Charter, ClusterVersion, State, first_zxid};

/// The old cluster may have gone on beyond the seed, and its clients have seen those zxids.
const ZXID_MARGIN: u64 = 1 << 32;

impl State {
    /// A state that has only the reserved nodes, and has come as far as `zxid`.
    pub fn at(zxid: Zxid) -> Self {
        Self { zxid, ..Self::default() }
    }

    /// Puts in a node exactly as it is given, at a valid path. It gives nothing if the parent is missing.
    pub fn graft(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        acl: &[Acl],
        meta: Meta,
    ) -> Option<()> {
        let acl = self.tree.intern(acl);
        if let Some(id) = self.tree.find(path) {
            self.tree.update(id, |node| {
                node.set_data(data);
                (node.acl, node.meta) = (acl, meta);
            });
        } else {
            let (parent, name) = path::split(path)?;
            let parent = self.tree.find(parent)?;
            self.tree.link(Node::new(parent, Contents::new(name.as_bytes(), data), acl, meta));
        }
        Some(())
    }

    /// The longest timeout that any session has had. Cluster version 1 kept no record of that.
    pub fn longest_timeout(&self) -> Option<Duration> {
        (self.version >= ClusterVersion::V2)
            .then(|| Duration::from_millis(self.longest_timeout_ms.into()))
    }

    /// Lets the clients of `cluster` move to the one that starts from this state.
    pub fn succeed(&mut self, cluster: ClusterId) {
        self.predecessors.add(cluster);
    }

    /// How long the new cluster stays closed. Unless the leases are `known` to be no longer, that is
    /// only the least.
    pub fn set_lease_wait(&mut self, wait: Duration, are_leases_known: bool) {
        self.charter.old_leases_ms = Some(wait.as_millis().try_into().unwrap_or(u32::MAX));
        self.predecessors.are_leases_known = are_leases_known;
    }

    /// The longest lease that this state knows of, counting those that it was itself waiting out.
    pub fn longest_lease(&self) -> Duration {
        let own = self.longest_timeout().unwrap_or_else(|| self.longest_live_timeout());
        own.max(Duration::from_millis(self.charter.old_leases_ms.unwrap_or(0).into()))
    }

    /// Ends every session, and forgets the credential. Returns how many ephemeral nodes went.
    pub fn leave_old_cluster(&mut self) -> usize {
        self.sessions.clear();
        self.reply_bytes = 0;
        self.longest_timeout_ms = 0;
        self.charter = Charter::default();
        let mut ephemerals = Vec::from_iter(self.tree.all_ephemerals().map(|(_, id)| id));
        ephemerals.retain(|id| *id != NodeId::ROOT && self.tree.child_count(*id) == 0);
        ephemerals.iter().for_each(|id| self.tree.remove(*id, self.zxid));
        ephemerals.len()
    }

    /// Moves on to zxids that no earlier cluster has used, even one that began from the same seed.
    ///
    /// The clock sees to that, so it alone counts unless it is behind the seed. Always adding the margin
    /// would make two restores in quick succession start at the same zxid.
    pub fn begin_new_cluster(&mut self, time_ms: i64) {
        let by_clock = Some(first_zxid(time_ms)).filter(|by_clock| *by_clock > self.zxid);
        self.zxid = by_clock.unwrap_or(Zxid(self.zxid.0.saturating_add(ZXID_MARGIN)));
    }
}
