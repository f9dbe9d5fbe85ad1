//! The session's watches.
//!
//! The server keeps one watch for each path and type on a connection. Any number of the user's
//! watches can share it, and this module gives each of them the event. The server's watches end
//! with their connection, so they are set again on the next one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use paddock_platform::planted_bug;
use paddock_proto::request::{Read, SetWatches2, WatchType};
use paddock_proto::{Zxid, path};
use tokio::sync::{mpsc, oneshot};

use super::events::{Change, Event, Update};

/// How many updates a persistent watch may leave unread. The last of them is then a gap.
const BACKLOG: usize = 4096;

/// Watches are restored in requests of about this size, well below the limit on a request.
const RESTORE_BYTES: usize = 128 << 10;

/// Names one of the user's watches. Those that share a watch on the server sort together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchKey {
    pub path: Arc<str>,
    pub watch_type: WatchType,
    id: u64,
}

impl WatchKey {
    /// The keys of all the watches that share one watch on the server.
    fn sharing(path: &Arc<str>, watch_type: WatchType) -> RangeInclusive<Self> {
        let key = |id| Self { path: path.clone(), watch_type, id };
        key(0)..=key(u64::MAX)
    }
}

/// Where a watch's events go.
pub enum Sink {
    Once(oneshot::Sender<Event>),
    Persistent(mpsc::Sender<Update>),
}

impl Sink {
    pub fn persistent() -> (Self, mpsc::Receiver<Update>) {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        (Self::Persistent(sender), receiver)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WatchState {
    /// The read that sets the watch is unanswered. An event that comes meanwhile is about an older
    /// state than the read will show, so the watch ignores it.
    Requested,
    Armed,
    /// The watch was set by an `exists` that found no znode.
    ArmedOnAbsence,
}

struct Watcher {
    state: WatchState,
    sink: Sink,
}

#[derive(Default)]
pub struct Watches {
    all: BTreeMap<WatchKey, Watcher>,
    last_id: u64,
}

impl Watches {
    pub fn add(&mut self, path: &str, watch_type: WatchType, sink: Sink) -> WatchKey {
        self.last_id += 1;
        let key = WatchKey { path: path.into(), watch_type, id: self.last_id };
        self.all.insert(key.clone(), Watcher { state: WatchState::Requested, sink });
        key
    }

    /// Notes that a watch's read has been answered. The watch may have been dropped meanwhile.
    pub fn arm(&mut self, key: &WatchKey, state: WatchState) {
        if let Some(watcher) = self.all.get_mut(key) {
            watcher.state = state;
        }
    }

    /// Removes a watch, and returns whether it was the last to need the server's watch. A watch
    /// that is only requested needs it too, since a removal would be sent after its read and undo
    /// that.
    pub fn remove(&mut self, key: &WatchKey) -> bool {
        self.all.remove(key).is_some()
            && self.all.range(WatchKey::sharing(&key.path, key.watch_type)).next().is_none()
    }

    pub fn clear(&mut self) {
        self.all.clear();
    }

    /// Gives an event to every watch that it concerns, by ZooKeeper's rules.
    pub fn fire(&mut self, change: Change, path: &str) {
        let event = Event { change, path: path.into() };
        let path = Arc::from(path);
        self.fire_type(&path, WatchType::Persistent, &event);
        if matches!(change, Change::Deleted | Change::ChildrenChanged) {
            self.fire_type(&path, WatchType::Children, &event);
        }
        if change != Change::ChildrenChanged {
            self.fire_type(&path, WatchType::Data, &event);
            for ancestor in path::ancestors(&path) {
                self.fire_type(&ancestor.into(), WatchType::Recursive, &event);
            }
        }
    }

    /// Gives an event to the armed watches of one path and type, and removes the one-shot ones.
    fn fire_type(&mut self, path: &Arc<str>, watch_type: WatchType, event: &Event) {
        let one_shots = self.all.extract_if(WatchKey::sharing(path, watch_type), |_, watcher| {
            if watcher.state == WatchState::Requested {
                return false;
            }
            if let Sink::Persistent(updates) = &watcher.sink {
                send_or_mark_gap(updates, Update::Event(event.clone()));
                return false;
            }
            true
        });
        for (_, watcher) in one_shots {
            if let Sink::Once(sender) = watcher.sink {
                _ = sender.send(event.clone());
            }
        }
    }

    /// Returns the requests that set the watches on a new connection.
    ///
    /// The server reports what the one-shot watches have missed since `seen`. It cannot do that for
    /// the persistent ones, so they are told of a gap.
    pub fn restore(&self, seen: Zxid) -> Vec<Read<'_>> {
        let mut requests = Vec::new();
        let mut bytes = 0;
        for (key, watcher) in &self.all {
            // A requested watch is set by its own read, which is sent again.
            if watcher.state == WatchState::Requested {
                continue;
            }
            if let Sink::Persistent(updates) = &watcher.sink {
                planted_bug!(GapNotReported => let updates = &mpsc::channel(1).0);
                send_or_mark_gap(updates, Update::Gap);
            }

            if requests.is_empty() || bytes >= RESTORE_BYTES {
                let mut request = SetWatches2::default();
                request.one_shot.seen = seen;
                requests.push(request);
                bytes = 0;
            }
            let request = requests.last_mut().expect("a request has been started");
            let paths = match (key.watch_type, watcher.state) {
                (WatchType::Data, WatchState::ArmedOnAbsence) => &mut request.one_shot.missing,
                (WatchType::Data, _) => &mut request.one_shot.data,
                (WatchType::Children, _) => &mut request.one_shot.children,
                (WatchType::Recursive, _) => &mut request.recursive,
                (WatchType::Persistent | WatchType::Any, _) => &mut request.persistent,
            };
            let is_listed = paths.last().is_some_and(|last| **last == *key.path);
            if !is_listed {
                bytes += size_of::<i32>() + key.path.len();
                paths.push(Cow::from(&*key.path));
            }
        }
        requests.into_iter().map(Read::SetWatches2).collect()
    }
}

/// Sends an update, or a gap in its place if only one slot is left. If no slot is left, nothing
/// need be sent, because the gap that took the last one is still unread.
fn send_or_mark_gap(updates: &mpsc::Sender<Update>, update: Update) {
    _ = updates.try_send(if updates.capacity() > 1 { update } else { Update::Gap });
}
