//! Paddock's locks and those of Curator and kazoo exclude each other on one path, both ways.
//!
//! `CuratorLocks.java` and `kazoo_locks.py` take and release their locks as the test tells them.

use futures_util::poll;
use paddock_client::{Client, Lock};
use paddock_testkit::Process;

use crate::programs::{self, ask, finish};
use crate::support::*;

/// Checks that our lock and the program's lock of the kind `theirs` exclude each other, whichever
/// comes first.
async fn assert_exclusive(
    client: &Client,
    ours: Lock,
    program: &mut Process,
    theirs: &str,
) -> Result<()> {
    let path = ours.path();

    // We hold the lock. The program fails to try it, and then waits for it.
    let guard = ours.lock().await?;
    assert_eq!(ask(program, &format!("try {theirs} {path}")).await?, "false", "{theirs} got in");
    until_children(client, path, 1).await;
    program.write_line(&format!("take {theirs} {path}")).await?;
    until_children(client, path, 2).await;
    guard.unlock().await?;
    assert_eq!(program.read_line().await?, "true");

    // The program holds the lock. We fail to try it, and then wait for it.
    assert!(ours.try_lock().await?.is_none(), "got in beside {theirs}");
    let mut waiter = begin(ours.lock()).await;
    until_children(client, path, 2).await;
    assert!(poll!(&mut waiter).is_pending());
    let listed = client.locks(path).await?;
    assert!(listed[path].iter().map(|contender| contender.holds).eq([true, false]));
    ask(program, "release").await?;
    soon(waiter).await?.unlock().await?;
    Ok(())
}

#[tokio::test]
async fn curators_mutex_read_write_lock_and_latch_exclude_ours() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let mut curator = programs::java("CuratorLocks", &cluster.connect_string()).await?;
    let rw = client.rw_lock("/rw");
    for (ours, theirs) in [
        (client.fair_lock("/mutex"), "mutex"),
        (rw.write(), "write"),
        (rw.write(), "read"),
        (rw.read(), "write"),
        (client.election("/latch").candidate("rust"), "latch"),
    ] {
        assert_exclusive(&client, ours, &mut curator, theirs).await?;
    }

    // Curator takes our downgraded lock for a read lock.
    let _reading = rw.write().lock().await?.downgrade().await?;
    assert_eq!(ask(&mut curator, "try write /rw").await?, "false");
    assert_eq!(ask(&mut curator, "take read /rw").await?, "true");
    assert!(rw.read().try_lock().await?.is_some());
    ask(&mut curator, "release").await?;

    // We take the id of Curator's latch for its label.
    assert_eq!(ask(&mut curator, "take latch /latch").await?, "true");
    assert_eq!(client.election("/latch").leader().await?.unwrap().label, "java");
    finish(curator).await?;
    Ok(())
}

#[tokio::test]
async fn kazoos_lock_excludes_ours() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let mut kazoo = programs::python("kazoo_locks.py", &cluster.connect_string()).await?;
    assert_exclusive(&client, client.fair_lock("/mutex"), &mut kazoo, "mutex").await?;
    finish(kazoo).await?;
    Ok(())
}
