//! A state that is built from elsewhere than the log, for a new cluster to start from.

use paddock_proto::{Acl, Zxid, path};

use super::node::{Meta, Node};
use super::{State, first_zxid};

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
            self.tree.link(Node::new(parent, name.as_bytes(), data, acl, meta));
        }
        Some(())
    }

    /// Moves on to zxids that no earlier cluster has used, even one that began from the same seed.
    pub fn begin_new_cluster(&mut self, time_ms: i64) {
        self.zxid = Zxid(self.zxid.0.saturating_add(ZXID_MARGIN)).max(first_zxid(time_ms));
    }
}
