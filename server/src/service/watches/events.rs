//! Watch events that are recorded once, however many connections they are for.
//!
//! A *feed* holds the changes that one set of watchers is told of, such as all who have a recursive
//! watch on one path. A connection's events are the merge of its feeds. Merging and encoding them
//! is the work that grows with changes times watchers, and it is left to each connection's own
//! task.
//!
//! A *burst* is all the feeds that were recorded under one hold of the state's lock. They share
//! paths and ACLs, so a burst is kept as a whole, and counts once against the member's [`Budget`].

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::{Arc, OnceLock};

use paddock_proto::{EventKind, Identity, Permissions, SessionId, Zxid};

use crate::service::budget::{Budget, Charge};
use crate::state::AclCache;
use crate::state::acl::AccessList;

/// The size of an event's frame, less its path.
pub(super) const FRAME_BYTES: usize = 32;

/// Encoding no more than this costs less than keeping the feeds.
const FEW_EVENTS_BYTES: usize = 256;

#[derive(Clone)]
pub struct Event {
    /// Events are sent in the order of their numbers. A change has the same number in every feed,
    /// so a connection gets one event however many of its watches match.
    pub(super) number: u64,
    pub zxid: Zxid,
    pub kind: EventKind,
    pub path: Arc<str>,
    /// The ACL that a watcher must pass, unless anyone may be told.
    pub(super) readers: Option<Arc<AccessList>>,
}

#[derive(Default)]
pub struct Feed {
    /// By rising number. A feed gets its first event from the change for which it is made.
    pub(super) events: Vec<Event>,
    /// The size of the events' frames.
    pub(super) bytes: usize,
    pub(super) watcher_count: usize,
    /// Whether an event was left out for lack of memory, so that the watchers must be closed.
    pub(super) is_cut_short: bool,
}

pub(super) struct Burst {
    pub feeds: Vec<Feed>,
    /// The memory that the feeds keep in use, with their paths and ACLs.
    pub memory: usize,
    /// Made when the first connection defers its events.
    pub charge: OnceLock<Charge>,
}

/// Who is told of events, as of when they happened.
pub struct Recipient {
    pub session: SessionId,
    pub identities: Arc<[Identity]>,
}

/// One connection's events, before they are encoded.
pub struct SharedEvents {
    pub(super) burst: Arc<Burst>,
    pub(super) merge: Merge,
    pub(super) bytes: usize,
    /// Whether any of the connection's feeds has other watchers too.
    pub(super) has_other_watchers: bool,
}

/// How far a connection has come in its feeds.
pub(super) struct Merge {
    /// The next event of each begun feed that has one.
    places: BinaryHeap<Reverse<Place>>,
    /// The other feeds, in the order of their first events. Each one-shot watch has a feed, so
    /// beginning them all at once would cost the apply loop far more than firing them does.
    unbegun: VecDeque<usize>,
    /// The connection has had the events with lower numbers.
    first_number: u64,
    recipient: Recipient,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    number: u64,
    feed: usize,
    index: usize,
}

impl Event {
    pub(super) fn frame_bytes(&self) -> usize {
        FRAME_BYTES + self.path.len()
    }
}

impl SharedEvents {
    pub fn is_empty(&self) -> bool {
        self.merge.places.is_empty() && self.merge.unbegun.is_empty()
    }

    /// The size of the events' frames at most. The exact size would take a merge, so this is the
    /// lesser of what the connection's feeds add up to and what the burst's distinct events do.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory that is this connection's alone, apart from the burst.
    pub fn own_memory(&self) -> usize {
        let Merge { places, unbegun, .. } = &self.merge;
        places.capacity() * size_of::<Place>() + unbegun.capacity() * size_of::<usize>()
    }

    /// The memory of the burst, all of which stays in use as long as these events do.
    pub fn burst_memory(&self) -> usize {
        self.burst.memory
    }

    /// Whether dropping these events frees the burst.
    pub fn is_last_of_burst(&self) -> bool {
        Arc::strong_count(&self.burst) == 1
    }

    /// Whether encoding the events at once could take changes times watchers.
    pub fn are_worth_deferring(&self) -> bool {
        self.bytes > FEW_EVENTS_BYTES && self.has_other_watchers
    }

    /// Counts the burst until it is freed, unless it is counted already.
    pub fn charge_to(&self, budget: &Arc<Budget>) {
        self.burst.charge.get_or_init(|| Charge::new(budget.clone(), self.burst.memory));
    }

    /// Takes the next events, as [`Merge::advance`] does, and returns the bytes that it has passed.
    pub fn take(&mut self, max_bytes: usize, visit: impl FnMut(&Event)) -> usize {
        let passed_bytes = self.merge.advance(&self.burst.feeds, max_bytes, visit);
        self.bytes = if self.is_empty() { 0 } else { self.bytes.saturating_sub(passed_bytes) };
        passed_bytes
    }

    pub fn for_each(mut self, visit: impl FnMut(&Event)) {
        self.take(usize::MAX, visit);
    }
}

impl Merge {
    /// Begins at `first_number` in the feeds that have these `indexes`, which must rise.
    pub fn new(indexes: Vec<usize>, first_number: u64, recipient: Recipient) -> Self {
        Self { places: BinaryHeap::new(), unbegun: indexes.into(), first_number, recipient }
    }

    /// Visits the next events in order, and each once, until it has passed `max_bytes` of frames.
    /// Those that an ACL hides count too, since they take work. Returns the bytes passed.
    pub fn advance(
        &mut self,
        feeds: &[Feed],
        max_bytes: usize,
        mut visit: impl FnMut(&Event),
    ) -> usize {
        let mut acls = AclCache::default();
        let mut passed_bytes = 0;
        while passed_bytes < max_bytes
            && let Some(Place { number, feed, index }) = self.pop_first(feeds)
        {
            if number < self.first_number {
                continue;
            }
            self.first_number = number + 1;
            let event = &feeds[feed].events[index];
            passed_bytes += event.frame_bytes();
            let Recipient { session, identities } = &self.recipient;
            // An event must not tell a client of a znode that it may not read.
            let may_read = |acl| acls.check(acl, *session, identities, Permissions::READ).is_ok();
            if event.readers.as_ref().is_none_or(may_read) {
                visit(event);
            }
        }
        passed_bytes
    }

    /// Moves past the event with the lowest number, having begun every feed that could hold it.
    fn pop_first(&mut self, feeds: &[Feed]) -> Option<Place> {
        while let Some(&feed) = self.unbegun.front()
            && let events = &feeds[feed].events
            && self.places.peek().is_none_or(|Reverse(first)| events[0].number <= first.number)
        {
            self.unbegun.pop_front();
            let index = events.partition_point(|event| event.number < self.first_number);
            self.places.extend(Place::at(feeds, feed, index));
        }
        let Reverse(first) = self.places.pop()?;
        self.places.extend(Place::at(feeds, first.feed, first.index + 1));
        Some(first)
    }
}

impl Place {
    fn at(feeds: &[Feed], feed: usize, index: usize) -> Option<Reverse<Self>> {
        let number = feeds[feed].events.get(index)?.number;
        Some(Reverse(Self { number, feed, index }))
    }
}
