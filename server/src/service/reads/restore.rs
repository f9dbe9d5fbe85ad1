//! Restores the watches that a client had on its last connection.
//!
//! The client says which zxid it has seen. A one-shot watch whose znode has changed since then
//! fires at once, and the others are set again. As in ZooKeeper, a persistent watch is only set
//! again, and does not report what it missed.
//!
//! A request can hold millions of paths, so it is worked through in slices, between which the state
//! may change. That loses no event: a change before a watch's slice is one that it has missed, and
//! a change after it fires the watch. The request stays at the head of its pipeline meanwhile, so
//! the reply to no later request can show a change before its event.

use bytes::{Buf, BytesMut};
use paddock_proto::{Decode, ErrorCode, EventKind, Malformed, OpCode, Permissions, Zxid, path};

use super::cost::WATCH_WORK;
use super::view::View;
use crate::service::outbox::{NO_ZXID, Outbox};
use crate::service::watches::{TooManyWatches, WatchKind};

/// One slice takes about this much of the request.
const SLICE_BYTES: usize = 4 << 10;

/// A watch typically takes 32 bytes of the request.
const WORK_PER_BYTE: usize = WATCH_WORK / 32;

/// The lists of paths in a `setWatches2`, in order. A `setWatches` has only the first three.
const LISTS: [List; 5] =
    [List::Data, List::Missing, List::Children, List::Persistent, List::Recursive];

#[derive(Clone, Copy)]
enum List {
    Data,
    Missing,
    Children,
    Persistent,
    Recursive,
}

/// A request to restore watches, and how far it has come.
pub struct Restore {
    rest: BytesMut,
    place: Place,
}

struct Place {
    /// The last zxid that the client saw, once that has been decoded.
    seen: Option<Zxid>,
    list: List,
    paths_left: u32,
    later_lists: &'static [List],
}

impl Restore {
    pub fn new(opcode: OpCode, body: BytesMut) -> Self {
        let later_lists = if opcode == OpCode::SET_WATCHES { &LISTS[..3] } else { &LISTS[..] };
        Self { rest: body, place: Place { seen: None, list: LISTS[0], paths_left: 0, later_lists } }
    }

    pub fn work_left(&self) -> usize {
        self.rest.len() * WORK_PER_BYTE
    }

    pub fn next_slice_work(&self) -> usize {
        self.work_left().min(SLICE_BYTES * WORK_PER_BYTE)
    }

    /// Restores the next slice of watches. After the last, it gives the request's result.
    pub(super) fn restore_slice(
        &mut self,
        view: &mut View<'_>,
        outbox: &mut Outbox,
    ) -> Result<Option<Result<(), ErrorCode>>, TooManyWatches> {
        let mut input = &self.rest[..];
        while self.rest.len() - input.len() < SLICE_BYTES {
            match self.place.next_path(&mut input) {
                Err(malformed) => return Ok(Some(Err(malformed.into()))),
                Ok(None) => return Ok(Some(Ok(()))),
                // No znode can have a longer path, so the client cannot have missed anything.
                Ok(Some((_, path))) if path.len() > path::MAX_BYTES => {}
                Ok(Some((seen, path))) => {
                    let path = String::from_utf8_lossy(path);
                    fire_or_set(view, self.place.list, &path, seen, outbox)?;
                }
            }
        }
        self.rest.advance(self.rest.len() - input.len());
        Ok(None)
    }
}

impl Place {
    /// Decodes the next path, and gives it with the zxid that the client has seen.
    fn next_path<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<(Zxid, &'a [u8])>, Malformed> {
        let seen = match self.seen {
            Some(seen) => seen,
            None => *self.seen.insert(Zxid::decode(input)?),
        };
        while self.paths_left == 0 {
            let Some(list) = self.later_lists.split_off_first() else { return Ok(None) };
            self.list = *list;
            self.paths_left = match i32::decode(input)? {
                // A null list is an empty one.
                -1 => 0,
                length => length.try_into().map_err(|_| Malformed)?,
            };
        }
        self.paths_left -= 1;
        Ok(Some((seen, Option::decode(input)?.unwrap_or_default())))
    }
}

fn fire_or_set(
    view: &mut View<'_>,
    list: List,
    path: &str,
    seen: Zxid,
    outbox: &mut Outbox,
) -> Result<(), TooManyWatches> {
    let kind = match list {
        List::Data | List::Missing => WatchKind::Data,
        List::Children => WatchKind::Children,
        List::Persistent => return view.watch(path, WatchKind::Persistent),
        List::Recursive => return view.watch(path, WatchKind::Recursive),
    };
    let found = view.find(path, Permissions::READ).map(|id| view.tree[id].meta);
    let missed = match (list, found) {
        (List::Missing, Ok(_)) => Some(EventKind::Created),
        (List::Data, Ok(meta)) if meta.mzxid > seen => Some(EventKind::DataChanged),
        (List::Children, Ok(meta)) if meta.pzxid > seen => Some(EventKind::ChildrenChanged),
        (List::Data | List::Children, Err(ErrorCode::NoNode)) => Some(EventKind::Deleted),
        // Nothing has changed, or an event would tell of a znode that the client may not read.
        _ => None,
    };
    match missed {
        Some(event) => outbox.put_event(event, path, NO_ZXID),
        None => view.watch(path, kind)?,
    }
    Ok(())
}
