//! Tests of firing and of walks, without connections.

use futures_util::poll;
use paddock_proto::SessionId;

use super::*;
use crate::throttle::Throttle;

pub(super) fn caller(number: u64) -> Caller {
    Caller { session: SessionId(number), connection: Zxid(number) }
}

pub(super) fn recipient(caller: Caller) -> Recipient {
    Recipient { session: caller.session, identities: Arc::default() }
}

pub(super) fn watches() -> Watches {
    Watches::new(&Config::new("unused"))
}

pub(super) fn set(watches: &mut Watches, firing: &mut Firing, zxid: u64, path: &str) {
    watches.fire(Zxid(zxid), &Change { kind: EventKind::DataChanged, path, readers: None }, firing);
}

/// The zxids of each connection's events.
fn finish(firing: Firing) -> Vec<(Caller, Vec<u64>)> {
    let zxids = |Delivery { to, events, .. }| {
        let mut zxids = Vec::new();
        events.ok().unwrap().for_each(|event| zxids.push(event.zxid.0));
        (to, zxids)
    };
    firing.finish(recipient).map(zxids).collect()
}

#[test]
fn the_work_of_firing_grows_with_changes_plus_watchers() {
    const MANY: u64 = 2000;
    let work = |changes, watchers| {
        let mut watches = watches();
        for number in 0..watchers {
            watches.add(caller(number), "/", WatchKind::Recursive).unwrap();
            watches.add(caller(number), "/a", WatchKind::Persistent).unwrap();
        }
        let mut firing = Firing::default();
        (0..changes).for_each(|zxid| set(&mut watches, &mut firing, zxid, "/a"));
        firing.take_work()
    };
    assert!(work(MANY, MANY) <= work(MANY, 1) + work(1, MANY));
}

#[test]
fn a_connection_gets_each_change_once_and_in_order_while_its_watches_change() {
    let [one, other] = [1, 2].map(caller);
    let mut watches = watches();
    let mut firing = Firing::default();
    watches.add(one, "/", WatchKind::Recursive).unwrap();
    watches.add(one, "/a", WatchKind::Persistent).unwrap();
    watches.add(other, "/b", WatchKind::Data).unwrap();
    for (zxid, path) in [(1, "/a"), (2, "/b"), (3, "/a"), (4, "/b")] {
        set(&mut watches, &mut firing, zxid, path);
    }

    let mut taken = Vec::new();
    let take = |event: &Event| taken.push(event.zxid.0);
    assert!(firing.take_events_of(one, || recipient(one), take).is_ok());
    assert_eq!(taken, [1, 2, 3, 4]);
    watches.remove(one, "/", WatchKind::Recursive);
    watches.add(other, "/a", WatchKind::Recursive).unwrap();
    for (zxid, path) in [(5, "/b"), (6, "/a/x"), (7, "/a")] {
        set(&mut watches, &mut firing, zxid, path);
    }
    assert_eq!(finish(firing), [(one, vec![7]), (other, vec![2, 6, 7])]);
}

#[tokio::test]
async fn abandoned_watches_vanish_at_once_and_are_removed_a_slice_at_a_time() {
    const PATHS: usize = 10_000;
    let [leaver, stayer] = [1, 2].map(caller);
    let mut table = watches();
    for number in 0..PATHS {
        table.add(leaver, &format!("/{number}"), WatchKind::Data).unwrap();
    }
    table.add(stayer, "/0", WatchKind::Data).unwrap();
    table.abandon(leaver);
    assert_eq!(table.len(), 1);
    assert!(table.watchers("/0").eq([stayer]));
    assert!(table.needs_cleanup());

    let watches = Mutex::new(table);
    let throttle = Arc::new(Throttle::default());
    tokio::spawn(throttle.clone().run());
    let mut pacer = Pacer::new(&throttle);
    let mut cleanup = std::pin::pin!(walk(&watches, &mut pacer, |watches, path| {
        watches.remove_abandoned(path);
        true
    }));
    let paths_left = || {
        let table = &watches.lock().table;
        (0..table.shard_count()).map(|shard| table.paths_in(shard).count()).sum::<usize>()
    };
    assert!(poll!(&mut cleanup).is_pending());
    assert!(paths_left() > PATHS / 2);
    cleanup.await;
    assert_eq!(paths_left(), 1);
    assert!(!watches.lock().needs_cleanup());
}
