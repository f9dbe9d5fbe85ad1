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
use std::collections::BinaryHeap;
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
    /// By rising number.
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
    /// The next event of each feed that has one.
    places: BinaryHeap<Reverse<Place>>,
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
        self.merge.places.is_empty()
    }

    /// The size of the events' frames at most. The exact size would take a merge, so this is the
    /// lesser of what the connection's feeds add up to and what the burst's distinct events do.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory that is this connection's alone, apart from the burst.
    pub fn own_memory(&self) -> usize {
        self.merge.places.capacity() * size_of::<Place>()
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
    /// Begins at `first_number` in those of `feeds` that have these `indexes`.
    pub fn new(feeds: &[Feed], indexes: &[usize], first_number: u64, recipient: Recipient) -> Self {
        let mut places = Vec::with_capacity(indexes.len());
        places.extend(indexes.iter().filter_map(|&feed| {
            let index = feeds[feed].events.partition_point(|event| event.number < first_number);
            Place::at(feeds, feed, index)
        }));
        Self { places: places.into(), first_number, recipient }
    }

    /// Visits the next events in order, and each once, until it has passed `max_bytes` of frames.
    /// Those that an ACL hides count too, since they take work. Returns the bytes passed.
    pub fn advance(
        &mut self,
        feeds: &[Feed],
        max_bytes: usize,
        mut visit: impl FnMut(&Event),
    ) -> usize {
        let Recipient { session, identities } = &self.recipient;
        let mut acls = AclCache::default();
        let mut passed_bytes = 0;
        while passed_bytes < max_bytes
            && let Some(Reverse(Place { number, feed, index })) = self.places.pop()
        {
            self.places.extend(Place::at(feeds, feed, index + 1));
            if number < self.first_number {
                continue;
            }
            self.first_number = number + 1;
            let event = &feeds[feed].events[index];
            passed_bytes += event.frame_bytes();
            // An event must not tell a client of a znode that it may not read.
            let may_read = |acl| acls.check(acl, *session, identities, Permissions::READ).is_ok();
            if event.readers.as_ref().is_none_or(may_read) {
                visit(event);
            }
        }
        passed_bytes
    }
}

impl Place {
    fn at(feeds: &[Feed], feed: usize, index: usize) -> Option<Reverse<Self>> {
        let number = feeds[feed].events.get(index)?.number;
        Some(Reverse(Self { number, feed, index }))
    }
}
