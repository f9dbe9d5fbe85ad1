//! Watch events that are recorded once, however many connections they are for.
//!
//! A *feed* holds the changes that one set of watchers is told of, such as all who have a recursive
//! watch on one path. A connection's events are the merge of its feeds. Merging and encoding them is
//! the work that grows with changes times watchers, and it is left to each connection's own task.

use std::sync::Arc;

use paddock_proto::{EventKind, Identity, Permissions, SessionId, Zxid};

use crate::state::AclCache;
use crate::state::acl::AccessList;

/// The size of an event's frame, less its path.
const FRAME_BYTES: usize = 32;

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

/// Who is told of events, as of when they happened.
pub struct Recipient {
    pub session: SessionId,
    pub identities: Arc<[Identity]>,
}

/// One connection's events, before they are encoded.
pub struct SharedEvents {
    pub(super) feeds: Vec<Arc<Feed>>,
    /// The connection has had the events with lower numbers.
    pub(super) first_number: u64,
    pub(super) recipient: Recipient,
}

impl Event {
    pub(super) fn frame_bytes(&self) -> usize {
        FRAME_BYTES + self.path.len()
    }
}

impl SharedEvents {
    /// The size of the events' frames at most. It counts a change once for each feed that has it.
    pub fn bytes(&self) -> usize {
        self.feeds.iter().map(|feed| feed.bytes).sum()
    }

    /// This connection's part of the memory that the feeds take.
    pub fn own_bytes(&self) -> usize {
        self.feeds.iter().map(|feed| feed.bytes.div_ceil(feed.watcher_count.max(1))).sum()
    }

    /// Whether encoding the events at once could take changes times watchers.
    pub fn are_worth_deferring(&self) -> bool {
        self.bytes() > FEW_EVENTS_BYTES && self.feeds.iter().any(|feed| feed.watcher_count > 1)
    }

    pub fn for_each(&self, visit: impl FnMut(&Event)) {
        merge(self.feeds.iter().map(Arc::as_ref), self.first_number, &self.recipient, visit);
    }
}

/// Visits the events of some feeds from `first_number` on, in order, and each once.
pub(super) fn merge<'a>(
    mut feeds: impl ExactSizeIterator<Item = &'a Feed>,
    first_number: u64,
    Recipient { session, identities }: &Recipient,
    mut visit: impl FnMut(&Event),
) {
    let unsent = |feed: &'a Feed| {
        &feed.events[feed.events.partition_point(|event| event.number < first_number)..]
    };
    let mut acls = AclCache::default();
    let visit_if_readable = |event: &Event| {
        // An event must not tell a client of a znode that it may not read.
        let may_read = |acl| acls.check(acl, *session, identities, Permissions::READ).is_ok();
        if event.readers.as_ref().is_none_or(may_read) {
            visit(event);
        }
    };
    if feeds.len() == 1
        && let Some(only) = feeds.next()
    {
        return unsent(only).iter().for_each(visit_if_readable);
    }
    let mut events = Vec::from_iter(feeds.flat_map(unsent));
    events.sort_by_key(|event| event.number);
    events.dedup_by_key(|event| event.number);
    events.into_iter().for_each(visit_if_readable);
}
