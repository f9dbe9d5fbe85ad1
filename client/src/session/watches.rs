//! The session's watches. The server keeps one for each path and type, and these fan it out.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use paddock_proto::request::{Read, SetWatches2, WatchType};
use paddock_proto::{Zxid, path};
use tokio::sync::{mpsc, oneshot};

use crate::{Change, Event, Update};

/// How many updates a persistent watch may leave unread. The last of them is then a gap.
const BACKLOG: usize = 4096;

/// Watches are restored in requests of about this size.
const RESTORE_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchKey {
    pub path: Arc<str>,
    pub watch_type: WatchType,
    id: u64,
}

impl WatchKey {
    fn all(path: &Arc<str>, watch_type: WatchType) -> RangeInclusive<Self> {
        Self { path: path.clone(), watch_type, id: 0 }..=Self {
            path: path.clone(),
            watch_type,
            id: u64::MAX,
        }
    }
}

pub enum Sink {
    Once(oneshot::Sender<Event>),
    Persistent(mpsc::Sender<Update>),
}

impl Sink {
    pub fn persistent() -> (Self, mpsc::Receiver<Update>) {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        (Self::Persistent(sender), receiver)
    }

    fn push(&self, update: Update) {
        if let Self::Persistent(updates) = self {
            // With no room at all, the gap that took the last slot is still unread.
            updates.try_send(if updates.capacity() > 1 { update } else { Update::Gap }).ok();
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arming {
    /// Its read is unanswered, so an event now is about an older state than the read will show.
    Asked,
    Armed,
    ArmedOnAbsence,
}

#[derive(Default)]
pub struct Watches {
    all: BTreeMap<WatchKey, (Arming, Sink)>,
    last_id: u64,
}

impl Watches {
    pub fn add(&mut self, path: &str, watch_type: WatchType, sink: Sink) -> WatchKey {
        self.last_id += 1;
        let key = WatchKey { path: path.into(), watch_type, id: self.last_id };
        self.all.insert(key.clone(), (Arming::Asked, sink));
        key
    }

    pub fn arm(&mut self, key: &WatchKey, arming: Arming) {
        if let Some((state, _)) = self.all.get_mut(key) {
            *state = arming;
        }
    }

    /// Returns whether the server's watch is no longer needed. One that is only asked for counts as
    /// a need, since a removal would be sent after its read and undo it.
    pub fn remove(&mut self, key: &WatchKey) -> bool {
        self.all.remove(key).is_some()
            && self.all.range(WatchKey::all(&key.path, key.watch_type)).next().is_none()
    }

    pub fn clear(&mut self) {
        self.all.clear();
    }

    pub fn fire(&mut self, change: Change, path: &str) {
        let (event, path) = (Event { change, path: path.into() }, Arc::from(path));
        self.fire_all(&path, WatchType::Persistent, &event);
        if matches!(change, Change::Deleted | Change::ChildrenChanged) {
            self.fire_all(&path, WatchType::Children, &event);
        }
        if change != Change::ChildrenChanged {
            self.fire_all(&path, WatchType::Data, &event);
            path::ancestors(&path)
                .for_each(|above| self.fire_all(&above.into(), WatchType::Recursive, &event));
        }
    }

    fn fire_all(&mut self, path: &Arc<str>, watch_type: WatchType, event: &Event) {
        let used_up =
            self.all.extract_if(WatchKey::all(path, watch_type), |_, (arming, sink)| match sink {
                _ if *arming == Arming::Asked => false,
                Sink::Once(_) => true,
                Sink::Persistent(_) => {
                    sink.push(Update::Event(event.clone()));
                    false
                }
            });
        for (_, (_, sink)) in used_up {
            if let Sink::Once(watch) = sink {
                watch.send(event.clone()).ok();
            }
        }
    }

    /// The requests that set the watches on a new connection. The server reports what the one-shot
    /// ones have missed since `seen`. It cannot for the persistent ones, so they are told of a gap.
    pub fn restore(&self, seen: Zxid) -> Vec<Read<'_>> {
        let mut requests = Vec::<SetWatches2>::new();
        let mut bytes = RESTORE_BYTES;
        for (key, (arming, sink)) in
            self.all.iter().filter(|(_, (arming, _))| *arming != Arming::Asked)
        {
            sink.push(Update::Gap);
            if bytes >= RESTORE_BYTES {
                bytes = 0;
                requests.push(SetWatches2::default());
            }
            let Some(request) = requests.last_mut() else { continue };
            request.one_shot.seen = seen;
            let list = match (key.watch_type, arming) {
                (WatchType::Data, Arming::ArmedOnAbsence) => &mut request.one_shot.missing,
                (WatchType::Data, _) => &mut request.one_shot.data,
                (WatchType::Children, _) => &mut request.one_shot.children,
                (WatchType::Recursive, _) => &mut request.recursive,
                (WatchType::Persistent | WatchType::Any, _) => &mut request.persistent,
            };
            if list.last().is_none_or(|last| **last != *key.path) {
                bytes += key.path.len() + 4;
                list.push(Cow::from(&*key.path));
            }
        }
        requests.into_iter().map(Read::SetWatches2).collect()
    }
}
