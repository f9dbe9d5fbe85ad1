//! Who holds a lock. The server grants locks by this rule, and the client lists them by it.
//!
//! A lock's queue consists of the children of its node that are [`Contender`]s. One contender
//! *blocks* another if its number is not higher and they are not both readers. A contender has its
//! *turn*, and so may hold the lock, while fewer contenders block it than the lock has permits. A
//! mutex, an election and a read-write lock have one permit, and a semaphore has several.
//!
//! - **A waiter blocks just as a holder does.** So the lock is granted in order of arrival, and a
//!   stream of readers cannot starve a waiting writer.
//! - **Contenders with the same number block each other.** Sequential nodes never tie, so at least
//!   one of them was named by hand. Breaking the tie in favour of either could give the lock two
//!   holders, because whoever made that node follows a rule that we do not know. Waiting is always
//!   safe.
//! - **Zero permits means that the node stands in no queue**, and so has its turn at once. The node
//!   of an unfair lock is watched in this way.
//!
//! The replicated state machine consults [`LockQueue::blockers`], so a change to what that yields,
//! or to its order, needs a new cluster version.

use std::collections::BTreeSet;

use crate::path::Contender;

/// The contenders for one lock. The caller gives each contender an id of its own choosing.
#[derive(Debug, Default)]
pub struct LockQueue {
    /// The number and id of each contender that is not a reader.
    exclusive: BTreeSet<(u64, u32)>,
    /// The number and id of each reader. Readers are kept apart, so that finding what blocks a
    /// reader does not walk past the readers ahead of it.
    shared: BTreeSet<(u64, u32)>,
}

impl LockQueue {
    /// Adds a contender.
    pub fn insert(&mut self, id: u32, contender: Contender) {
        self.set_for(contender).insert((contender.number, id));
    }

    /// Removes a contender, and returns whether it was in the queue.
    pub fn remove(&mut self, id: u32, contender: Contender) -> bool {
        self.set_for(contender).remove(&(contender.number, id))
    }

    /// The ids of the other contenders that block this one: first the exclusive ones and then the
    /// readers, each by rising number.
    pub fn blockers(&self, id: u32, contender: Contender) -> impl Iterator<Item = u32> {
        let not_behind = ..=(contender.number, u32::MAX);
        let exclusive = self.exclusive.range(not_behind);
        let readers = self.shared.range(not_behind).take_while(move |_| !contender.shared);
        exclusive.chain(readers).map(|(_, other)| *other).filter(move |other| *other != id)
    }

    /// Whether a contender has its turn. This takes a step for each permit, however long the queue
    /// is.
    pub fn has_turn(&self, id: u32, contender: Contender, permits: u32) -> bool {
        permits == 0 || self.blockers(id, contender).nth(permits as usize - 1).is_none()
    }

    /// The number and id of each contender whose number is at least `number`, by rising number.
    pub fn starting_at(&self, number: u64) -> impl Iterator<Item = (u64, u32)> {
        let mut exclusive = self.exclusive.range((number, 0)..).peekable();
        let mut readers = self.shared.range((number, 0)..).peekable();
        std::iter::from_fn(move || match (exclusive.peek(), readers.peek()) {
            (Some(writer), Some(reader)) if reader < writer => readers.next().copied(),
            _ => exclusive.next().or_else(|| readers.next()).copied(),
        })
    }

    /// Copies as much of the queue as decides turns for up to `most_permits` permits.
    pub fn front(&self, most_permits: u32) -> QueueFront {
        let count = most_permits as usize;
        let all = self.starting_at(0).take(count.saturating_add(1));
        QueueFront {
            all: all.map(|(number, _)| number).collect(),
            exclusive: self.exclusive.iter().take(count).map(|(number, _)| *number).collect(),
            most_permits,
        }
    }

    fn set_for(&mut self, contender: Contender) -> &mut BTreeSet<(u64, u32)> {
        if contender.shared { &mut self.shared } else { &mut self.exclusive }
    }
}

/// The lowest numbers in a [`LockQueue`], for asking about many contenders at once.
///
/// The answers are those of [`LockQueue::has_turn`], but each takes constant time.
#[derive(Debug)]
pub struct QueueFront {
    all: Vec<u64>,
    exclusive: Vec<u64>,
    most_permits: u32,
}

impl QueueFront {
    /// Whether a contender that is in the queue has its turn.
    ///
    /// # Panics
    /// If `permits` is more than was given to [`LockQueue::front`].
    pub fn has_turn(&self, contender: Contender, permits: u32) -> bool {
        assert!(permits <= self.most_permits, "the front is too short for {permits} permits");
        if permits == 0 {
            return true;
        }
        let permits = permits as usize;
        // Only exclusive contenders block a reader. Everyone blocks an exclusive contender, which
        // is itself counted in `all`.
        let one_too_many =
            if contender.shared { self.exclusive.get(permits - 1) } else { self.all.get(permits) };
        one_too_many.is_none_or(|number| *number > contender.number)
    }
}
