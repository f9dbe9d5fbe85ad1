//! Asking for an unfair lock: take its znode if that is free, or else join its
//! [queue](crate::state::locks::unfair).

use std::sync::Arc;

use paddock_platform::planted_bug;
use paddock_proto::lock_names::UNFAIR_MARKER;
use paddock_proto::request::{ContendUnfair, Create, CreateFlags, MAX_RESERVED_TOKENS};
use paddock_proto::{ErrorCode, Permissions, Zxid, path};

use super::create::{self, Created, SEQUENCE_LIMIT};
use super::transaction::Transaction;
use crate::state::locks::unfair::{self, CONTENDER_PATH_GROWTH};
use crate::state::tree::{Kind, NodeId};

pub fn contend<'w>(
    txn: &mut Transaction<'_>,
    request: &'w ContendUnfair<'_>,
) -> Result<Created<'w>, ErrorCode> {
    let data = request.node.data.unwrap_or_default();
    let label = data.strip_prefix(UNFAIR_MARKER.as_bytes()).ok_or(ErrorCode::BadArguments)?;
    if request.node.flags != CreateFlags::EPHEMERAL {
        return Err(ErrorCode::BadArguments);
    }
    let created = match txn.tree.find(&request.node.path) {
        Some(lock) if unfair::is_lock(txn.tree, lock) => {
            join_queue(txn, lock, &request.node, label)?
        }
        _ => create::with_parents_of_kind(txn, &request.node, Kind::ImplicitParent)?,
    };
    reserve_tokens(txn, created.id, request.tokens);
    Ok(created)
}

/// If the lock cannot have a queue, this fails as the create would, and the client has to race.
fn join_queue<'w>(
    txn: &mut Transaction<'_>,
    lock: NodeId,
    request: &Create<'_>,
    label: &[u8],
) -> Result<Created<'w>, ErrorCode> {
    let session = txn.context.session;
    let acl = txn.resolve_acl(&request.acl)?;
    let parent = txn.tree[lock].parent;
    txn.check_permission(parent, Permissions::CREATE)?;
    txn.check_room_for(Kind::Ephemeral(session))?;

    let queue = match (unfair::at_queues_path(txn.tree, lock), txn.tree[lock].meta.kind) {
        (Some(queue), _) => queue,
        (None, holder @ Kind::Ephemeral(holders_session))
            if has_room_for_queue(&request.path) && txn.check_room_for(holder).is_ok() =>
        {
            txn.unfair_locks().open_queue(lock, holders_session)
        }
        (None, _) => return Err(ErrorCode::NodeExists),
    };
    let queue_meta = txn.tree[queue].meta;
    if queue_meta.kind != Kind::UnfairQueue || queue_meta.children_created >= SEQUENCE_LIMIT {
        return Err(ErrorCode::NodeExists);
    }
    // A busy lock's queue lasts, so those who may list it have to be kept up with the parent's ACL.
    let parents_acl = txn.tree[parent].acl.clone();
    if !Arc::ptr_eq(&txn.tree[queue].acl, &parents_acl) {
        txn.tree.update(queue, |node| node.acl = parents_acl);
    }
    let id = txn.unfair_locks().join(queue, session, label, acl);
    txn.outcome.joined_queue(id, txn.tree);
    Ok(Created { path: txn.tree.path(id).into(), id })
}

fn has_room_for_queue(lock: &str) -> bool {
    lock.len() + CONTENDER_PATH_GROWTH <= path::MAX_BYTES
        && lock.matches('/').count() < path::MAX_DEPTH
}

/// Skips zxids, so that the client can use them as the tokens of grants that it makes by itself.
/// The znode's `mzxid` is the last of them.
///
/// A new cluster starts at the zxid of its clock. So no zxid beyond that of the leader's clock is
/// reserved, or else tokens could repeat after all data is lost.
fn reserve_tokens(txn: &mut Transaction<'_>, id: NodeId, wanted: u32) {
    let extra = wanted.clamp(1, MAX_RESERVED_TOKENS) - 1;
    let last = Zxid(txn.context.zxid.0 + u64::from(extra));
    if extra > 0 && last <= txn.context.zxid_by_clock {
        txn.tree.update(id, |node| node.meta.mzxid = last);
        planted_bug!(TokensNotReserved => return);
        txn.outcome.reserved_zxids = extra;
    }
}
