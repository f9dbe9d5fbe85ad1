//! Watches: which of this member's connections are told of which changes.
//!
//! Watches belong to a connection and are not replicated, so a client that reconnects sets them
//! again. Every caller that sets or fires a watch also holds the state's lock. So no change can
//! fall between a read and the watch that it sets.

#[cfg(test)]
mod deferral_tests;
mod events;
mod firing;
mod recursive;
mod table;
#[cfg(test)]
mod tests;

use std::mem;
use std::sync::Arc;

use paddock_proto::reply::Standing;
use paddock_proto::request::WatchTurn;
use paddock_proto::{EventKind, Zxid};
use parking_lot::Mutex;
use strum::VariantArray;

use super::locks::{Waiters, work_of_counting};
use crate::Config;
use crate::state::{Caller, Change, State, Tree, work};
use crate::throttle::Pacer;
pub use events::{Event, Recipient, SharedEvents};
pub use firing::{Delivery, Firing, NARROW_WATCHERS, TooManyEvents};
use table::WatchTable;
pub use table::{TooManyWatches, WatchKind};

pub struct Watches {
    table: WatchTable,
    /// The turn watches whose turn the tree has not given yet. Each of them is in `table` too.
    waiters: Waiters,
    /// The work of the turn watches that were set since [`Watches::pass_work_to`].
    work: usize,
}

impl Watches {
    pub fn new(config: &Config) -> Self {
        Self { table: WatchTable::new(config), waiters: Waiters::default(), work: 0 }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// The connection of each watch on a path, of whatever kind.
    pub fn watchers(&self, path: &str) -> impl Iterator<Item = Caller> {
        self.table.all_watchers(path).filter(|watcher| !self.table.has_abandoned(*watcher))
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

    /// Ends all the watches of a connection that has closed. They take up memory until
    /// [`Watches::remove_abandoned`] comes to their paths.
    pub fn abandon(&mut self, caller: Caller) {
        self.table.abandon(caller);
    }

    /// Whether it is time to remove the abandoned watches of every path.
    pub fn needs_cleanup(&self) -> bool {
        self.table.needs_cleanup()
    }

    pub fn remove_abandoned(&mut self, path: &Arc<str>) {
        for &kind in WatchKind::VARIANTS {
            for caller in self.table.remove_abandoned(path, kind) {
                if kind == WatchKind::Turn {
                    self.waiters.remove(caller, path);
                }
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
        self.work += work_of_counting(tree, tree[id].parent, *permits);
        if tree.has_turn(id, *permits) {
            return Ok(Standing::HasTurn);
        }
        self.waiters.add(caller, path, *permits);
        Ok(Standing::Waiting)
    }

    /// Counts the work of the turn watches that were set since the last call. The apply loop sets
    /// most of them, as it answers contenders.
    pub fn pass_work_to(&mut self, firing: &mut Firing) {
        firing.work += mem::take(&mut self.work);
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

    /// Records the events that a change causes, and removes the one-shot watches that fire.
    pub fn fire(&mut self, zxid: Zxid, change: &Change<'_>, firing: &mut Firing) {
        let &Change { kind, path, readers } = change;
        firing.work += path.len();
        let watched_path = self.table.watched_path(path).cloned();
        let mut feeds = Vec::new();
        if watched_path.is_some() {
            feeds.extend(firing.lasting_feed(&mut self.table, path, WatchKind::Persistent));
            if matches!(kind, EventKind::Deleted | EventKind::ChildrenChanged) {
                feeds.extend(firing.new_feed(self.table.take(path, WatchKind::Children).iter()));
            }
            if kind != EventKind::ChildrenChanged {
                feeds.extend(firing.new_feed(self.table.take(path, WatchKind::Data).iter()));
            }
        }
        if self.table.has_recursive_watches() && kind != EventKind::ChildrenChanged {
            firing.recursive_feeds(&mut self.table, path, &mut feeds);
        }
        firing.record(&feeds, |number| {
            let path = watched_path.clone().unwrap_or_else(|| path.into());
            Event { number, zxid, kind, path, readers: readers.cloned() }
        });

        if let Some(path) = watched_path
            && kind == EventKind::Deleted
        {
            let evicted = self.table.take(&path, WatchKind::Turn);
            for caller in &evicted {
                self.waiters.remove(*caller, &path);
            }
            tell_contenders(firing, &evicted, zxid, EventKind::Evicted, path);
        }
    }

    /// Records an event for each waiter whose turn has come now that the znode at `deleted` is
    /// gone. Call it after [`Watches::fire`] has seen all of the command's changes.
    pub fn fire_turns(&mut self, state: &State, deleted: &str, firing: &mut Firing) {
        let has_gone = |caller| self.table.has_abandoned(caller);
        let work = self.waiters.advance(state, deleted, has_gone, |to, path| {
            tell_contenders(firing, &[to], state.zxid(), EventKind::Turn, path);
        });
        firing.work += work;
    }
}

/// A contender is told about its own znode whatever the ACL, since its lock depends on that.
fn tell_contenders(
    firing: &mut Firing,
    contenders: &[Caller],
    zxid: Zxid,
    kind: EventKind,
    path: Arc<str>,
) {
    let feed = firing.new_feed(contenders.iter());
    firing.record(feed.as_slice(), |number| Event { number, zxid, kind, path, readers: None });
}

/// Visits each path that is watched throughout the walk once, and lets other tasks use the watches
/// in between. The paths come in order unless there are many thousands. `visit` returns whether to
/// go on.
pub async fn walk(
    watches: &Mutex<Watches>,
    pacer: &mut Pacer<'_>,
    mut visit: impl FnMut(&mut Watches, &Arc<str>) -> bool,
) {
    let mut shard = 0;
    loop {
        // The count and the paths are read together, since the table may be about to split.
        let (shard_count, mut paths) = {
            let table = &watches.lock().table;
            (table.shard_count(), Vec::from_iter(table.paths_in(shard).cloned()))
        };
        paths.sort_unstable();
        for path in paths {
            let watch_count = watches.lock().table.all_watchers(&path).count();
            if !visit(&mut watches.lock(), &path) {
                return;
            }
            pacer.spend(work::NODE + (work::NODE / 8 + path.len()) * watch_count).await;
        }
        shard += 1;
        if shard == shard_count {
            return;
        }
    }
}
