//! Tests of what deferred events cost the connections that have yet to send them.

use std::io::Cursor;
use std::pin::pin;
use std::time::Duration;

use futures_util::poll;
use paddock_proto::{Acl, Identity, Permissions};

use super::tests::{caller, recipient, set, watches};
use super::*;
use crate::service::budget::Budget;
use crate::service::buffers::Buffers;
use crate::service::connection::{Connection, Phase};
use crate::service::connections::Connections;
use crate::state::acl::Interner;

const MIB: usize = 1 << 20;

/// Connections that each have a recursive watch on each of the paths.
fn watchers(count: u64, paths: &[&str], budget: &Arc<Budget>) -> (Watches, Vec<Arc<Connection>>) {
    let mut watches = watches();
    let connect = |caller| {
        paths.iter().for_each(|path| watches.add(caller, path, WatchKind::Recursive).unwrap());
        Arc::new(Connection::new(caller, Duration::from_secs(10), budget.clone()))
    };
    let connections = (0..count).map(caller).map(connect).collect();
    (watches, connections)
}

fn deliver(firing: Firing, connections: &[Arc<Connection>]) {
    for Delivery { to, events, .. } in firing.finish(recipient) {
        connections[to.session.0 as usize].lock().put_events(events.ok().unwrap());
    }
}

/// What each release takes, until the outbox is empty.
fn release_all(connection: &Connection) -> Vec<Vec<u8>> {
    let outbox = &mut connection.lock().outbox;
    let mut parts = Vec::new();
    while !outbox.is_empty() {
        let mut output = Cursor::default();
        outbox.release(&mut output, false);
        parts.push(output.into_inner());
    }
    assert_eq!(outbox.len(), 0);
    parts
}

#[tokio::test]
async fn slow_watchers_are_closed_before_the_acls_of_their_events_pass_the_limit() {
    const MAX_BYTES: usize = 16 * MIB;
    let budget = Arc::new(Budget::new(MAX_BYTES));
    let (mut watches, connections) = watchers(6, &["/"], &budget);
    let (prompt, slow) = connections.split_at(3);
    let table = Arc::new(Connections::default());
    connections.iter().for_each(|connection| table.insert(connection.clone()));
    let buffers = Arc::new(Buffers::new(budget, table));

    let path = &format!("/{}", "n".repeat(300));
    let mut acls = Vec::new();
    for number in 0..40 {
        let id = format!("{number}:{}", "x".repeat(MIB));
        let identity = Identity { scheme: "digest".into(), id };
        let acl = Interner::default().intern(&[Acl { permissions: Permissions::ALL, identity }]);
        acls.push(Arc::downgrade(&acl));
        let mut firing = Firing::default();
        let change = Change { kind: EventKind::Deleted, path, readers: Some(&acl) };
        watches.fire(Zxid(number), &change, &mut firing);
        drop(acl);
        deliver(firing, &connections);

        assert!(poll!(pin!(buffers.clone().run())).is_pending());
        assert!(acls.iter().filter(|acl| acl.strong_count() > 0).count() * MIB <= MAX_BYTES);
        prompt.iter().for_each(|connection| drop(release_all(connection)));
    }
    assert!(prompt.iter().all(|connection| connection.lock().phase() == Phase::Open));
    assert!(slow.iter().all(|connection| connection.lock().phase() == Phase::Closed));
}

#[test]
fn a_burst_under_overlapping_watches_counts_once() {
    let budget = Arc::new(Budget::new(64 * MIB));
    let (mut watches, connections) = watchers(2, &["/", "/a", "/a/b"], &budget);
    let path = format!("/a/b/{}", "n".repeat(MIB / 16));
    for changes in [28 * 16, 1] {
        let mut firing = Firing::default();
        (0..changes).for_each(|zxid| set(&mut watches, &mut firing, zxid, &path));
        deliver(firing, &connections);
    }
    assert!(connections.iter().all(|connection| connection.lock().phase() == Phase::Open));
    assert_eq!(budget.excess_bytes(), 0);
}

#[test]
fn a_burst_is_released_in_parts_and_keeps_its_place() {
    let budget = Arc::new(Budget::new(64 * MIB));
    let (mut watches, connections) = watchers(3, &["/", "/a"], &budget);
    let [deferring, encoding] = [&connections[0], &connections[2]];
    let put = |to: &Connection, path: &str, zxid| {
        to.lock().put_event(EventKind::DataChanged, path, Zxid(zxid));
    };
    let mut firing = Firing::default();
    [deferring, encoding].into_iter().for_each(|connection| put(connection, "/before", 0));
    for zxid in 1..2000 {
        let path = format!("/{}/{}", ["a", "b"][zxid as usize % 2], "n".repeat(1000));
        set(&mut watches, &mut firing, zxid, &path);
        put(encoding, &path, zxid);
    }
    assert!(firing.take_events_of(caller(2), || recipient(caller(2)), |_| {}).is_ok());
    deliver(firing, &connections);
    [deferring, encoding].into_iter().for_each(|connection| put(connection, "/after", 2000));

    let parts = release_all(deferring);
    assert!(parts.iter().all(|part| part.len() < MIB / 2));
    assert!(parts.concat() == release_all(encoding).concat());
}
