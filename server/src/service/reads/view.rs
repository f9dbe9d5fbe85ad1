//! The tree and the watches, as one connection may use them.

use paddock_proto::reply::Standing;
use paddock_proto::request::{Lookup, SelectWatches, WatchTurn};
use paddock_proto::{ErrorCode, Identity, Permissions, path};
use parking_lot::Mutex;

use super::cost::Sizer;
use crate::service::watches::{TooManyWatches, WatchKind, Watches};
use crate::state::{AclCache, Caller, NodeId, State, Tree};

pub struct View<'a> {
    pub caller: Caller,
    pub identities: &'a [Identity],
    pub tree: &'a Tree,
    watches: &'a Mutex<Watches>,
    acl_cache: AclCache,
}

impl<'a> View<'a> {
    pub fn new(caller: Caller, state: &'a State, watches: &'a Mutex<Watches>) -> Self {
        let session = state.session(caller.session).expect("a session's end ends its connection");
        let identities = session.identities();
        Self { caller, identities, tree: state.tree(), watches, acl_cache: AclCache::default() }
    }

    #[inline]
    pub fn sizer(&self) -> Sizer<'a> {
        Sizer { tree: self.tree, session: self.caller.session, identities: self.identities }
    }

    /// The znode at `path`, if its ACL gives the connection any of these permissions.
    pub fn find(&mut self, path: &str, permissions: Permissions) -> Result<NodeId, ErrorCode> {
        let id = self.tree.find(path).ok_or(ErrorCode::NoNode)?;
        let acl = &self.tree[id].acl;
        self.acl_cache.check(acl, self.caller.session, self.identities, permissions)?;
        Ok(id)
    }

    #[inline]
    pub fn watch_if_asked(
        &self,
        lookup: &Lookup<'_>,
        kind: WatchKind,
    ) -> Result<(), TooManyWatches> {
        if lookup.watch { self.watch(&lookup.path, kind) } else { Ok(()) }
    }

    pub fn watch(&self, path: &str, kind: WatchKind) -> Result<(), TooManyWatches> {
        // No znode can have a longer path, so the watch would only take up memory.
        if path.len() > path::MAX_BYTES {
            return Ok(());
        }
        self.watches.lock().add(self.caller, path, kind)
    }

    pub fn watch_turn(&self, watch: &WatchTurn<'_>) -> Result<Standing, TooManyWatches> {
        self.watches.lock().watch_turn(self.tree, self.caller, watch)
    }

    /// Fails unless the connection has one of the selected watches.
    pub fn check_watches(&self, selection: &SelectWatches<'_>) -> Result<(), ErrorCode> {
        let watches = self.watches.lock();
        let kinds = WatchKind::selected_by(selection.watch_type);
        let has_any = kinds.iter().any(|kind| watches.has(self.caller, &selection.path, *kind));
        if has_any { Ok(()) } else { Err(ErrorCode::NoWatcher) }
    }

    /// Removes the selected watches. It fails if the connection had none of them.
    pub fn remove_watches(&self, selection: &SelectWatches<'_>) -> Result<(), ErrorCode> {
        let mut watches = self.watches.lock();
        let mut had_any = false;
        for kind in WatchKind::selected_by(selection.watch_type) {
            had_any |= watches.remove(self.caller, &selection.path, *kind);
        }
        if had_any { Ok(()) } else { Err(ErrorCode::NoWatcher) }
    }
}
