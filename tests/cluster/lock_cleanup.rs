//! However a contender goes away, and whatever is lost on the way, no node is left to block others.

use std::time::Duration;

use futures_util::future::join_all;
use paddock_client::{Client, ConnectionState, LockError};

use crate::support::*;

/// Whether anyone holds or waits, seen after everything that `client` has asked for so far.
async fn is_free(client: &Client, path: &str) -> bool {
    client.contenders(path).await.unwrap().is_empty()
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Queued,
    SentButUnanswered,
    AnsweredButUnpolled,
    Waiting,
    GrantedButUnpolled,
}

#[tokio::test]
async fn an_acquire_that_is_dropped_at_any_point_leaves_nothing() -> Result<()> {
    use Stage::*;
    let cluster = start(3).await?;
    let ((a, link), b) = (connect_by_link(&cluster).await?, connect(&cluster).await?);
    for (lock, path) in BOTH_LOCKS.into_iter().zip(["/fair", "/unfair"]) {
        for (stage, is_contended) in
            [Queued, SentButUnanswered, AnsweredButUnpolled, Waiting, GrantedButUnpolled]
                .into_iter()
                .flat_map(|stage| [(stage, false), (stage, true)])
        {
            let held = if is_contended { Some(lock(&b, path).lock().await?) } else { None };
            let (handle, zxid) = (lock(&a, path), || cluster.server(1).unwrap().status().zxid);
            converge(&cluster).await;
            let before = zxid();
            link.cut_replies();
            let mut acquire = begin(handle.lock()).await;
            if stage >= SentButUnanswered {
                until(async || zxid() > before).await;
            }
            if stage >= AnsweredButUnpolled {
                link.restore();
                a.sync().await?;
            }
            if stage >= Waiting && is_contended {
                // The unfair lock goes on to set a watch, and then waits for it.
                for _ in 0..2 {
                    assert!(futures_util::poll!(&mut acquire).is_pending());
                    a.sync().await?;
                }
            }
            if stage >= GrantedButUnpolled {
                drop(held);
                b.sync().await?;
                a.sync().await?;
                drop(acquire);
            } else {
                drop((acquire, held));
            }
            link.restore();
            soon(lock(&b, path).lock()).await?.unlock().await?;
            a.sync().await?;
            assert!(is_free(&a, path).await, "{path} at {stage:?}, contended: {is_contended}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_wait_that_times_out_while_cut_off_returns_and_is_cleaned_up_later() -> Result<()> {
    let cluster = start(3).await?;
    let (a, (b, link), c) =
        (connect(&cluster).await?, connect_by_link(&cluster).await?, connect(&cluster).await?);
    let (guard, b_lock) = (a.fair_lock("/lock").lock().await?, b.fair_lock("/lock"));
    let b_waits = begin(b_lock.lock_within(Duration::from_millis(500))).await;
    until(async || count(&a, "/lock").await == 2).await;

    link.cut();
    link.reset();
    assert_eq!(soon(b_waits).await.unwrap_err(), LockError::TimedOut);
    assert_eq!(count(&a, "/lock").await, 2);
    link.restore();
    guard.unlock().await?;
    let _guard = soon(c.fair_lock("/lock").lock()).await?;
    assert_eq!(cluster.server(1)?.status().sessions, 3);
    Ok(())
}

#[tokio::test]
async fn a_contender_whose_reply_was_lost_has_one_node_in_its_first_place() -> Result<()> {
    let mut cluster = start(3).await?;
    let (a, (b, link), c) =
        (connect(&cluster).await?, connect_by_link(&cluster).await?, connect(&cluster).await?);
    for kills_leader in [false, true] {
        let guard = a.fair_lock("/lock").label("a").lock().await?;
        let (b_lock, c_lock) = (b.fair_lock("/lock").label("b"), c.fair_lock("/lock").label("c"));
        link.cut_replies();
        let b_waits = begin(b_lock.lock()).await;
        until(async || count(&a, "/lock").await == 2).await;
        let c_waits = begin(c_lock.lock()).await;
        until(async || count(&a, "/lock").await == 3).await;
        if kills_leader {
            cluster.kill(cluster.leader().await).await?;
        }
        link.reset();
        link.restore();

        assert!(
            b.contenders("/lock")
                .await?
                .iter()
                .map(|contender| &contender.label)
                .eq(["a", "b", "c"])
        );
        guard.unlock().await?;
        soon(b_waits).await?.unlock().await?;
        soon(c_waits).await?.unlock().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_release_survives_the_loss_of_its_request_or_its_reply_and_spares_the_successor()
-> Result<()> {
    let cluster = start(3).await?;
    let ((a, link), b) = (connect_by_link(&cluster).await?, connect(&cluster).await?);
    for (lock, path) in BOTH_LOCKS.into_iter().zip(["/fair", "/unfair"]) {
        for loses_reply in [false, true] {
            let (guard, b_lock) = (lock(&a, path).lock().await?, lock(&b, path));
            let successor = tokio::spawn(async move { b_lock.lock().await });
            if loses_reply {
                link.cut_replies()
            } else {
                link.cut()
            }
            let release = begin(guard.unlock()).await;
            until(async || successor.is_finished() == loses_reply).await;
            link.reset();
            until(async || a.state() == ConnectionState::Reconnecting).await;
            link.restore();

            soon(release).await?;
            soon(successor).await??.unlock().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn ten_thousand_races_of_acquire_cancel_and_release_leave_nothing_running() -> Result<()> {
    let cluster = start(1).await?;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let client = connect_briefly(&cluster.connect_string()).await?;
    let tasks_before = tasks();
    let racers = (0..100).map(async |racer| {
        let lock = BOTH_LOCKS[racer % 2](&client, &format!("/locks/{}", racer % 40))
            .hold_limit(Duration::from_secs(60));
        for round in 0..100 {
            let give_up = async {
                for _ in 0..(racer * 7 + round) % 23 {
                    tokio::task::yield_now().await;
                }
            };
            tokio::select! {
                biased;
                () = give_up => {}
                _ = lock.run(async |_| tokio::task::yield_now().await) => {}
            }
        }
    });
    soon(join_all(racers)).await;
    client.sync().await?;
    throughout(2 * SHORT_SESSION, async || assert!(client.locks("/").await.unwrap().is_empty()))
        .await;
    assert_eq!(cluster.server(1)?.status().watches, 0);
    until(async || tasks() <= tasks_before).await;
    Ok(())
}

#[tokio::test]
async fn a_panic_or_dropping_the_client_releases_at_once() -> Result<()> {
    let cluster = start(1).await?;
    let observer = connect(&cluster).await?;
    for (lock, path) in BOTH_LOCKS.into_iter().zip(["/fair", "/unfair"]) {
        let client = connect(&cluster).await?;
        let held = lock(&client, path);
        let work = async move { held.run(async |_| std::panic::resume_unwind(Box::new(()))).await };
        assert!(tokio::spawn(work).await.is_err_and(|error| error.is_panic()));
        assert!(is_free(&client, path).await);

        // The guard keeps the session, so the lock is still held without the client.
        let guard = lock(&client, path).lock().await?;
        drop(client);
        assert!(guard.is_held() && !is_free(&observer, path).await);
        drop(guard);
        until(async || cluster.server(1).unwrap().status().sessions == 1).await;
        assert!(is_free(&observer, path).await);
    }
    Ok(())
}
