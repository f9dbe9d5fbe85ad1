//! The watches that have fired under one hold of the state's write lock.
//!
//! A change is added to the [feed](super::events) of each set of watchers that it concerns, and a
//! watcher is visited once for each feed. A persistent or recursive watch keeps its feed from one
//! change to the next. So the work grows with changes plus watchers, and not with their product.

use std::mem;
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};

use super::events::{Burst, Event, FRAME_BYTES, Feed, Merge, Recipient, SharedEvents};
use super::recursive::AncestorSearch;
use super::table::{WatchKind, WatchTable};
use crate::state::{Caller, work};

/// Past this size of all feeds together, only short ones still grow. Only the end of a session from
/// cluster version 1 can get here, since its ephemeral znodes had no limit.
const MAX_BYTES: usize = 128 << 20;
const SHORT_FEED_BYTES: usize = 16 << 10;

/// A feed with no more watchers than this is narrow.
pub const NARROW_WATCHERS: usize = 256;

/// The work of recording or encoding an event, less its path.
const EVENT_WORK: usize = work::NODE / 8;

/// The work of adding a watcher to a feed. It is counted so low that a feed which has every
/// connection does not end a slice, or else each change would visit them all again.
const WATCHER_WORK: usize = 16;

#[derive(Default)]
pub struct Firing {
    feeds: Vec<Feed>,
    /// In the order in which they were first met, so that a simulated run can be replayed.
    watchers: Vec<Watcher>,
    /// The index of each of `watchers`.
    indexes: HashMap<Caller, usize>,
    lasting: LastingFeeds,
    next_number: u64,
    /// The size of all feeds together, in which an event's path counts once.
    bytes: usize,
    /// The size of the events' frames, however many feeds have each.
    distinct_bytes: usize,
    /// The memory of the events' paths and ACLs.
    shared_memory: usize,
    /// The addresses of the ACLs in `shared_memory`. The events keep them from being reused.
    acls: HashSet<usize>,
    pub(super) work: usize,
}

/// The feeds of persistent and recursive watches that later changes are added to.
#[derive(Default)]
struct LastingFeeds {
    /// The table's count of changes when these feeds got their watchers.
    as_of: u64,
    by_path: HashMap<(Arc<str>, WatchKind), usize>,
    ancestors: AncestorSearch,
}

struct Watcher {
    caller: Caller,
    feeds: Vec<usize>,
    /// The watcher has had the events with lower numbers.
    first_number: u64,
    /// The part of [`Firing::distinct_bytes`] that those events are.
    past_bytes: usize,
}

/// What is left for one connection when the lock is released.
pub struct Delivery {
    pub to: Caller,
    pub events: Result<SharedEvents, TooManyEvents>,
    /// Whether any of the events is for only a few connections.
    pub is_narrow: bool,
}

/// Some of a connection's events have been left out.
pub struct TooManyEvents;

impl Firing {
    /// The work since the last call.
    pub fn take_work(&mut self) -> usize {
        mem::take(&mut self.work)
    }

    /// Visits a connection's events so far, which [`Firing::finish`] then leaves out.
    pub fn take_events_of(
        &mut self,
        caller: Caller,
        recipient: impl FnOnce() -> Recipient,
        visit: impl FnMut(&Event),
    ) -> Result<(), TooManyEvents> {
        let Some(index) = self.indexes.get(&caller) else { return Ok(()) };
        let watcher = &mut self.watchers[*index];
        let first_number = mem::replace(&mut watcher.first_number, self.next_number);
        if first_number == self.next_number {
            return Ok(());
        }
        watcher.past_bytes = self.distinct_bytes;
        check_whole(watcher.feeds.iter().map(|index| &self.feeds[*index]))?;
        let numbers = (self.next_number - first_number) as usize;
        self.work += EVENT_WORK * (numbers + watcher.feeds.len());
        let mut merge = Merge::new(watcher.feeds.clone(), first_number, recipient());
        merge.advance(&self.feeds, usize::MAX, visit);
        Ok(())
    }

