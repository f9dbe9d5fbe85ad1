//! Watches, through the Rust client.

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use paddock_client::{Change, CreateMode, Error, Event, Outcome, Update};
use paddock_proto::request::{AddWatch, CreateFlags, Multi, Read, WatchMode, Write};
use paddock_testkit::RawClient;
use paddock_testkit::requests::{create, lookup, set};

use crate::support::*;

fn event(change: Change, path: &str) -> Event {
    Event { change, path: path.into() }
}

/// An event as a persistent watch reports it.
fn update(change: Change, path: &str) -> Update {
    Update::Event(event(change, path))
}

#[tokio::test]
async fn a_watch_has_fired_by_the_time_a_read_shows_its_change() -> Result<()> {
    let cluster = start(3).await?;
    let watcher = connect_to(&cluster, 1).await?;
    let writer = connect_to(&cluster, 2).await?;
    put(&writer, "/n", "").await?;
    for round in 0..50 {
        let (.., data_watch) = watcher.watch_data("/n").await?;
        let (_, exists_watch) = watcher.watch_exists("/n").await?;
        writer.set("/n", round.to_string()).await?;
        assert_eq!(text(&watcher, "/n").await?, round.to_string());
        for watch in [data_watch, exists_watch] {
            let fired = tokio::task::unconstrained(watch).now_or_never();
            assert_eq!(fired, Some(Ok(event(Change::DataChanged, "/n"))));
        }
    }
    Ok(())
}

#[tokio::test]
async fn one_time_watches_report_what_changed_during_a_reconnect_and_otherwise_stay() -> Result<()>
{
    let cluster = start(3).await?;
    let (watcher, link) = connect_by_link(&cluster).await?;
    let writer = connect(&cluster).await?;
    for path in ["/changed", "/gone", "/parent", "/quiet"] {
        put(&writer, path, "").await?;
    }
    let (.., changed) = watcher.watch_data("/changed").await?;
    let (_, gone) = watcher.watch_children("/gone").await?;
    let (_, parent) = watcher.watch_children("/parent").await?;
    let (_, born) = watcher.watch_exists("/parent/kid").await?;
    let (.., mut quiet) = watcher.watch_data("/quiet").await?;

    link.cut();
    writer.transaction().set("/changed", "").delete("/gone").commit().await?;
    writer.create("/parent/kid", "", CreateMode::Persistent).await?;
    link.reset();
    link.restore();

    assert_eq!(soon(changed).await?, event(Change::DataChanged, "/changed"));
    assert_eq!(soon(gone).await?, event(Change::Deleted, "/gone"));
    assert_eq!(soon(parent).await?, event(Change::ChildrenChanged, "/parent"));
    assert_eq!(soon(born).await?, event(Change::Created, "/parent/kid"));
    watcher.sync().await?;
    assert_eq!((&mut quiet).now_or_never(), None);

    writer.set("/quiet", "").await?;
    assert_eq!(soon(quiet).await?, event(Change::DataChanged, "/quiet"));
    Ok(())
}

#[tokio::test]
async fn persistent_watches_report_a_gap_at_a_reconnect_and_then_go_on() -> Result<()> {
    let cluster = start(3).await?;
    let (watcher, link) = connect_by_link(&cluster).await?;
    let writer = connect(&cluster).await?;
    put(&writer, "/parent", "").await?;
    let mut node = watcher.watch_node("/parent").await?;
    let mut subtree = watcher.watch_subtree("/parent").await?;
    // A one-time watch on the same path is restored beside them.
    let (_, children) = watcher.watch_children("/parent").await?;

    link.cut();
    put(&writer, "/parent/kid", "").await?;
    link.reset();
    link.restore();
    assert_eq!(soon(children).await?, event(Change::ChildrenChanged, "/parent"));
    assert_eq!(soon(node.recv()).await?, Update::Gap);
    assert_eq!(soon(subtree.recv()).await?, Update::Gap);
    watcher.sync().await?;

    writer.transaction().delete("/parent/kid").set("/parent", "").commit().await?;
    until(async || node.recv().await == Ok(update(Change::DataChanged, "/parent"))).await;
    until(async || subtree.recv().await == Ok(update(Change::Deleted, "/parent/kid"))).await;
    Ok(())
}

