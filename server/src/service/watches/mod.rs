//! Watches: which of this member's connections are told of which changes.
//!
//! Watches belong to a connection and are not replicated, so a client that reconnects sets them
//! again. Every caller that sets or fires a watch also holds the state's lock. So no change can
//! fall between a read and the watch that it sets.

mod recursive;
mod table;

use std::collections::BTreeSet;
use std::sync::Arc;

use paddock_proto::reply::Standing;
use paddock_proto::request::WatchTurn;
use paddock_proto::{EventKind, Permissions};

use super::locks::Waiters;
use crate::Config;
use crate::state::{AclCache, Caller, Change, State, Tree};
use recursive::RecursiveWatchers;
use table::WatchTable;
pub use table::{TooManyWatches, WatchKind};

pub struct Watches {
    table: WatchTable,
    /// The turn watches whose turn the tree has not given yet. Each of them is in `table` too.
    waiters: Waiters,
}

/// An event for one connection.
pub struct Event {
    pub to: Caller,
    pub kind: EventKind,
    pub path: Arc<str>,
}

/// What the earlier changes of one command have found out. A session's end can make millions of
/// changes, with long paths and ACLs that are mostly the same.
#[derive(Default)]
pub struct FiringCache {
    acls: AclCache,
    recursive: RecursiveWatchers,
}

impl Watches {
    pub fn new(config: &Config) -> Self {
        Self { table: WatchTable::new(config), waiters: Waiters::default() }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Every watch, in no order.
    pub fn all(&self) -> impl Iterator<Item = (Caller, &Arc<str>)> {
        self.table.all()
    }

    pub fn has(&self, caller: Caller, path: &str, kind: WatchKind) -> bool {
        self.table.has(caller, path, kind)
    }

    pub fn add(
        &mut self,
        caller: Caller,
        path: &str,
        kind: WatchKind,
    ) -> Result<(), TooManyWatches> {
        self.table.check_limits(caller, path, kind)?;
        self.table.insert(caller, path, kind);
        Ok(())
    }

    /// Returns whether there was such a watch.
    pub fn remove(&mut self, caller: Caller, path: &str, kind: WatchKind) -> bool {
        let Some(path) = self.table.remove(caller, path, kind) else { return false };
        if kind == WatchKind::Turn {
            self.waiters.remove(caller, &path);
        }
        true
    }

    /// Removes all the watches of a connection that has closed.
    pub fn forget(&mut self, caller: Caller) {
        for (path, kind) in self.table.remove_all(caller) {
            if kind == WatchKind::Turn {
                self.waiters.remove(caller, &path);
            }
        }
    }

    /// Sets a turn watch on a contender's znode, if that is still there and is the caller's own.
    pub fn watch_turn(
        &mut self,
        tree: &Tree,
        caller: Caller,
        WatchTurn { node, permits }: &WatchTurn<'_>,
    ) -> Result<Standing, TooManyWatches> {
        let found = tree.find(&node.path);
        let Some(id) = found.filter(|id| tree[*id].is_owned(caller.session, node.czxid)) else {
            return Ok(Standing::Gone);
        };
        // Each turn watch needs a znode, so the limit on the tree bounds their number. It does not
        // bound their paths, because a znode is charged only for its own name.
        if table::is_long(&node.path) {
            self.table.check_limits(caller, &node.path, WatchKind::Turn)?;
        }
        let path = self.table.insert(caller, &node.path, WatchKind::Turn);
        // The client may be setting this watch for a second time.
        self.waiters.remove(caller, &path);
        if tree.has_turn(id, *permits) {
            return Ok(Standing::HasTurn);
        }
        self.waiters.add(caller, path, *permits);
        Ok(Standing::Waiting)
    }

    /// See [`Waiters::hand_lock_to`].
    pub fn hand_lock_to(&mut self, caller: Caller, path: &str) -> bool {
        self.table.watched_path(path).is_some_and(|path| self.waiters.hand_lock_to(caller, path))
    }

    /// Whether this connection was handed the lock with the znode at `path`, and that znode is
    /// still there.
    pub fn was_handed_lock(&self, caller: Caller, path: &str) -> bool {
        self.table.watched_path(path).is_some_and(|path| self.waiters.was_handed_lock(caller, path))
    }

    /// Adds the events that a change causes to `events`, and removes the one-shot watches that
    /// fire.
    pub fn fire(
        &mut self,
        state: &State,
        &Change { kind, path, readers }: &Change<'_>,
        cache: &mut FiringCache,
        events: &mut Vec<Event>,
    ) {
        let is_watched = self.table.watched_path(path).is_some();
        if !is_watched && !self.table.has_recursive_watches() {
            return;
        }

        // This is a set because a connection gets one event, however many of its watches match.
        let mut watchers = if is_watched { self.fire_on_path(kind, path) } else { BTreeSet::new() };
        if self.table.has_recursive_watches() && kind != EventKind::ChildrenChanged {
            watchers.extend(cache.recursive.of(path, &self.table));
        }
        // An event must not tell a client of a znode that it may not read.
        if let Some(acl) = readers {
            watchers.retain(|watcher| {
                let session = state.session(watcher.session);
                let identities = session.map_or(&[][..], |session| session.identities());
                cache.acls.check(acl, watcher.session, identities, Permissions::READ).is_ok()
            });
        }
        // A contender is told of its own znode's deletion whatever the ACL, since it has lost its
        // lock.
        let evicted = if is_watched && kind == EventKind::Deleted {
            self.take_watchers(path, WatchKind::Turn)
        } else {
            BTreeSet::new()
        };

        if watchers.is_empty() && evicted.is_empty() {
            return;
        }
        let path = Arc::<str>::from(path);
        let event = |to, kind| Event { to, kind, path: path.clone() };
        events.extend(watchers.into_iter().map(|to| event(to, kind)));
        events.extend(evicted.into_iter().map(|to| event(to, EventKind::Evicted)));
    }

    /// Adds an event for each waiter whose turn has come now that the znode at `deleted` is gone.
    /// Call it after [`Watches::fire`] has seen all of the command's changes.
    pub fn fire_turns(&mut self, state: &State, deleted: &str, events: &mut Vec<Event>) {
        self.waiters.advance(state, deleted, |to, path| {
            events.push(Event { to, kind: EventKind::Turn, path });
        });
    }

    /// Fires the watches on this very path that report such a change, and returns their watchers.
    fn fire_on_path(&mut self, change: EventKind, path: &str) -> BTreeSet<Caller> {
        let persistent = self.table.watchers(path, WatchKind::Persistent);
        let mut watchers = persistent.cloned().unwrap_or_default();
        if matches!(change, EventKind::Deleted | EventKind::ChildrenChanged) {
            watchers.append(&mut self.take_watchers(path, WatchKind::Children));
        }
        if change != EventKind::ChildrenChanged {
            watchers.append(&mut self.take_watchers(path, WatchKind::Data));
        }
        watchers
    }

    /// Removes the watches of one kind from a path, and returns their watchers.
    fn take_watchers(&mut self, path: &str, kind: WatchKind) -> BTreeSet<Caller> {
        let watchers = self.table.watchers(path, kind).cloned().unwrap_or_default();
        for caller in &watchers {
            self.remove(*caller, path, kind);
        }
        watchers
    }
}
