//! The contenders on this member that wait for their turn.
//!
//! Among waiters with the same number of permits, one that is blocked blocks all after it. So a
//! release looks only at the head of each line, and costs the same however many wait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use paddock_platform::Bug;
use paddock_proto::path::{self, Contender};
use paddock_proto::{EventKind, Zxid};

use super::watches::Event;
use crate::state::{Caller, State};

/// A waiter's sequence number, its path and its connection.
type Line = BTreeSet<(u64, Arc<str>, Caller)>;

#[derive(Default)]
struct Lock {
    /// By permits. None is empty.
    lines: BTreeMap<u32, Line>,
    /// The last command after which the lines were advanced. Once is enough, however many it deleted.
    advanced_at: Zxid,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Waiting {
        permits: u32,
    },
    /// It has its turn by a hand-off, which the tree may not show yet.
    Served,
}

#[derive(Default)]
pub struct Waiters {
    /// By the lock's path.
    locks: HashMap<Box<str>, Lock>,
    statuses: HashMap<(Arc<str>, Caller), Status>,
}

impl Waiters {
    pub fn add(&mut self, caller: Caller, path: Arc<str>, permits: u32) {
        let Some((lock, number)) = place(&path) else { return };
        let line = self.locks.entry(lock.into()).or_default().lines.entry(permits).or_default();
        line.insert((number, path.clone(), caller));
        let earlier = self.statuses.insert((path, caller), Status::Waiting { permits });
        debug_assert!(earlier.is_none(), "a waiter stands in one line");
    }

    pub fn remove(&mut self, caller: Caller, path: &Arc<str>) {
        if let Some(Status::Waiting { permits }) = self.statuses.remove(&(path.clone(), caller)) {
            self.leave_line(caller, path, permits);
        }
    }

    /// Takes a waiter out of the line for a single permit. Returns whether it was there.
    pub fn serve_alone(&mut self, caller: Caller, path: &Arc<str>) -> bool {
        match self.statuses.get_mut(&(path.clone(), caller)) {
            Some(status @ Status::Waiting { permits: 1 }) => *status = Status::Served,
            _ => return false,
        }
        self.leave_line(caller, path, 1);
        true
    }

    pub fn was_served_alone(&self, caller: Caller, path: &Arc<str>) -> bool {
        self.statuses.get(&(path.clone(), caller)) == Some(&Status::Served)
    }

    /// Tells those whose turn has come now that the node at `deleted` is gone. The waiters whose own
    /// nodes the command deleted must have been removed.
    pub fn advance(&mut self, state: &State, deleted: &str, events: &mut Vec<Event>) {
        let Some((lock_path, _)) = place(deleted) else { return };
        let Some(lock) = self.locks.get_mut(lock_path) else { return };
        if std::mem::replace(&mut lock.advanced_at, state.zxid()) == state.zxid() {
            return;
        }
        let planted = u32::from(Bug::GrantWhenWaiterLeaves.is_planted());
        let most_permits = lock.lines.keys().next_back().map_or(0, |permits| permits + planted);
        let tree = state.tree();
        let front = tree.find(lock_path).and_then(|id| tree.queue_front(id, most_permits));
        let Some(front) = front else { return };
        lock.lines.retain(|permits, line| {
            let has_turn = |path: &str| {
                Contender::parse(path.as_bytes())
                    .is_some_and(|waiter| front.has_turn(waiter, permits + planted))
            };
            while line.first().is_some_and(|(_, path, _)| has_turn(path))
                && let Some((_, path, to)) = line.pop_first()
            {
                self.statuses.remove(&(path.clone(), to));
                events.push(Event { to, kind: EventKind::Turn, path });
            }
            !line.is_empty()
        });
        if lock.lines.is_empty() {
            self.locks.remove(lock_path);
        }
    }

    fn leave_line(&mut self, caller: Caller, path: &Arc<str>, permits: u32) {
        let (lock_path, number) = place(path).expect("only contenders wait");
        let lock = self.locks.get_mut(lock_path).expect("a waiter's lock is known");
        let line = lock.lines.get_mut(&permits).expect("a waiter stands in a line");
        line.remove(&(number, path.clone(), caller));
        if line.is_empty() {
            lock.lines.remove(&permits);
            if lock.lines.is_empty() {
                self.locks.remove(lock_path);
            }
        }
    }
}

fn place(path: &str) -> Option<(&str, u64)> {
    let number = Contender::parse(path.as_bytes())?.number;
    Some((path::split(path)?.0, number))
}
