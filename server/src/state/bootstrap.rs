//! Prepares the state in a bootstrap snapshot, which a new cluster starts from after an import, a
//! restore or a recovery.
//!
//! These are the only changes to a state that do not come through the log. They are safe because no
//! cluster runs on the state yet: one member prepares it, and Raft sends it to the others as a
//! snapshot.

use std::time::Duration;

use paddock_platform::planted_bug;
use paddock_proto::{Acl, ClusterId, Zxid, path};

use super::locks::Locks;
use super::machine::{State, first_zxid};
use super::settings::ClusterSettings;
use super::tree::{Contents, Kind, Meta, Node, NodeId};
use super::version::ClusterVersion;

/// How many zxids a new cluster skips if it cannot go by the clock. The old cluster may have gone
/// on beyond the bootstrap snapshot, and its clients have seen those zxids.
const ZXID_MARGIN: u64 = 1 << 32;

/// A znode was not inserted, because the tree lacks its parent.
pub struct MissingParent;

impl State {
    /// Makes a state at `zxid` that has only the reserved znodes.
    pub fn at(zxid: Zxid) -> Self {
        Self { zxid, ..Self::default() }
    }

    /// Inserts or replaces a znode exactly as it is given. No rule is checked, and the parent's
    /// stat is left alone. The path must be valid.
    pub fn insert(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        acl: &[Acl],
        meta: Meta,
    ) -> Result<(), MissingParent> {
        let acl = self.tree.intern(acl);
        if let Some(id) = self.tree.find(path) {
            self.tree.update(id, |node| {
                node.set_data(data);
                node.acl = acl;
                node.meta = meta;
            });
        } else {
            let (parent_path, name) = path::split(path).expect("a valid path has a slash");
            let parent = self.tree.find(parent_path).ok_or(MissingParent)?;
            self.tree.link(Node::new(parent, Contents::new(name.as_bytes(), data), acl, meta));
        }
        Ok(())
    }

    /// The longest timeout that any session has had. Cluster version 1 kept no record of that.
    pub fn longest_timeout(&self) -> Option<Duration> {
        (self.version >= ClusterVersion::V2)
            .then(|| Duration::from_millis(self.longest_timeout_ms.into()))
    }

    /// The longest lease that this state knows of. That includes the leases of an even older
    /// cluster, if this one was still waiting for them to lapse.
    pub fn longest_lease(&self) -> Duration {
        let own = self.longest_timeout().unwrap_or_else(|| self.longest_open_timeout());
        let inherited = Duration::from_millis(self.settings.old_leases_ms.unwrap_or(0).into());
        own.max(inherited)
    }

    /// Records `cluster` as a predecessor, so that its clients may move to the new cluster.
    pub fn add_predecessor(&mut self, cluster: ClusterId) {
        self.predecessors.add(cluster);
    }

    /// Sets how long the new cluster stays closed, so that the old cluster's locks can lapse.
    /// Unless `are_leases_known`, an old lease may be longer and `wait` is only a minimum.
    pub fn set_lease_wait(&mut self, wait: Duration, are_leases_known: bool) {
        self.settings.old_leases_ms = Some(wait.as_millis().try_into().unwrap_or(u32::MAX));
        self.predecessors.are_leases_known = are_leases_known;
    }

    /// Ends every session and forgets the cluster settings, the administrator's credential
    /// included. Returns how many ephemeral znodes were deleted.
    pub fn leave_old_cluster(&mut self) -> usize {
        self.sessions.clear();
        self.locks = Locks::default();
        self.all_reply_bytes = 0;
        self.longest_timeout_ms = 0;
        self.settings = ClusterSettings::default();
        // The state came from a file, which could mark the root or a parent as ephemeral.
        let is_leaf = |id: &NodeId| *id != NodeId::ROOT && self.tree.child_count(*id) == 0;
        let ephemerals: Vec<_> =
            self.tree.all_ephemerals().map(|(_, id)| id).filter(is_leaf).collect();
        for &id in &ephemerals {
            let parent = self.tree[id].parent;
            self.tree.remove(id, self.zxid);
            let is_queue =
                parent != NodeId::ROOT && self.tree[parent].meta.kind == Kind::UnfairQueue;
            if is_queue && self.tree.child_count(parent) == 0 {
                self.tree.remove(parent, self.zxid);
            }
        }
        ephemerals.len()
    }

    /// Moves on to zxids that no earlier cluster has used, not even one that began from the same
    /// bootstrap snapshot.
    ///
    /// The clock ensures that, so the margin is used only if the clock is behind the snapshot.
    /// Always adding the margin would make two restores in quick succession start at the same zxid.
    pub fn begin_new_cluster(&mut self, time_ms: i64) {
        planted_bug!(RestoreReusesZxids => return);
        let by_clock = first_zxid(time_ms);
        let by_margin = Zxid(self.zxid.0.saturating_add(ZXID_MARGIN));
        self.zxid = if by_clock > self.zxid { by_clock } else { by_margin };
    }
}
