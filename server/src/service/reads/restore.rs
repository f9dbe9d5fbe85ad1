//! Restores the watches that a client had on its last connection.
//!
//! The client says which zxid it has seen. A one-shot watch whose znode has changed since then
//! fires at once, and the others are set again. As in ZooKeeper, a persistent watch is only set
//! again, and does not report what it missed.

use paddock_proto::request::{SetWatches, SetWatches2};
use paddock_proto::{ErrorCode, EventKind, Permissions, Stat};

use super::view::View;
use crate::service::outbox::{NO_ZXID, Outbox};
use crate::service::watches::{TooManyWatches, WatchKind};

pub fn all_watches(
    view: &mut View<'_>,
    watches: &SetWatches2<'_>,
    outbox: &mut Outbox,
) -> Result<(), TooManyWatches> {
    one_shot_watches(view, &watches.one_shot, outbox)?;
    for path in &watches.persistent {
        view.watch(path, WatchKind::Persistent)?;
    }
    for path in &watches.recursive {
        view.watch(path, WatchKind::Recursive)?;
    }
    Ok(())
}

pub fn one_shot_watches(
    view: &mut View<'_>,
    watches: &SetWatches<'_>,
    outbox: &mut Outbox,
) -> Result<(), TooManyWatches> {
    for path in &watches.data {
        fire_or_set(view, path, WatchKind::Data, outbox, |stat| match stat {
            Some(stat) => (stat.mzxid > watches.seen).then_some(EventKind::DataChanged),
            None => Some(EventKind::Deleted),
        })?;
    }
    for path in &watches.missing {
        fire_or_set(view, path, WatchKind::Data, outbox, |stat| stat.map(|_| EventKind::Created))?;
    }
    for path in &watches.children {
        fire_or_set(view, path, WatchKind::Children, outbox, |stat| match stat {
            Some(stat) => (stat.pzxid > watches.seen).then_some(EventKind::ChildrenChanged),
            None => Some(EventKind::Deleted),
        })?;
    }
    Ok(())
}

/// `missed_event` is given the znode's stat, or `None` if there is no such znode.
fn fire_or_set(
    view: &mut View<'_>,
    path: &str,
    kind: WatchKind,
    outbox: &mut Outbox,
    missed_event: impl Fn(Option<Stat>) -> Option<EventKind>,
) -> Result<(), TooManyWatches> {
    let missed = match view.find(path, Permissions::READ) {
        Ok(id) => missed_event(Some(view.tree.stat(id))),
        Err(ErrorCode::NoNode) => missed_event(None),
        // An event would tell of a znode that the client may not read.
        Err(_) => None,
    };
    match missed {
        Some(event) => outbox.put_event(event, path, NO_ZXID),
        None => view.watch(path, kind)?,
    }
    Ok(())
}
