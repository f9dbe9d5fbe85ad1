//! One write in progress: what it may touch, and the checks and limits that all operations share.

use std::sync::Arc;

use paddock_platform::planted_bug;
use paddock_proto::request::ANY_VERSION;
use paddock_proto::{Acl, ErrorCode, Identity, Permissions, SessionId, Zxid, path};

use crate::state::acl::{self, AccessList, AclCache};
use crate::state::branches::Leaf;
use crate::state::locks::unfair::UnfairLocks;
use crate::state::outcome::Outcome;
use crate::state::tree::{Kind, NodeId, Tree};
use crate::state::version::ClusterVersion;

/// Missing parents and `auth` entries make a write larger than its request. A write that expands by
/// more than this is refused, or else one request could exhaust the memory of every member.
const MAX_EXPANSION_BYTES: usize = 4 << 20;

/// The `auth` entries of one write may stand for a base amount, plus so much for each byte of the
/// request. [`MAX_EXPANSION_BYTES`] alone is not enough, because very many tiny writes fit in a
/// batch.
const BASE_AUTH_BYTES: usize = 128 << 10;
const AUTH_BYTES_PER_REQUEST_BYTE: usize = 32;

/// The end of a session deletes all its ephemeral znodes in one command, for which every client
/// waits. So a session whose ephemeral znodes have this [weight](Tree::weight) can create no more.
const MAX_EPHEMERAL_WEIGHT: usize = 100_000;

/// Who makes a write, when, and under which rules.
pub struct Context<'a> {
    pub cluster_version: ClusterVersion,
    pub max_tree_bytes: usize,
    pub zxid: Zxid,
    /// The zxid at which a new cluster would start at this time.
    pub zxid_by_clock: Zxid,
    pub time_ms: i64,
    pub session: SessionId,
    pub identities: &'a [Identity],
    /// The length of the encoded write.
    pub request_bytes: usize,
}

/// One client's write, at one zxid. All the steps of a multi share one transaction, and so its
/// limits.
pub struct Transaction<'a> {
    pub context: Context<'a>,
    pub tree: &'a mut Tree,
    pub outcome: &'a mut Outcome,
    /// The path of an implicit parent, if the write was refused because that znode exists.
    pub reported_to_exist: Option<String>,
    /// How much of [`MAX_EXPANSION_BYTES`] the write has used.
    expanded_bytes: usize,
    /// How much more the write's `auth` entries may stand for.
    auth_bytes_left: usize,
    acl_cache: AclCache,
}

impl<'a> Transaction<'a> {
    pub fn new(context: Context<'a>, tree: &'a mut Tree, outcome: &'a mut Outcome) -> Self {
        Self {
            auth_bytes_left: BASE_AUTH_BYTES + AUTH_BYTES_PER_REQUEST_BYTE * context.request_bytes,
            context,
            tree,
            outcome,
            reported_to_exist: None,
            expanded_bytes: 0,
            acl_cache: AclCache::default(),
        }
    }

    /// Runs `changes`, and rolls back both the tree and the watch events if it fails.
    pub fn atomically<T, E>(
        &mut self,
        changes: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.tree.begin();
        let result = changes(self);
        let has_succeeded = result.is_ok();
        planted_bug!(MultiNotRolledBack => let has_succeeded = true);
        if has_succeeded {
            self.tree.commit();
        } else {
            self.tree.roll_back();
            self.outcome.forget_changes();
        }
        result
    }

    /// Finds the znode at `path`. It checks the path, that the znode exists, and then `permission`.
    pub fn find(&mut self, path: &str, permission: Permissions) -> Result<NodeId, ErrorCode> {
        // Every stored path is valid, so only a miss needs validating. The empty path is invalid,
        // but the tree would take it for the root.
        let found = if path.is_empty() { None } else { self.tree.find(path) };
        let Some(id) = found else {
            check_path(path)?;
            return Err(ErrorCode::NoNode);
        };
        self.check_permission(id, permission)?;
        Ok(id)
    }

    /// Removes a znode that has no children, and reports that to watchers.
    pub fn remove(&mut self, path: &str, id: NodeId) {
        self.outcome.deleted(Leaf { id, path, shared_bytes: 0 }, self.tree);
        self.tree.remove(id, self.context.zxid);
    }

    pub fn unfair_locks(&mut self) -> UnfairLocks<'_> {
        let Context { zxid, time_ms, .. } = self.context;
        UnfairLocks { tree: self.tree, outcome: self.outcome, zxid, time_ms }
    }

    pub fn check_permission(&mut self, id: NodeId, wanted: Permissions) -> Result<(), ErrorCode> {
        let Context { session, identities, .. } = self.context;
        self.acl_cache.check(&self.tree[id].acl, session, identities, wanted)
    }

    /// Turns the ACL in a request into the one to store.
    pub fn resolve_acl(&mut self, requested: &[Acl]) -> Result<Arc<AccessList>, ErrorCode> {
        if self.context.cluster_version >= ClusterVersion::V2 {
            let bytes = acl::auth_bytes(requested, self.context.identities);
            self.auth_bytes_left =
                self.auth_bytes_left.checked_sub(bytes).ok_or(ErrorCode::BadArguments)?;
        }
        let entries = acl::resolve(requested, self.context.identities)?;
        if *entries != *requested {
            self.expand_by(entries.iter().map(|entry| entry.identity.id.len()).sum())?;
        }
        Ok(self.tree.intern(&entries))
    }

    /// Fails if the tree has reached its limit. Call this only for a change that makes the tree
    /// larger, so that clients can still shrink a full tree.
    pub fn check_tree_may_grow(&self) -> Result<(), ErrorCode> {
        let is_full = self.tree.approximate_bytes() >= self.context.max_tree_bytes;
        if is_full { Err(ErrorCode::QuotaExceeded) } else { Ok(()) }
    }

    /// Fails if a limit leaves no room for another znode of this kind.
    pub fn check_room_for(&self, kind: Kind) -> Result<(), ErrorCode> {
        if let Kind::Ephemeral(owner) = kind
            && self.context.cluster_version >= ClusterVersion::V2
            && self.tree.ephemeral_weight(owner) >= MAX_EPHEMERAL_WEIGHT
        {
            return Err(ErrorCode::QuotaExceeded);
        }
        self.check_tree_may_grow()
    }

    /// Counts bytes that the write stores although its request does not hold them.
    pub fn expand_by(&mut self, bytes: usize) -> Result<(), ErrorCode> {
        self.expanded_bytes += bytes;
        if self.expanded_bytes > MAX_EXPANSION_BYTES {
            return Err(ErrorCode::BadArguments);
        }
        Ok(())
    }
}

/// The path of the parent. ZooKeeper checks only this much of a path before it looks for the parent
/// of a znode that is to be created or deleted.
pub fn parent_of(path: &str) -> Result<&str, ErrorCode> {
    match path::split(path) {
        Some((parent, _)) if !path.contains('\0') => Ok(parent),
        _ => Err(ErrorCode::BadArguments),
    }
}

pub fn check_path(path: &str) -> Result<(), ErrorCode> {
    path::validate(path).map_err(|_| ErrorCode::BadArguments)
}

pub fn check_version(expected: i32, actual: i32) -> Result<(), ErrorCode> {
    if expected == ANY_VERSION || expected == actual { Ok(()) } else { Err(ErrorCode::BadVersion) }
}

/// Versions wrap around, but skip the one that means "any".
pub fn next_version(version: i32) -> i32 {
    match version.wrapping_add(1) {
        ANY_VERSION => 0,
        next => next,
    }
}
