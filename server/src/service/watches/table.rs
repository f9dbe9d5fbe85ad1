//! The table of which connections watch which paths, and the limits on its size.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use paddock_proto::ErrorCode;
use paddock_proto::request::WatchType;
use strum::EnumCount;

use crate::Config;
use crate::state::Caller;

/// Towards the limits, a watch weighs one, and one more for each run of this many bytes in its
/// path.
const BYTES_PER_WEIGHT: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash, EnumCount)]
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

/// Every watch is in both maps. They share one copy of each path.
#[derive(Default)]
pub struct WatchTable {
    /// The watchers of each path, indexed by [`WatchKind`]. A path that nobody watches has no
    /// entry.
    by_path: HashMap<Arc<str>, [BTreeSet<Caller>; WatchKind::COUNT]>,
    by_caller: HashMap<Caller, OwnWatches>,
    total_weight: usize,
    recursive_count: usize,
    limits: Limits,
}

/// The watches of one connection.
#[derive(Default)]
struct OwnWatches {
    watches: HashSet<(Arc<str>, WatchKind)>,
    weight: usize,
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
        self.by_caller.values().map(|own| own.watches.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    pub fn has_recursive_watches(&self) -> bool {
        self.recursive_count > 0
    }

    /// Every watch, in no order.
    pub fn all(&self) -> impl Iterator<Item = (Caller, &Arc<str>)> {
        let by_caller = self.by_caller.iter();
        by_caller.flat_map(|(caller, own)| own.watches.iter().map(|(path, _)| (*caller, path)))
    }

    /// The table's own copy of a path, if anyone watches that path.
    pub fn watched_path(&self, path: &str) -> Option<&Arc<str>> {
        self.by_path.get_key_value(path).map(|(path, _)| path)
    }

    pub fn watchers(&self, path: &str, kind: WatchKind) -> Option<&BTreeSet<Caller>> {
        self.by_path.get(path).map(|watchers| &watchers[kind as usize])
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
        let own_weight = self.by_caller.get(&caller).map_or(0, |own| own.weight);
        let is_member_full = self.total_weight >= self.limits.per_member;
        let limit = if is_member_full {
            self.limits.assured.min(self.limits.per_connection)
        } else {
            self.limits.per_connection
        };
        if own_weight >= limit && !self.has(caller, path, kind) {
            return Err(TooManyWatches);
        }
        Ok(())
    }

    /// Adds a watch whatever the limits, and returns the table's own copy of its path.
    pub fn insert(&mut self, caller: Caller, path: &str, kind: WatchKind) -> Arc<str> {
        let path = self.watched_path(path).cloned().unwrap_or_else(|| path.into());
        let watchers = self.by_path.entry(path.clone()).or_default();
        if watchers[kind as usize].insert(caller) {
            let own = self.by_caller.entry(caller).or_default();
            own.watches.insert((path.clone(), kind));
            own.weight += weight(&path);
            self.total_weight += weight(&path);
            self.recursive_count += usize::from(kind == WatchKind::Recursive);
        }
        path
    }

    /// Removes a watch. If there was one, it returns the table's own copy of its path.
    pub fn remove(&mut self, caller: Caller, path: &str, kind: WatchKind) -> Option<Arc<str>> {
        let path = self.remove_from_path(caller, path, kind)?;
        let own = self.by_caller.get_mut(&caller).expect("every watch is in both maps");
        own.watches.remove(&(path.clone(), kind));
        own.weight -= weight(&path);
        Some(path)
    }

    /// Removes all the watches of a connection, and returns them.
    pub fn remove_all(&mut self, caller: Caller) -> HashSet<(Arc<str>, WatchKind)> {
        let own = self.by_caller.remove(&caller).unwrap_or_default();
        for (path, kind) in &own.watches {
            self.remove_from_path(caller, path, *kind).expect("every watch is in both maps");
        }
        own.watches
    }

    /// Does all of a removal except its part in `by_caller`.
    fn remove_from_path(
        &mut self,
        caller: Caller,
        path: &str,
        kind: WatchKind,
    ) -> Option<Arc<str>> {
        // Most paths have one watch, so taking the entry out usually saves a second look-up.
        let (path, mut watchers) = self.by_path.remove_entry(path)?;
        let was_watching = watchers[kind as usize].remove(&caller);
        if watchers.iter().any(|of_kind| !of_kind.is_empty()) {
            self.by_path.insert(path.clone(), watchers);
        }
        if !was_watching {
            return None;
        }
        self.total_weight -= weight(&path);
        self.recursive_count -= usize::from(kind == WatchKind::Recursive);
        Some(path)
    }
}

/// Whether a watch on this path weighs more than the least.
pub fn is_long(path: &str) -> bool {
    weight(path) > 1
}

fn weight(path: &str) -> usize {
    1 + path.len() / BYTES_PER_WEIGHT
}