    /// Hands out the events that have not been taken.
    pub fn finish(self, recipient: impl Fn(Caller) -> Recipient) -> impl Iterator<Item = Delivery> {
        let entries: usize = self.feeds.iter().map(|feed| feed.events.capacity()).sum();
        let memory = size_of::<Burst>()
            + self.feeds.capacity() * size_of::<Feed>()
            + entries * size_of::<Event>()
            + self.shared_memory;
        let burst = Arc::new(Burst { feeds: self.feeds, memory, charge: OnceLock::new() });
        let waiting = self.watchers.into_iter();
        waiting.filter(move |watcher| watcher.first_number < self.next_number).map(move |watcher| {
            let Watcher { caller, feeds: indexes, first_number, past_bytes } = watcher;
            let feeds = || indexes.iter().map(|index| &burst.feeds[*index]);
            let is_narrow = feeds().any(|feed| feed.watcher_count <= NARROW_WATCHERS);
            let has_other_watchers = feeds().any(|feed| feed.watcher_count > 1);
            let feed_bytes: usize = feeds().map(|feed| feed.bytes).sum();
            let events = check_whole(feeds()).map(|()| SharedEvents {
                burst: burst.clone(),
                merge: Merge::new(indexes, first_number, recipient(caller)),
                bytes: feed_bytes.min(self.distinct_bytes - past_bytes),
                has_other_watchers,
            });
            Delivery { to: caller, events, is_narrow }
        })
    }

    /// Begins a feed for these watchers, unless there are none, and returns its index.
    pub(super) fn new_feed<'a>(
        &mut self,
        watchers: impl ExactSizeIterator<Item = &'a Caller>,
    ) -> Option<usize> {
        let watcher_count = watchers.len();
        if watcher_count == 0 {
            return None;
        }
        let feed = self.feeds.len();
        self.feeds.push(Feed { watcher_count, ..Feed::default() });
        for &caller in watchers {
            let index = *self.indexes.entry(caller).or_insert_with(|| {
                let feeds = Vec::new();
                self.watchers.push(Watcher { caller, feeds, first_number: 0, past_bytes: 0 });
                self.watchers.len() - 1
            });
            self.watchers[index].feeds.push(feed);
        }
        self.work += WATCHER_WORK * watcher_count;
        Some(feed)
    }

    /// The feed of the persistent or recursive watches on this very path, if there are any.
    pub(super) fn lasting_feed(
        &mut self,
        table: &mut WatchTable,
        path: &str,
        kind: WatchKind,
    ) -> Option<usize> {
        self.forget_outdated_feeds(table);
        self.work += path.len();
        table.watchers(path, kind)?;
        let key = (table.watched_path(path)?.clone(), kind);
        if let Some(feed) = self.lasting.by_path.get(&key) {
            return Some(*feed);
        }
        // Otherwise a busy znode could gather watchers that have gone, and visit them for ever.
        table.remove_abandoned(path, kind);
        let feed = self.new_feed(table.watchers(path, kind)?.iter())?;
        self.lasting.by_path.insert(key, feed);
        Some(feed)
    }

    /// Adds to `feeds` those of the recursive watches on a path and on its ancestors.
    pub(super) fn recursive_feeds(
        &mut self,
        table: &mut WatchTable,
        path: &str,
        feeds: &mut Vec<usize>,
    ) {
        self.forget_outdated_feeds(table);
        let mut ancestors = mem::take(&mut self.lasting.ancestors);
        feeds.extend(
            ancestors.of(path, |path| self.lasting_feed(table, path, WatchKind::Recursive)),
        );
        self.lasting.ancestors = ancestors;
    }

    /// Gives an event the next number, and adds it to some feeds.
    pub(super) fn record(&mut self, feeds: &[usize], event: impl FnOnce(u64) -> Event) {
        if feeds.is_empty() {
            return;
        }
        let event = event(self.next_number);
        self.next_number += 1;
        let mut copies = 0;
        for &feed in feeds {
            let feed = &mut self.feeds[feed];
            feed.is_cut_short |= self.bytes > MAX_BYTES && feed.bytes > SHORT_FEED_BYTES;
            if !feed.is_cut_short {
                feed.events.push(event.clone());
                feed.bytes += event.frame_bytes();
                copies += 1;
            }
        }
        if copies > 0 {
            self.bytes += copies * FRAME_BYTES + event.path.len();
            self.distinct_bytes += event.frame_bytes();
            self.shared_memory += event.path.len();
            if let Some(acl) = &event.readers
                && self.acls.insert(Arc::as_ptr(acl).addr())
            {
                self.shared_memory += acl.memory();
            }
        }
        self.work += EVENT_WORK * feeds.len();
    }

    /// The apply loop answers some reads, and those can set and remove watches between two changes.
    fn forget_outdated_feeds(&mut self, table: &WatchTable) {
        if self.lasting.as_of != table.lasting_changes() {
            self.lasting = LastingFeeds { as_of: table.lasting_changes(), ..Default::default() };
        }
    }
}

fn check_whole<'a>(mut feeds: impl Iterator<Item = &'a Feed>) -> Result<(), TooManyEvents> {
    if feeds.any(|feed| feed.is_cut_short) { Err(TooManyEvents) } else { Ok(()) }
}
