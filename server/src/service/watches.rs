//! Which of this member's connections watch which paths.
//!
//! Watches belong to a connection and are not replicated: a client that moves sets them again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use paddock_proto::reply::Standing;
use paddock_proto::request::WatchType;
use paddock_proto::{ErrorCode, EventKind, Permissions, Zxid};

use super::turns::Waiters;
use crate::Config;
use crate::state::{AclCache, Caller, Change, State, Tree};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Interest {
    Data,
    Children,
    Persistent,
    Recursive,
    /// The node's deletion. A contender that waits for its turn is among the [`Waiters`] as well.
    Turn,
}

impl Interest {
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

/// An event for one connection.
pub struct Event {
    pub to: Caller,
    pub kind: EventKind,
    pub path: Arc<str>,
}

/// What one command's earlier changes have found out. A session's end can make millions of changes,
/// with long paths and ACLs that are mostly the same.
#[derive(Default)]
pub struct FiringCache {
    acls: AclCache,
    /// The last path whose recursive watchers were looked up.
    path: String,
    /// Those watchers, each with the length of the shortest path at which it watches.
    recursive: BTreeMap<Caller, usize>,
}

/// The watchers of one path, by [`Interest`].
type Watchers = [BTreeSet<Caller>; 5];

/// Towards the limits, a watch counts once more for each run of this many bytes in its path.
const BYTES_PER_WEIGHT: usize = 256;

#[derive(Default)]
struct Watched {
    paths: HashSet<(Arc<str>, Interest)>,
    weight: usize,
}

#[derive(Default)]
pub struct Watches {
    by_path: HashMap<Arc<str>, Watchers>,
    by_caller: HashMap<Caller, Watched>,
    weight: usize,
    max_weight: usize,
    max_weight_per_caller: usize,
    /// What a connection may have even at the member's limit, so that greedy ones break nobody's locks.
    assured_weight: usize,
    /// While there are none, a change need not look at its ancestors.
    recursive_count: usize,
    waiters: Waiters,
}

impl Watches {
    pub fn new(config: &Config) -> Self {
        let (max_weight_per_caller, max_weight) =
            (config.max_watches_per_connection, config.max_watches);
        Self {
            max_weight_per_caller,
            max_weight,
            assured_weight: max_weight / config.max_connections,
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.by_caller.values().map(|watched| watched.paths.len()).sum()
    }

    /// Every watch, in no order.
    pub fn all(&self) -> impl Iterator<Item = (Caller, &Arc<str>)> {
        self.by_caller.iter().flat_map(|(by, all)| all.paths.iter().map(|(path, _)| (*by, path)))
    }

    pub fn has(&self, caller: Caller, path: &str, interest: Interest) -> bool {
        self.watchers(path, interest).is_some_and(|watchers| watchers.contains(&caller))
    }

    pub fn add(&mut self, caller: Caller, path: &str, interest: Interest) -> Result<(), ErrorCode> {
        self.check_room(caller, path, interest)?;
        self.insert(caller, path, interest);
        Ok(())
    }

    fn check_room(&self, caller: Caller, path: &str, interest: Interest) -> Result<(), ErrorCode> {
        let own = self.by_caller.get(&caller).map_or(0, |watched| watched.weight);
        let is_full = own >= self.max_weight_per_caller
            || self.weight >= self.max_weight && own >= self.assured_weight;
        if is_full && !self.has(caller, path, interest) {
            return Err(ErrorCode::QuotaExceeded);
        }
        Ok(())
    }

    fn insert(&mut self, caller: Caller, path: &str, interest: Interest) -> Arc<str> {
        let path =
            self.by_path.get_key_value(path).map_or_else(|| path.into(), |(path, _)| path.clone());
        if self.by_path.entry(path.clone()).or_default()[interest as usize].insert(caller) {
            let watched = self.by_caller.entry(caller).or_default();
            watched.paths.insert((path.clone(), interest));
            watched.weight += weight(&path);
            self.weight += weight(&path);
            self.recursive_count += usize::from(interest == Interest::Recursive);
        }
        path
    }

    /// Returns whether there was such a watch.
    pub fn remove(&mut self, caller: Caller, path: &str, interest: Interest) -> bool {
        let Some((path, mut watchers)) = self.by_path.remove_entry(path) else { return false };
        let found = watchers[interest as usize].remove(&caller);
        if found {
            if let Some(watched) = self.by_caller.get_mut(&caller) {
                watched.paths.remove(&(path.clone(), interest));
                watched.weight -= weight(&path);
            }
            self.weight -= weight(&path);
            self.recursive_count -= usize::from(interest == Interest::Recursive);
            if interest == Interest::Turn {
                self.waiters.remove(caller, &path);
            }
        }
        if watchers.iter().any(|watchers| !watchers.is_empty()) {
            self.by_path.insert(path, watchers);
        }
        found
    }

    /// Removes all the watches of a connection that has closed.
    pub fn forget(&mut self, caller: Caller) {
        for (path, interest) in self.by_caller.remove(&caller).unwrap_or_default().paths {
            self.remove(caller, &path, interest);
        }
    }

    /// Sets a turn watch on a node, if it is still the one that the caller made at `czxid`.
    pub fn watch_turn(
        &mut self,
        tree: &Tree,
        caller: Caller,
        path: &str,
        czxid: Zxid,
        permits: u32,
    ) -> Result<Standing, ErrorCode> {
        let owned = tree.find(path).filter(|id| tree[*id].is_owned(caller.session, czxid));
        let Some(id) = owned else { return Ok(Standing::Gone) };
        // It needs a node, so the limit on the tree bounds these. But a node does not pay for its path.
        if weight(path) > 1 {
            self.check_room(caller, path, Interest::Turn)?;
        }
        let path = self.insert(caller, path, Interest::Turn);
        self.waiters.remove(caller, &path);
        if tree.has_turn(id, permits) {
            return Ok(Standing::HasTurn);
        }
        self.waiters.add(caller, path, permits);
        Ok(Standing::Waiting)
    }

    /// Ends the wait of a contender that waits to be the only holder. Returns whether it did wait.
    pub fn give_turn(&mut self, caller: Caller, path: &str) -> bool {
        let Some((path, _)) = self.by_path.get_key_value(path) else { return false };
        self.waiters.serve_alone(caller, path)
    }

    /// Whether [`Watches::give_turn`] has done that, and the node is still watched.
    pub fn was_given_turn(&self, caller: Caller, path: &str) -> bool {
        self.by_path
            .get_key_value(path)
            .is_some_and(|(path, _)| self.waiters.was_served_alone(caller, path))
    }

    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    /// Adds the events that a change causes to `events`, and uses up their one-shot watches.
    pub fn fire(
        &mut self,
        state: &State,
        &Change { kind, path, readers }: &Change<'_>,
        cache: &mut FiringCache,
        events: &mut Vec<Event>,
    ) {
        let is_watched = self.by_path.contains_key(path);
        if !is_watched && self.recursive_count == 0 {
            return;
        }
        // Each gets one event, however many of its watches match.
        let mut told = if is_watched { self.trigger(kind, path) } else { BTreeSet::new() };
        if self.recursive_count > 0 && kind != EventKind::ChildrenChanged {
            self.find_recursive_watchers(path, cache);
            told.extend(cache.recursive.keys());
        }
        if let Some(acl) = readers {
            told.retain(|Caller { session, .. }| {
                let identities = state.session(*session).map_or(&[][..], |own| own.identities());
                cache.acls.check(acl, *session, identities, Permissions::READ).is_ok()
            });
        }
        let evicted = if is_watched && kind == EventKind::Deleted {
            self.use_up(path, Interest::Turn)
        } else {
            BTreeSet::new()
        };
        if told.is_empty() && evicted.is_empty() {
            return;
        }
        let path = Arc::<str>::from(path);
        let event = |to, kind| Event { to, kind, path: path.clone() };
        events.extend(told.into_iter().map(|to| event(to, kind)));
        events.extend(evicted.into_iter().map(|to| event(to, EventKind::Evicted)));
    }

    /// Adds the events for those whose turn has come now that the node at `deleted` is gone. Call it
    /// after [`Watches::fire`] has seen all of the command's changes.
    pub fn advance(&mut self, state: &State, deleted: &str, events: &mut Vec<Event>) {
        self.waiters.advance(state, deleted, events);
    }

    /// Those whose watches on this very path report the change.
    fn trigger(&mut self, kind: EventKind, path: &str) -> BTreeSet<Caller> {
        let mut told = self.watchers(path, Interest::Persistent).cloned().unwrap_or_default();
        if matches!(kind, EventKind::Deleted | EventKind::ChildrenChanged) {
            told.append(&mut self.use_up(path, Interest::Children));
        }
        if kind != EventKind::ChildrenChanged {
            told.append(&mut self.use_up(path, Interest::Data));
        }
        told
    }

    /// Leaves in the cache those who watch `path` or an ancestor recursively. Looking up every ancestor
    /// of a deep path hashes megabytes, so those that it shares with the last path are skipped.
    fn find_recursive_watchers(&self, path: &str, cache: &mut FiringCache) {
        let shared = common_prefix_bytes(path.as_bytes(), cache.path.as_bytes());
        cache.recursive.retain(|_, length| *length < shared);
        let root = (shared <= 1).then_some(1);
        let between = (shared.max(1)..path.len()).filter(|at| path.as_bytes()[*at] == b'/');
        for length in root.into_iter().chain(between).chain([path.len()]) {
            for caller in self.watchers(&path[..length], Interest::Recursive).into_iter().flatten()
            {
                cache.recursive.entry(*caller).or_insert(length);
            }
        }
        path.clone_into(&mut cache.path);
    }

    fn use_up(&mut self, path: &str, interest: Interest) -> BTreeSet<Caller> {
        let watchers = self.watchers(path, interest).cloned().unwrap_or_default();
        for caller in &watchers {
            self.remove(*caller, path, interest);
        }
        watchers
    }

    fn watchers(&self, path: &str, interest: Interest) -> Option<&BTreeSet<Caller>> {
        self.by_path.get(path).map(|watchers| &watchers[interest as usize])
    }
}

fn weight(path: &str) -> usize {
    1 + path.len() / BYTES_PER_WEIGHT
}

fn common_prefix_bytes(a: &[u8], b: &[u8]) -> usize {
    /// Runs of bytes compare many times faster than single ones.
    const RUN_BYTES: usize = 128;
    let runs = a.chunks_exact(RUN_BYTES).zip(b.chunks_exact(RUN_BYTES));
    let start = RUN_BYTES * runs.take_while(|(a, b)| a == b).count();
    start + a[start..].iter().zip(&b[start..]).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use paddock_proto::{SessionId, path};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn any_path() -> impl Strategy<Value = String> {
        let names = ["a", "ab", "é", "è"].map(String::from).into_iter().chain(["a".repeat(200)]);
        let names = vec(proptest::sample::select(Vec::from_iter(names)), 0..4);
        names.prop_map(|names| format!("/{}", names.join("/")))
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_cache_finds_the_recursive_watchers_of_every_ancestor(
            watched in vec((0..4u64, any_path()), 0..10),
            changed in vec(any_path(), 1..10),
        ) {
            let caller = |number| Caller { session: SessionId(number), connection: Zxid(number) };
            let mut watches = Watches::default();
            for (number, path) in &watched {
                watches.insert(caller(*number), path, Interest::Recursive);
            }
            let mut cache = FiringCache::default();
            for path in changed {
                watches.find_recursive_watchers(&path, &mut cache);
                let above = watched.iter().filter(|(_, at)| path::ancestors(&path).any(|a| a == at));
                let expected = BTreeSet::from_iter(above.map(|(number, _)| caller(*number)));
                prop_assert_eq!(BTreeSet::from_iter(cache.recursive.keys().copied()), expected);
            }
        }
    }
}
