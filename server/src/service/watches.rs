//! Which of this member's connections watch which paths.
//!
//! Watches belong to a connection and are not replicated: a client that moves sets them again.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use paddock_proto::reply::Standing;
use paddock_proto::request::WatchType;
use paddock_proto::{ErrorCode, EventKind, Zxid, path};

use super::turns::Waiters;
use crate::Config;
use crate::state::{Caller, Change, State, Tree};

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
        let own = self.by_caller.get(&caller).map_or(0, |watched| watched.weight);
        let is_full = own >= self.max_weight_per_caller
            || self.weight >= self.max_weight && own >= self.assured_weight;
        if is_full && !self.has(caller, path, interest) {
            return Err(ErrorCode::QuotaExceeded);
        }
        self.insert(caller, path, interest);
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
    ) -> Standing {
        let owned = tree.find(path).filter(|id| tree[*id].is_owned(caller.session, czxid));
        let Some(id) = owned else { return Standing::Gone };
        // It needs a node, so the limit on the tree bounds these.
        let path = self.insert(caller, path, Interest::Turn);
        self.waiters.remove(caller, &path);
        if tree.has_turn(id, permits) {
            return Standing::HasTurn;
        }
        self.waiters.add(caller, path, permits);
        Standing::Waiting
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
    pub fn fire(&mut self, state: &State, change: &Change<'_>, events: &mut Vec<Event>) {
        if self.recursive_count == 0 && !self.by_path.contains_key(change.path) {
            return;
        }
        let may_read = |caller: &Caller| {
            let identities = state.session(caller.session).map(|session| session.identities());
            change.is_visible_to(identities.unwrap_or_default())
        };
        let path = Arc::<str>::from(change.path);
        let told = self.trigger(change.kind, change.path).into_iter().filter(may_read);
        events.extend(told.map(|to| Event { to, kind: change.kind, path: path.clone() }));
        if change.kind == EventKind::Deleted {
            let evicted = self.use_up(change.path, Interest::Turn).into_iter();
            events.extend(evicted.map(|to| Event {
                to,
                kind: EventKind::Evicted,
                path: path.clone(),
            }));
        }
    }

    /// Adds the events for those whose turn has come now that the node at `deleted` is gone.
    pub fn advance(&mut self, tree: &Tree, deleted: &str, events: &mut Vec<Event>) {
        self.waiters.advance(tree, deleted, events);
    }

    /// Everyone who gets an event, once each, however many of their watches match.
    fn trigger(&mut self, kind: EventKind, path: &str) -> BTreeSet<Caller> {
        let mut told = self.watchers(path, Interest::Persistent).cloned().unwrap_or_default();
        if matches!(kind, EventKind::Deleted | EventKind::ChildrenChanged) {
            told.append(&mut self.use_up(path, Interest::Children));
        }
        if kind != EventKind::ChildrenChanged {
            told.append(&mut self.use_up(path, Interest::Data));
            if self.recursive_count > 0 {
                let above =
                    path::ancestors(path).filter_map(|at| self.watchers(at, Interest::Recursive));
                told.extend(above.flatten());
            }
        }
        told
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
