//! Watches, through the Rust client.

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use paddock_client::{Change, CreateMode, Error, Event, Outcome, Update};

use crate::support::*;

fn event(change: Change, path: &str) -> Event {
    Event { change, path: path.into() }
}

#[tokio::test]
async fn a_watch_has_fired_by_the_time_a_read_shows_its_change() -> Result<()> {
    let cluster = start(3).await?;
    let (watcher, writer) = (connect_to(&cluster, 1).await?, connect_to(&cluster, 2).await?);
    put(&writer, "/n", "").await?;
    for round in 0..50 {
        let ((_, _, first), (_, second)) =
            (watcher.watch_data("/n").await?, watcher.watch_exists("/n").await?);
        writer.set("/n", round.to_string()).await?;
        assert_eq!(text(&watcher, "/n").await?, round.to_string());
        for watch in [first, second] {
            assert_eq!(
                tokio::task::unconstrained(watch).now_or_never(),
                Some(Ok(event(Change::DataChanged, "/n")))
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_kind_of_watch_survives_a_reconnect() -> Result<()> {
    let cluster = start(3).await?;
    let link = cluster.link().await?;
    let (watcher, writer) =
        (paddock_client::Client::connect(&link.connect_string()).await?, connect(&cluster).await?);
    for path in ["/changed", "/gone", "/parent", "/quiet"] {
        put(&writer, path, "").await?;
    }
    let (changed, gone) =
        (watcher.watch_data("/changed").await?.2, watcher.watch_children("/gone").await?.1);
    let (parent, born) =
        (watcher.watch_children("/parent").await?.1, watcher.watch_exists("/parent/kid").await?.1);
    let mut quiet = watcher.watch_data("/quiet").await?.2;
    let (mut node, mut subtree) =
        (watcher.watch_node("/parent").await?, watcher.watch_subtree("/parent").await?);

    link.cut();
    writer
        .transaction()
        .set("/changed", "")
        .delete("/gone")
        .create("/parent/kid", "", CreateMode::Persistent)
        .commit()
        .await?;
    link.reset();
    link.restore();

    assert_eq!(soon(changed).await?, event(Change::DataChanged, "/changed"));
    assert_eq!(soon(gone).await?, event(Change::Deleted, "/gone"));
    assert_eq!(soon(parent).await?, event(Change::ChildrenChanged, "/parent"));
    assert_eq!(soon(born).await?, event(Change::Created, "/parent/kid"));
    assert_eq!((soon(node.recv()).await?, soon(subtree.recv()).await?), (Update::Gap, Update::Gap));
    watcher.sync().await?;
    assert_eq!((&mut quiet).now_or_never(), None);

    writer
        .transaction()
        .set("/quiet", "")
        .delete("/parent/kid")
        .set("/parent", "")
        .commit()
        .await?;
    assert_eq!(soon(quiet).await?, event(Change::DataChanged, "/quiet"));
    until(async || node.recv().await == Ok(Update::Event(event(Change::DataChanged, "/parent"))))
        .await;
    until(async || {
        subtree.recv().await == Ok(Update::Event(event(Change::Deleted, "/parent/kid")))
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn dropping_watches_as_their_events_arrive_leaves_none_and_harms_nothing() -> Result<()> {
    let cluster = start(1).await?;
    let (watcher, deleter) = (connect(&cluster).await?, connect(&cluster).await?);
    let mut events = watcher.events();
    for _ in 0..200 {
        put(&deleter, "/n", "").await?;
        let watch_and_drop = async {
            let _persistent = watcher.watch_subtree("/n").await?;
            watcher.watch_exists("/n").await.map(drop)
        };
        tokio::try_join!(watch_and_drop, deleter.delete("/n"))?;
    }
    watcher.sync().await?;
    assert_eq!(cluster.server(1)?.status().watches, 0);
    assert_eq!(events.recv().now_or_never(), None);
    Ok(())
}

#[tokio::test]
async fn dropping_one_watch_does_not_remove_another_that_is_being_set() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let (_, first) = client.watch_exists("/n").await?;
    let second = begin(client.watch_exists("/n")).await;
    drop(first);
    let (_, second) = second.await?;
    put(&client, "/n", "").await?;
    assert_eq!(soon(second).await?, event(Change::Created, "/n"));
    Ok(())
}

#[tokio::test]
async fn a_persistent_watch_that_is_not_read_reports_a_gap() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    put(&client, "/n", "").await?;
    let mut watch = client.watch_node("/n").await?;
    try_join_all((0..5000).map(|_| client.set("/n", ""))).await?;
    for _ in 0..4095 {
        assert_eq!(watch.recv().await?, Update::Event(event(Change::DataChanged, "/n")));
    }
    assert_eq!(watch.recv().await?, Update::Gap);
    client.delete("/n").await?;
    assert_eq!(watch.recv().await?, Update::Event(event(Change::Deleted, "/n")));
    Ok(())
}

#[tokio::test]
async fn watches_report_the_end_of_their_session() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let ((_, once), mut persistent) =
        (client.watch_exists("/n").await?, client.watch_subtree("/").await?);
    cluster.expire_session(client.session_id()).await?;
    assert_eq!(soon(once).await, Err(Error::SessionEnded(Outcome::NoEffect)));
    assert_eq!(soon(persistent.recv()).await, Err(Error::SessionEnded(Outcome::NoEffect)));
    Ok(())
}
