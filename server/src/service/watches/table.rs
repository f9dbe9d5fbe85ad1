//! The table of which connections watch which paths, and the limits on its size.
//!
//! The table is indexed by path alone, so a watch costs one entry to set and to fire. When a
//! connection ends, its watches stay behind as *abandoned* ones, which no client or operator can
//! see. Once they are a fair part of the table, one walk removes them all, a few paths at a time.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::mem;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use paddock_platform::rare_state;
use paddock_proto::ErrorCode;
use paddock_proto::request::WatchType;
use strum::{EnumCount, VariantArray};

use crate::Config;
use crate::sharded::ShardedTable;
use crate::state::Caller;

/// Towards the limits, a watch weighs one, and one more for each run of this many bytes in its
/// path.
const BYTES_PER_WEIGHT: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash, EnumCount, VariantArray)]
pub enum WatchKind {
    /// Fires once, when the znode is created, changed or deleted.
    Data,
    /// Fires once, when the znode's list of children changes or the znode is deleted.
    Children,
    /// Fires whenever either of the above would.
    Persistent,
    /// Fires whenever the znode or a descendant is created, changed or deleted.
    Recursive,
    /// Fires when a contender's turn comes, and ends by firing when its znode is deleted.
    Turn,
}

impl WatchKind {
    /// Whether a watch of this kind reports any number of changes.
    fn is_lasting(self) -> bool {
        matches!(self, Self::Persistent | Self::Recursive)
    }

    /// The kinds that a request to check or remove watches means. Turn watches cannot be named.
    pub fn selected_by(watch_type: WatchType) -> &'static [Self] {
        match watch_type {
            WatchType::Children => &[Self::Children],
            WatchType::Data => &[Self::Data],
            WatchType::Persistent => &[Self::Persistent],
            WatchType::Recursive => &[Self::Recursive],
            WatchType::Any => &[Self::Data, Self::Children, Self::Persistent, Self::Recursive],
        }
    }
}

/// A watch would pass the connection's limit or the member's.
#[derive(Debug)]
pub struct TooManyWatches;

impl From<TooManyWatches> for ErrorCode {
    fn from(_: TooManyWatches) -> Self {
        Self::QuotaExceeded
    }
}

#[derive(Default)]
pub struct WatchTable {
    /// A path that nobody watches has no entry.
    by_path: ShardedTable<Watched>,
    hasher: RandomState,
    totals: Totals,
    limits: Limits,
    /// Counts the persistent and recursive watches that clients have set or removed.
    lasting_changes: u64,
}

struct Watched {
    path: Arc<str>,
    /// Indexed by [`WatchKind`].
    watchers: [BTreeSet<Caller>; WatchKind::COUNT],
}

#[derive(Default)]
struct Totals {
    /// A connection that has ended keeps its entry until its last watch is removed.
    by_caller: HashMap<Caller, OwnWatches>,
    /// These two leave out the abandoned watches.
    count: usize,
    weight: usize,
    abandoned_weight: usize,
    recursive_count: usize,
}

/// The watches of one connection.
#[derive(Default)]
struct OwnWatches {
    count: usize,
    weight: usize,
    are_abandoned: bool,
}

/// Limits on weight.
#[derive(Default)]
struct Limits {
    per_member: usize,
    per_connection: usize,
    /// What a connection may have even at the member's limit, so that greedy ones break nobody's
    /// locks.
    assured: usize,
}

