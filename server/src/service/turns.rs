//! The contenders on this member that wait for their turn.
//!
//! Among waiters with the same number of permits, one that is blocked blocks all after it. So a
//! release looks only at the head of each line, and costs the same however many wait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use paddock_platform::Bug;
use paddock_proto::EventKind;
use paddock_proto::path::{self, Contender};

use super::watches::Event;
use crate::state::{Caller, Tree};

/// A waiter's sequence number, its path and its connection.
type Line = BTreeSet<(u64, Arc<str>, Caller)>;

#[derive(Default)]
pub struct Waiters {
    /// By the lock's path, and then by permits.
    lines: HashMap<Box<str>, BTreeMap<u32, Line>>,
    /// Those that have their turn by a hand-off, which the tree may not show yet.
    served: HashSet<(Arc<str>, Caller)>,
}

impl Waiters {
    pub fn add(&mut self, caller: Caller, path: Arc<str>, permits: u32) {
        if let Some((lock, number)) = place(&path) {
            let line = self.lines.entry(lock.into()).or_default().entry(permits).or_default();
            line.insert((number, path.clone(), caller));
        }
    }

    pub fn remove(&mut self, caller: Caller, path: &Arc<str>) {
        self.served.remove(&(path.clone(), caller));
        if let Some((lock, number)) = place(path) {
            self.edit(lock, |_, line| _ = line.remove(&(number, path.clone(), caller)));
        }
    }

    /// Takes a waiter out of the line for a single permit. Returns whether it was there.
    pub fn serve_alone(&mut self, caller: Caller, path: &Arc<str>) -> bool {
        let (Some((lock, number)), mut was_waiting) = (place(path), false) else { return false };
        self.edit(lock, |permits, line| {
            was_waiting |= permits == 1 && line.remove(&(number, path.clone(), caller))
        });
        was_waiting && self.served.insert((path.clone(), caller))
    }

    pub fn was_served_alone(&self, caller: Caller, path: &Arc<str>) -> bool {
        self.served.contains(&(path.clone(), caller))
    }

    /// Tells those whose turn has come now that the node at `deleted` is gone.
    pub fn advance(&mut self, tree: &Tree, deleted: &str, events: &mut Vec<Event>) {
        let Some((lock, _)) = place(deleted) else { return };
        self.edit(lock, |permits, line| {
            while let Some((_, path, _)) = line.first()
                && tree.find(path).is_some_and(|id| {
                    tree.has_turn(id, permits + u32::from(Bug::GrantWhenWaiterLeaves.is_planted()))
                })
            {
                events.extend(line.pop_first().map(|(_, path, to)| Event {
                    to,
                    kind: EventKind::Turn,
                    path,
                }));
            }
        });
    }

    fn edit(&mut self, lock: &str, mut change: impl FnMut(u32, &mut Line)) {
        let Some(lines) = self.lines.get_mut(lock) else { return };
        lines.retain(|permits, line| {
            change(*permits, line);
            !line.is_empty()
        });
        if lines.is_empty() {
            self.lines.remove(lock);
        }
    }
}

fn place(path: &str) -> Option<(&str, u64)> {
    let number = Contender::parse(path.as_bytes())?.number;
    Some((path::split(path)?.0, number))
}
