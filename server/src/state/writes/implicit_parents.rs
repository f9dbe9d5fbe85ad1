//! What a create does when it meets an implicit parent.
//!
//! An implicit parent is a znode that Paddock created by itself, as the missing parent of a
//! contender or a container. It is reaped like a container, but no client asked for that. So it
//! must not stand in anyone's way: a client that creates the path gets the znode that it would have
//! got by coming first.
//!
//! Only states at [`ClusterVersion::V2`] or later have implicit parents, so no rule here changes
//! what an older log replays to.

use std::sync::Arc;

use paddock_proto::{ErrorCode, Permissions};

use super::transaction::{Transaction, next_version};
use crate::state::acl::AccessList;
use crate::state::tree::{Kind, NodeId, Tree};
use crate::state::version::ClusterVersion;

/// The kind to give a missing parent that should go once it is empty.
pub fn temporary_kind(version: ClusterVersion) -> Kind {
    if version >= ClusterVersion::V2 { Kind::ImplicitParent } else { Kind::Container }
}

/// Whether the znode or one of its ancestors is an implicit parent.
pub fn any_on_path_to(tree: &Tree, id: NodeId) -> bool {
    tree.pages().lineage(id).any(|id| tree[id].is_implicit())
}

/// Makes the znode persistent if it is an implicit parent.
#[inline]
pub fn keep(tree: &mut Tree, id: NodeId) {
    if tree[id].is_implicit() {
        tree.update(id, |node| node.meta.keep_if_implicit());
    }
}

/// Keeps the implicit parent that a refused create was told exists, if there was one.
///
/// Clients take "node exists" to mean that they have their znode, so it must not be reaped. This is
/// the one change that a refused write makes to the tree, and so it comes after any rollback.
#[inline]
pub fn keep_if_reported(txn: &mut Transaction<'_>) {
    // The rollback removed the znode if an earlier step of the same multi had created it.
    if let Some(path) = &txn.reported_to_exist
        && let Some(id) = txn.tree.find(path)
    {
        keep(txn.tree, id);
    }
}

/// Handles a create whose own path is that of an implicit parent with children.
pub fn create_over(
    txn: &mut Transaction<'_>,
    id: NodeId,
    path: &str,
    data: &[u8],
    acl: Arc<AccessList>,
    kind: Kind,
) -> Result<(), ErrorCode> {
    // An ephemeral znode cannot have children. Its client may wait for the path to become free, so
    // the implicit parent must still be reaped.
    if let Kind::Ephemeral(_) = kind {
        return Err(ErrorCode::NodeExists);
    }
    if !may_take_over(txn, id, data, &acl) {
        txn.reported_to_exist = Some(path.into());
        return Err(ErrorCode::NodeExists);
    }
    take_over(txn, id, path, data, acl, kind)
}

/// Handles an implicit parent on the path of a create that asks for persistent parents. The znode
/// becomes persistent either way, and gets the caller's ACL if the caller may set that.
pub fn create_through(
    txn: &mut Transaction<'_>,
    id: NodeId,
    path: &str,
    acl: &Arc<AccessList>,
) -> Result<(), ErrorCode> {
    let may_create = txn.check_permission(txn.tree[id].parent, Permissions::CREATE).is_ok();
    if may_create && may_take_over(txn, id, &[], acl) {
        return take_over(txn, id, path, &[], acl.clone(), Kind::Persistent);
    }
    keep(txn.tree, id);
    Ok(())
}

/// The znode's ACL guards the contenders below it. So a create may change only what the same client
/// could change with a setData and a setAcl.
fn may_take_over(
    txn: &mut Transaction<'_>,
    id: NodeId,
    data: &[u8],
    acl: &Arc<AccessList>,
) -> bool {
    let keeps_acl = Arc::ptr_eq(acl, &txn.tree[id].acl);
    (data.is_empty() || txn.check_permission(id, Permissions::WRITE).is_ok())
        && (keeps_acl || txn.check_permission(id, Permissions::ADMIN).is_ok())
}

/// Gives an implicit parent the kind, the data and the ACL that a create asked for. Whatever
/// changes gets a new version, or else a conditional write could overwrite it unseen.
fn take_over(
    txn: &mut Transaction<'_>,
    id: NodeId,
    path: &str,
    data: &[u8],
    acl: Arc<AccessList>,
    kind: Kind,
) -> Result<(), ErrorCode> {
    assert!(txn.tree[id].is_implicit(), "only an implicit parent can be taken over");
    let sets_data = !data.is_empty();
    if sets_data || acl.cost_bytes() > txn.tree[id].acl.cost_bytes() {
        txn.check_tree_may_grow()?;
    }
    txn.tree.update(id, |node| {
        node.meta.kind = kind;
        // A time to live counts from `mtime`.
        node.meta.mtime = txn.context.time_ms;
        if sets_data {
            node.set_data(Some(data));
            node.meta.version = next_version(node.meta.version);
            node.meta.mzxid = txn.context.zxid;
        }
        if !Arc::ptr_eq(&acl, &node.acl) {
            node.acl = acl;
            node.meta.aversion = next_version(node.meta.aversion);
        }
    });
    if sets_data {
        txn.outcome.data_changed(path, &txn.tree[id]);
    }
    Ok(())
}