impl WatchTable {
    pub fn new(config: &Config) -> Self {
        let limits = Limits {
            per_member: config.max_watches,
            per_connection: config.max_watches_per_connection,
            assured: config.max_watches / config.max_connections,
        };
        Self { limits, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.totals.count
    }

    /// Whether there is no watch at all, not even an abandoned one.
    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    pub fn has_recursive_watches(&self) -> bool {
        self.totals.recursive_count > 0
    }

    /// While this stays the same, so do the persistent and recursive watchers of every path.
    pub fn lasting_changes(&self) -> u64 {
        self.lasting_changes
    }

    pub fn shard_count(&self) -> usize {
        self.by_path.shards().len()
    }

    /// The paths in one shard of the table, in no order.
    pub fn paths_in(&self, shard: usize) -> impl Iterator<Item = &Arc<str>> {
        self.by_path.shards()[shard].iter().map(|watched| &watched.path)
    }

    /// The table's own copy of a path, if anyone watches that path.
    pub fn watched_path(&self, path: &str) -> Option<&Arc<str>> {
        self.find(path).map(|watched| &watched.path)
    }

    /// The watchers of a path, with those that have abandoned their watches.
    pub fn watchers(&self, path: &str, kind: WatchKind) -> Option<&BTreeSet<Caller>> {
        let watchers = &self.find(path)?.watchers[kind as usize];
        (!watchers.is_empty()).then_some(watchers)
    }

    /// The connection of each watch on a path, of whatever kind, with the abandoned ones.
    pub fn all_watchers(&self, path: &str) -> impl Iterator<Item = Caller> {
        self.find(path).into_iter().flat_map(|watched| watched.watchers.iter().flatten().copied())
    }

    pub fn has(&self, caller: Caller, path: &str, kind: WatchKind) -> bool {
        self.watchers(path, kind).is_some_and(|watchers| watchers.contains(&caller))
    }

    /// Checks that a watch may be inserted. Setting one that exists is always allowed.
    pub fn check_limits(
        &self,
        caller: Caller,
        path: &str,
        kind: WatchKind,
    ) -> Result<(), TooManyWatches> {
        let Totals { by_caller, weight, abandoned_weight, .. } = &self.totals;
        let own_weight = by_caller.get(&caller).map_or(0, |own| own.weight);
        // Abandoned watches count only if they come faster than they are removed.
        let is_member_full = *weight.max(abandoned_weight) >= self.limits.per_member;
        let limit = if is_member_full {
            self.limits.assured.min(self.limits.per_connection)
        } else {
            self.limits.per_connection
        };
        if own_weight >= limit && !self.has(caller, path, kind) {
            rare_state!(TooManyWatches);
            return Err(TooManyWatches);
        }
        Ok(())
    }

    /// Adds a watch whatever the limits, and returns the table's own copy of its path.
    pub fn insert(&mut self, caller: Caller, path: &str, kind: WatchKind) -> Arc<str> {
        let Self { by_path, hasher, totals, .. } = self;
        let hash = hasher.hash_one(path);
        let watched = match by_path.find_mut(hash, |watched| *watched.path == *path) {
            Some(watched) => watched,
            None => {
                let watched = Watched { path: path.into(), watchers: Default::default() };
                by_path.insert(hash, watched, |watched| hasher.hash_one(&*watched.path))
            }
        };
        if watched.watchers[kind as usize].insert(caller) {
            totals.add(caller, path, kind);
            self.lasting_changes += u64::from(kind.is_lasting());
        }
        watched.path.clone()
    }

    /// Removes a watch. If there was one, it returns the table's own copy of its path.
    pub fn remove(&mut self, caller: Caller, path: &str, kind: WatchKind) -> Option<Arc<str>> {
        let (path, was_watching) = self.change(path, kind, |watchers| watchers.remove(&caller))?;
        if !was_watching {
            return None;
        }
        self.totals.subtract(caller, &path, kind);
        self.lasting_changes += u64::from(kind.is_lasting());
        Some(path)
    }

    /// Removes the watches of one kind from a path, and returns their watchers.
    pub fn take(&mut self, path: &str, kind: WatchKind) -> Vec<Caller> {
        let Some((_, watchers)) = self.change(path, kind, mem::take) else { return Vec::new() };
        // A large set is scattered over memory, and one walk that does nothing else waits least.
        let watchers = Vec::from_iter(watchers);
        for caller in &watchers {
            self.totals.subtract(*caller, path, kind);
        }
        watchers
    }

    /// Abandons all the watches of a connection that has ended.
    pub fn abandon(&mut self, caller: Caller) {
        let totals = &mut self.totals;
        let Some(own) = totals.by_caller.get_mut(&caller) else { return };
        assert!(!own.are_abandoned, "a connection ends once");
        own.are_abandoned = true;
        totals.count -= own.count;
        totals.weight -= own.weight;
        totals.abandoned_weight += own.weight;
        if own.count == 0 {
            totals.by_caller.remove(&caller);
        }
    }

    /// Whether a watcher's connection has ended.
    pub fn has_abandoned(&self, watcher: Caller) -> bool {
        let Totals { by_caller, abandoned_weight, .. } = &self.totals;
        *abandoned_weight > 0 && by_caller.get(&watcher).is_some_and(|own| own.are_abandoned)
    }

    /// Whether enough watches are abandoned to pay for a walk of the whole table.
    pub fn needs_cleanup(&self) -> bool {
        4 * self.totals.abandoned_weight > self.totals.weight
    }

    /// Removes the abandoned watches of one kind from a path, and returns their watchers.
    pub fn remove_abandoned(&mut self, path: &str, kind: WatchKind) -> Vec<Caller> {
        if self.totals.abandoned_weight == 0 {
            return Vec::new();
        }
        let watchers = self.watchers(path, kind).into_iter().flatten().copied();
        let gone = Vec::from_iter(watchers.filter(|watcher| self.has_abandoned(*watcher)));
        if !gone.is_empty() {
            self.change(path, kind, |watchers| gone.iter().all(|caller| watchers.remove(caller)));
        }
        for caller in &gone {
            self.totals.subtract(*caller, path, kind);
        }
        gone
    }

    fn find(&self, path: &str) -> Option<&Watched> {
        self.by_path.find(self.hasher.hash_one(path), |watched| *watched.path == *path)
    }

    /// Lets `remove` take watchers from a path that has any, and leaves the totals to the caller.
    fn change<T>(
        &mut self,
        path: &str,
        kind: WatchKind,
        remove: impl FnOnce(&mut BTreeSet<Caller>) -> T,
    ) -> Option<(Arc<str>, T)> {
        let Self { by_path, hasher, .. } = self;
        let hash = hasher.hash_one(path);
        let is_match = |watched: &Watched| *watched.path == *path;
        let watched = by_path.find_mut(hash, is_match)?;
        let result = (watched.path.clone(), remove(&mut watched.watchers[kind as usize]));
        if watched.watchers.iter().all(BTreeSet::is_empty) {
            by_path.remove(hash, is_match, |watched| hasher.hash_one(&*watched.path));
        }
        Some(result)
    }
}

impl Totals {
    fn add(&mut self, caller: Caller, path: &str, kind: WatchKind) {
        let own = self.by_caller.entry(caller).or_default();
        own.count += 1;
        own.weight += weight(path);
        if own.are_abandoned {
            self.abandoned_weight += weight(path);
        } else {
            self.count += 1;
            self.weight += weight(path);
        }
        self.recursive_count += usize::from(kind == WatchKind::Recursive);
    }

    fn subtract(&mut self, caller: Caller, path: &str, kind: WatchKind) {
        let own = self.by_caller.get_mut(&caller).expect("every watch is counted");
        own.count -= 1;
        own.weight -= weight(path);
        if own.are_abandoned {
            self.abandoned_weight -= weight(path);
            if own.count == 0 {
                self.by_caller.remove(&caller);
            }
        } else {
            self.count -= 1;
            self.weight -= weight(path);
        }
        self.recursive_count -= usize::from(kind == WatchKind::Recursive);
    }
}

/// Whether a watch on this path weighs more than the least.
pub fn is_long(path: &str) -> bool {
    weight(path) > 1
}

fn weight(path: &str) -> usize {
    1 + path.len() / BYTES_PER_WEIGHT
}
