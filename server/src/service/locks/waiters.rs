//! The contenders on this member that wait for their turn, so that a deletion wakes only those whom
//! it lets in.
//!
//! The tree decides who has its turn. This is only an index of whom to ask it about. A lock's
//! waiters stand in one line for each number of permits, which is nearly always one line in all.
//! Within a line, a waiter that is blocked has only blocked waiters behind it. So a deletion looks
//! only at the head of each line, and costs the same however many wait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use paddock_platform::planted_bug;
use paddock_proto::Zxid;
use paddock_proto::path::{self, Contender};

use crate::state::{Caller, NodeId, State, Tree, work};

#[derive(Default)]
#[cfg_attr(test, derive(Clone))]
pub struct Waiters {
    /// The locks that have a waiter here, by their paths.
    locks: HashMap<Box<str>, Lock>,
    /// By a contender's path and its connection. Exactly those that are `Waiting` stand in a line.
    statuses: HashMap<(Arc<str>, Caller), Status>,
}

#[derive(Default)]
#[cfg_attr(test, derive(Clone))]
struct Lock {
    /// The lines by their permits. No line is empty.
    lines: BTreeMap<u32, BTreeSet<Waiter>>,
    /// The last command after which the lines were advanced. Once is enough, however many it
    /// deleted.
    advanced_at: Zxid,
}

/// Waiters are ordered by their sequence numbers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(Clone))]
struct Waiter {
    number: u64,
    path: Arc<str>,
    caller: Caller,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Waiting {
        permits: u32,
    },
    /// The contender has its turn by an early hand-off, which the tree may not show yet.
    HandedLock,
}

impl Waiters {
    /// Puts a contender that others block in its line. It must not be known here already.
    pub fn add(&mut self, caller: Caller, path: Arc<str>, permits: u32) {
        let (lock_path, number) = lock_and_number(&path).expect("only a contender can be blocked");
        let lock = self.locks.entry(lock_path.into()).or_default();
        lock.lines.entry(permits).or_default().insert(Waiter {
            number,
            path: path.clone(),
            caller,
        });
        let earlier = self.statuses.insert((path, caller), Status::Waiting { permits });
        assert!(earlier.is_none(), "a waiter stands in only one line");
    }

    /// Forgets a contender, if it is known here.
    pub fn remove(&mut self, caller: Caller, path: &Arc<str>) {
        if let Some(Status::Waiting { permits }) = self.statuses.remove(&(path.clone(), caller)) {
            self.leave_line(caller, path, permits);
        }
    }

    /// Gives a waiter its turn by an early hand-off. Returns whether it did wait, and for a lock
    /// with one permit. With more permits, one holder's release does not show that there is a
    /// permit to spare.
    pub fn hand_lock_to(&mut self, caller: Caller, path: &Arc<str>) -> bool {
        match self.statuses.get_mut(&(path.clone(), caller)) {
            Some(status @ Status::Waiting { permits: 1 }) => *status = Status::HandedLock,
            _ => return false,
        }
        self.leave_line(caller, path, 1);
        true
    }

    pub fn was_handed_lock(&self, caller: Caller, path: &Arc<str>) -> bool {
        self.statuses.get(&(path.clone(), caller)) == Some(&Status::HandedLock)
    }

    /// Calls `give_turn` for each waiter whose turn has come now that the znode at `deleted` is
    /// gone.
    ///
    /// `state` is as the whole command left it, so a multi can replace a holder's znode without
    /// letting anyone in. The waiters whose own znodes the command deleted must have been removed.
    /// It returns the work that this took.
    pub fn advance(
        &mut self,
        state: &State,
        deleted: &str,
        has_gone: impl Fn(Caller) -> bool,
        mut give_turn: impl FnMut(Caller, Arc<str>),
    ) -> usize {
        let Some((lock_path, _)) = lock_and_number(deleted) else { return 0 };
        let Some(lock) = self.locks.get_mut(lock_path) else { return 0 };
        if lock.advanced_at == state.zxid() {
            return 0;
        }
        lock.advanced_at = state.zxid();

        let most_permits = *lock.lines.keys().next_back().expect("a known lock has a line");
        planted_bug!(GrantWhenWaiterLeaves => let most_permits = most_permits + 1);
        let tree = state.tree();
        // After a snapshot is installed, a closed connection's waiters can outlast their znodes.
        // Such a waiter may seem blocked, and must not hold up its line.
        let Some(lock_id) = tree.find(lock_path) else { return 0 };
        let Some(front) = tree.queue_front(lock_id, most_permits) else { return 0 };
        let mut work = work_of_counting(tree, lock_id, most_permits);
        for (&permits, line) in &mut lock.lines {
            planted_bug!(GrantWhenWaiterLeaves => let permits = permits + 1);
            work += work::NODE / 8;
            let may_leave =
                |head: &Waiter| has_gone(head.caller) || front.has_turn(head.contender(), permits);
            while line.first().is_some_and(may_leave)
                && let Some(Waiter { path, caller, .. }) = line.pop_first()
            {
                self.statuses.remove(&(path.clone(), caller));
                if !has_gone(caller) {
                    give_turn(caller, path);
                }
                work += work::NODE;
            }
        }
        lock.lines.retain(|_, line| !line.is_empty());
        if lock.lines.is_empty() {
            self.locks.remove(lock_path);
        }
        work
    }

    fn leave_line(&mut self, caller: Caller, path: &Arc<str>, permits: u32) {
        let (lock_path, number) = lock_and_number(path).expect("only contenders wait");
        let lock = self.locks.get_mut(lock_path).expect("a waiter's lock is known");
        let line = lock.lines.get_mut(&permits).expect("a waiter's line is known");
        let was_in_line = line.remove(&Waiter { number, path: path.clone(), caller });
        assert!(was_in_line, "a waiter stands in its line");
        if line.is_empty() {
            lock.lines.remove(&permits);
        }
        if lock.lines.is_empty() {
            self.locks.remove(lock_path);
        }
    }
}

impl Waiter {
    fn contender(&self) -> Contender {
        Contender::parse(self.path.as_bytes()).expect("only contenders wait")
    }
}

/// The work of going through a lock's queue until `permits` contenders have been passed.
pub fn work_of_counting(tree: &Tree, lock: NodeId, permits: u32) -> usize {
    work::QUEUE_ENTRY * tree.child_count(lock).min(permits as usize)
}

/// The path of a contender's lock and the contender's sequence number, if `path` is a contender's.
fn lock_and_number(path: &str) -> Option<(&str, u64)> {
    let contender = Contender::parse(path.as_bytes())?;
    let (lock_path, _) = path::split(path)?;
    Some((lock_path, contender.number))
}
