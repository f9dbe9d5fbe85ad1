//! The steps of a multi that change nothing, and only make the other steps conditional.

use paddock_proto::request::{Owned, Versioned};
use paddock_proto::{ErrorCode, Permissions};

use super::transaction::{Transaction, check_version};

/// Passes if the znode has the expected data version.
pub fn version(txn: &mut Transaction<'_>, request: &Versioned<'_>) -> Result<(), ErrorCode> {
    let id = txn.find(&request.path, Permissions::READ)?;
    check_version(request.version, txn.tree[id].meta.version)
}

/// Passes if the znode at the path is still the one that the client saw. A forced release uses
/// this, so that it never deletes a successor's znode.
pub fn czxid(txn: &mut Transaction<'_>, request: &Owned<'_>) -> Result<(), ErrorCode> {
    let id = txn.find(&request.path, Permissions::READ)?;
    if txn.tree[id].meta.czxid == request.czxid { Ok(()) } else { Err(ErrorCode::NoNode) }
}

/// Passes if the caller's session still owns this very znode. A lock's holder puts this before its
/// writes, so that they fail once it has lost the lock. No permission is needed, since the session
/// learns only about a znode that it created.
pub fn fence(txn: &Transaction<'_>, request: &Owned<'_>) -> Result<(), ErrorCode> {
    match txn.tree.find(&request.path) {
        Some(id) if txn.tree[id].is_owned(txn.context.session, request.czxid) => Ok(()),
        _ => Err(ErrorCode::Fenced),
    }
}
