//! The operations on a znode that exists: delete, setData, setAcl and add.

use std::borrow::Cow;

use paddock_platform::planted_bug;
use paddock_proto::request::{ANY_VERSION, Add, SetAcl, SetData, Versioned};
use paddock_proto::{ErrorCode, Permissions, Stat, counter};

use super::transaction::{Transaction, check_path, check_version, next_version, parent_of};
use crate::state::locks::unfair;
use crate::state::tree::RESERVED_PATHS;

pub fn delete(txn: &mut Transaction<'_>, request: &Versioned<'_>) -> Result<(), ErrorCode> {
    let parent_path = parent_of(&request.path)?;
    if RESERVED_PATHS.contains(&&*request.path) {
        return Err(ErrorCode::BadArguments);
    }
    // The parent's ACL is checked before a missing znode is reported.
    let found = txn.tree.find(&request.path);
    let parent = match found {
        Some(id) => txn.tree[id].parent,
        None => txn.tree.find(parent_path).ok_or(ErrorCode::NoNode)?,
    };
    txn.check_permission(unfair::acl_for_deletes(txn.tree, parent), Permissions::DELETE)?;
    let id = found.ok_or(ErrorCode::NoNode)?;
    check_version(request.version, txn.tree[id].meta.version)?;
    if txn.tree.child_count(id) > 0 {
        return Err(ErrorCode::NotEmpty);
    }
    let partner = unfair::partner_of(txn.tree, id);
    txn.remove(&request.path, id);
    if let Some((queue, partner)) = partner {
        let mut locks = txn.unfair_locks();
        locks.remove(partner);
        locks.pass_on(queue);
    }
    Ok(())
}

pub fn set_data(txn: &mut Transaction<'_>, request: &SetData<'_>) -> Result<Stat, ErrorCode> {
    let id = txn.find(&request.path, Permissions::WRITE)?;
    if request.data.unwrap_or_default().len() > txn.tree[id].data().unwrap_or_default().len() {
        txn.check_tree_may_grow()?;
    }
    check_version(request.version, txn.tree[id].meta.version)?;
    txn.tree.update(id, |node| {
        node.set_data(request.data);
        node.meta.keep_if_implicit();
        node.meta.version = next_version(node.meta.version);
        node.meta.mzxid = txn.context.zxid;
        node.meta.mtime = txn.context.time_ms;
        planted_bug!(SetKeepsOldTtl => node.meta.mtime = node.meta.ctime);
    });
    txn.outcome.data_changed(&request.path, &txn.tree[id]);
    Ok(txn.tree.stat(id))
}

/// As in ZooKeeper, a new ACL fires no watch.
pub fn set_acl(txn: &mut Transaction<'_>, request: &SetAcl<'_>) -> Result<Stat, ErrorCode> {
    check_path(&request.path)?;
    let acl = txn.resolve_acl(&request.acl)?;
    let id = txn.find(&request.path, Permissions::ADMIN)?;
    if acl.cost_bytes() > txn.tree[id].acl.cost_bytes() {
        txn.check_tree_may_grow()?;
    }
    check_version(request.version, txn.tree[id].meta.aversion)?;
    txn.tree.update(id, |node| {
        node.acl = acl;
        node.meta.keep_if_implicit();
        node.meta.aversion = next_version(node.meta.aversion);
    });
    Ok(txn.tree.stat(id))
}

/// Adds to a counter, and returns the sum. The sum reveals the data, so the caller needs permission
/// to read as well as to write.
pub fn add(txn: &mut Transaction<'_>, request: &Add<'_>) -> Result<i64, ErrorCode> {
    let id = txn.find(&request.path, Permissions::READ)?;
    let data = txn.tree[id].data().unwrap_or_default();
    let value = counter::parse(data).ok_or(ErrorCode::NotANumber)?;
    let sum = value.checked_add(request.delta).ok_or(ErrorCode::OutOfRange)?;
    let path = Cow::Borrowed(&*request.path);
    let text = sum.to_string();
    set_data(txn, &SetData { path, data: Some(text.as_bytes()), version: ANY_VERSION })?;
    Ok(sum)
}
