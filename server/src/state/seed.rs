//! A state that is built from elsewhere than the log, for a new cluster to start from.

use std::time::Duration;

use paddock_proto::{Acl, Zxid, path};

use super::node::{Contents, Meta, Node, NodeId};
use super::{Charter, State, first_zxid};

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

    /// Ends every session, and leaves word that the new cluster must wait until their leases are over.
    /// Returns how many ephemeral nodes went.
    pub fn leave_old_cluster(&mut self, longest_timeout: Duration) -> usize {
        let timeouts = self.sessions.drain().map(|(_, session)| session.timeout());
        let longest = timeouts.fold(longest_timeout, Duration::max).as_millis();
        let old_leases_ms =
            self.charter.old_leases_ms.max(Some(longest.try_into().unwrap_or(u32::MAX)));
        (self.charter, self.reply_bytes) = (Charter { old_leases_ms, ..Charter::default() }, 0);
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
