//! Paddock's locks and the stock libraries' exclude each other, both ways, on one path.

use futures_util::poll;
use paddock_client::{Client, Lock};

use crate::programs::Program;
use crate::support::*;

/// Checks both orders of arrival. `theirs` names a lock of the other program, at `ours`'s path.
async fn exclude_each_other(
    client: &Client,
    ours: Lock,
    other: &mut Program,
    theirs: &str,
) -> Result<()> {
    let path = ours.path();
    let guard = ours.lock().await?;
    assert_eq!(other.ask(&format!("try {theirs} {path}")).await?, "false", "{theirs} got in");
    until(async || count(client, path).await == 1).await;
    other.tell(&format!("take {theirs} {path}")).await?;
    until(async || count(client, path).await == 2).await;
    guard.unlock().await?;
    assert_eq!(other.line().await?, "true");

    assert!(ours.try_lock().await?.is_none(), "got in beside {theirs}");
    let mut waiter = begin(ours.lock()).await;
    until(async || count(client, path).await == 2).await;
    assert!(poll!(&mut waiter).is_pending());
    assert!(
        client.locks(path).await?[path].iter().map(|contender| contender.holds).eq([true, false])
    );
    other.ask("release").await?;
    Ok(soon(waiter).await?.unlock().await?)
}

#[tokio::test]
async fn curators_mutex_read_write_lock_and_latch() -> Result<()> {
    let cluster = start(3).await?;
    let (client, mut curator) =
        (connect(&cluster).await?, Program::java("CuratorLocks", &cluster.connect_string()).await?);
    let rw = client.rw_lock("/rw");
    for (ours, theirs) in [
        (client.fair_lock("/mutex"), "mutex"),
        (rw.write(), "write"),
        (rw.write(), "read"),
        (rw.read(), "write"),
        (client.election("/latch").candidate("rust"), "latch"),
    ] {
        exclude_each_other(&client, ours, &mut curator, theirs).await?;
    }

    let writing = rw.write().lock().await?;
    let _reading = writing.downgrade().await?;
    assert_eq!(curator.ask("try write /rw").await?, "false");
    assert_eq!(curator.ask("take read /rw").await?, "true");
    assert!(rw.read().try_lock().await?.is_some());
    curator.ask("release").await?;

    assert_eq!(curator.ask("take latch /latch").await?, "true");
    assert_eq!(client.election("/latch").leader().await?.unwrap().label, "java");
    curator.finish().await.map(drop)
}

#[tokio::test]
async fn kazoos_lock() -> Result<()> {
    let cluster = start(3).await?;
    let (client, mut kazoo) = (
        connect(&cluster).await?,
        Program::python("kazoo_locks.py", &cluster.connect_string()).await?,
    );
    exclude_each_other(&client, client.fair_lock("/mutex"), &mut kazoo, "mutex").await?;
    kazoo.finish().await.map(drop)
}