#[tokio::test]
async fn dropping_watches_as_their_events_arrive_leaves_none_and_keeps_the_connection() -> Result<()>
{
    let cluster = start(1).await?;
    let watcher = connect(&cluster).await?;
    let deleter = connect(&cluster).await?;
    let mut session_events = watcher.events();
    for _ in 0..200 {
        put(&deleter, "/n", "").await?;
        let watch_and_drop = async {
            let _persistent = watcher.watch_subtree("/n").await?;
            let _one_time = watcher.watch_exists("/n").await?;
            Ok(())
        };
        tokio::try_join!(watch_and_drop, deleter.delete("/n"))?;
    }
    watcher.sync().await?;
    assert_eq!(status_of(&cluster, 1).watches, 0);
    assert_eq!(session_events.recv().now_or_never(), None);
    Ok(())
}

#[tokio::test]
async fn dropping_one_watch_does_not_remove_another_that_is_being_set() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let (_, first) = client.watch_exists("/n").await?;
    let setting_second = begin(client.watch_exists("/n")).await;
    drop(first);
    let (_, second) = setting_second.await?;

    put(&client, "/n", "").await?;
    assert_eq!(soon(second).await?, event(Change::Created, "/n"));
    Ok(())
}

#[tokio::test]
async fn a_persistent_watch_that_is_not_read_reports_a_gap() -> Result<()> {
    const EVENTS_KEPT: usize = 4095;
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    put(&client, "/n", "").await?;
    let mut watch = client.watch_node("/n").await?;

    try_join_all((0..5000).map(|_| client.set("/n", ""))).await?;
    for _ in 0..EVENTS_KEPT {
        assert_eq!(watch.recv().await?, update(Change::DataChanged, "/n"));
    }
    assert_eq!(watch.recv().await?, Update::Gap);

    client.delete("/n").await?;
    assert_eq!(watch.recv().await?, update(Change::Deleted, "/n"));
    Ok(())
}

#[tokio::test]
async fn watches_report_the_end_of_their_session() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let (_, one_time) = client.watch_exists("/n").await?;
    let mut persistent = client.watch_subtree("/").await?;

    cluster.expire_session(client.session_id()).await?;
    assert_eq!(soon(one_time).await, Err(Error::SessionEnded(Outcome::NoEffect)));
    assert_eq!(soon(persistent.recv()).await, Err(Error::SessionEnded(Outcome::NoEffect)));
    Ok(())
}

#[tokio::test]
async fn a_crowd_gets_every_event_of_many_changes_in_order_and_ahead_of_later_replies() -> Result<()>
{
    const CHANGES: usize = 100;
    let cluster = start(1).await?;
    let mut crowd = Vec::new();
    for _ in 0..300 {
        let mut client = RawClient::open(&cluster.connect_string()).await?;
        let watch = AddWatch { path: "/".into(), mode: WatchMode::Recursive };
        assert_eq!(client.code(Read::AddWatch(watch)).await?, 0);
        crowd.push(client);
    }
    let paths = Vec::from_iter((0..CHANGES).map(|number| format!("/{number}")));
    let creates = paths.iter().map(|path| create(path, CreateFlags::PERSISTENT));
    let mut writer = crowd.pop().unwrap();
    let reply = writer.call(Write::Multi(Multi(creates.collect()))).await?;
    assert!(reply.events.iter().map(|event| &event.path).eq(&paths));

    // A client that sends nothing gets its events too.
    let mut idle = crowd.pop().unwrap();
    for _ in 0..CHANGES {
        assert!(idle.receive().await?.is_event());
    }
    assert_eq!(writer.call(set("/0", b"")).await?.events.len(), 1);
    for mut client in crowd {
        let reply = client.call(Read::Exists(lookup("/0"))).await?;
        assert!(reply.events.iter().map(|event| &event.path).eq(paths.iter().chain(&paths[..1])));
    }
    Ok(())
}
