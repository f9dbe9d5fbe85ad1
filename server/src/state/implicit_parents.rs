//! What a create does to a parent that Paddock made by itself.
//!
//! An implicit parent is swept like a container, but nobody asked for that. So it stands in nobody's
//! way: whoever asks to create it gets the node that they would have got by coming first. Only states
//! at [`ClusterVersion::V2`] have such nodes, so no rule here changes what an older log replays to.

use std::sync::Arc;

use paddock_proto::{ErrorCode, EventKind, Permissions};

use super::acl::AccessList;
use super::transaction::{Transaction, next_version};
use super::{ClusterVersion, Kind, NodeId};

impl Transaction<'_> {
    /// The kind of a missing parent that is to go when it is empty.
    pub(super) fn temporary_parent_kind(&self) -> Kind {
        if self.version >= ClusterVersion::V2 { Kind::ImplicitParent } else { Kind::Container }
    }

    #[inline]
    pub(super) fn is_implicit(&self, id: NodeId) -> bool {
        self.tree[id].meta.kind == Kind::ImplicitParent
    }

    /// Whether the node or one of its ancestors is an implicit parent.
    pub(super) fn is_on_implicit_path(&self, id: NodeId) -> bool {
        self.tree.pages().lineage(id).any(|id| self.is_implicit(id))
    }

    /// Makes the node persistent if it is an implicit parent.
    #[inline]
    pub(super) fn keep(&mut self, id: NodeId) {
        if self.is_implicit(id) {
            self.tree.update(id, |node| node.meta.keep_if_implicit());
        }
    }

    /// Answers a create whose path is that of an implicit parent with children.
    pub(super) fn create_over(
        &mut self,
        id: NodeId,
        path: &str,
        data: &[u8],
        acl: Arc<AccessList>,
        kind: Kind,
    ) -> Result<(), ErrorCode> {
        // An ephemeral node cannot have children. Its client may wait for the path to be free, so the
        // parent must still go.
        if let Kind::Ephemeral(_) = kind {
            return Err(ErrorCode::NodeExists);
        }
        if !self.may_take_over(id, data, &acl) {
            self.reported_to_exist = Some(path.into());
            return Err(ErrorCode::NodeExists);
        }
        self.take_over(id, path, data, acl, kind)
    }

    /// Handles an implicit parent on the path of a create that asks for persistent parents.
    pub(super) fn create_through(
        &mut self,
        id: NodeId,
        path: &str,
        acl: &Arc<AccessList>,
    ) -> Result<(), ErrorCode> {
        let may_create = self.permit(self.tree[id].parent, Permissions::CREATE).is_ok();
        if may_create && self.may_take_over(id, &[], acl) {
            return self.take_over(id, path, &[], acl.clone(), Kind::Persistent);
        }
        self.keep(id);
        Ok(())
    }

    /// The node's ACL guards the contenders below it, so a create may change only what a setData or a
    /// setAcl could.
    fn may_take_over(&mut self, id: NodeId, data: &[u8], acl: &Arc<AccessList>) -> bool {
        let keeps_acl = Arc::ptr_eq(acl, &self.tree[id].acl);
        (data.is_empty() || self.permit(id, Permissions::WRITE).is_ok())
            && (keeps_acl || self.permit(id, Permissions::ADMIN).is_ok())
    }

    /// What changes gets a new version, or a conditional write could overwrite it unseen.
    fn take_over(
        &mut self,
        id: NodeId,
        path: &str,
        data: &[u8],
        acl: Arc<AccessList>,
        kind: Kind,
    ) -> Result<(), ErrorCode> {
        assert!(self.is_implicit(id), "only an implicit parent can be taken over");
        self.allow_growth(!data.is_empty() || acl.cost_bytes() > self.tree[id].acl.cost_bytes())?;
        self.tree.update(id, |node| {
            node.meta.kind = kind;
            // A time to live counts from here.
            node.meta.mtime = self.time_ms;
            if !data.is_empty() {
                node.set_data(Some(data));
                node.meta.version = next_version(node.meta.version);
                node.meta.mzxid = self.zxid;
            }
            if !Arc::ptr_eq(&acl, &node.acl) {
                node.acl = acl;
                node.meta.aversion = next_version(node.meta.aversion);
            }
        });
        if !data.is_empty() {
            self.outcome.note(EventKind::DataChanged, path, self.tree, id);
        }
        Ok(())
    }
}
