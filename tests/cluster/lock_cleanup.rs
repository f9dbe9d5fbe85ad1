//! However a contender goes away, and whatever is lost on the way, it leaves no znode to block
//! others.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::poll;
use paddock_client::{Client, ConnectionState, LockError};
use tokio::task::yield_now;

use crate::support::*;

/// Whether nobody holds or waits for a lock, once all that `client` has asked for has happened.
async fn is_free(client: &Client, path: &str) -> bool {
    client.contenders(path).await.unwrap().is_empty()
}

/// How far a call of `lock` has come, in order.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    /// The request is in the client's queue.
    Queued,
    /// The server has applied the request, but its reply has not arrived.
    Unanswered,
    /// The reply has arrived, but the call has not been polled since.
    Answered,
    /// The call waits for the holder, if there is one.
    Waiting,
    /// The holder has released the lock, but the call has not been polled since.
    Granted,
}

#[tokio::test]
async fn a_call_of_lock_that_is_dropped_at_any_stage_leaves_nothing() -> Result<()> {
    use Stage::*;
    let cluster = start(3).await?;
    let (client, link) = connect_by_link(&cluster).await?;
    let other = connect(&cluster).await?;

    let drop_at = async |stage: Stage, make_lock: MakeLock, path: &str, is_contended: bool| {
        let mut held = None;
        if is_contended {
            held = Some(make_lock(&other, path).lock().await?);
        }
        converge(&cluster).await;
        let zxid_before = status_of(&cluster, 1).zxid;

        link.cut_replies();
        let lock = make_lock(&client, path);
        let mut call = begin(lock.lock()).await;
        if stage >= Unanswered {
            until(async || status_of(&cluster, 1).zxid > zxid_before).await;
        }
        if stage >= Answered {
            link.restore();
            client.sync().await?;
        }
        if stage >= Waiting && is_contended {
            // The unfair lock takes two steps: it sets a watch, and then waits for that.
            for _ in 0..2 {
                assert!(poll!(&mut call).is_pending());
                client.sync().await?;
            }
        }
        if stage >= Granted {
            drop(held.take());
            other.sync().await?;
            client.sync().await?;
        }
        drop(call);
        drop(held);
        link.restore();

        soon(make_lock(&other, path).lock()).await?.unlock().await?;
        client.sync().await?;
        assert!(is_free(&client, path).await, "{path} at {stage:?}, contended: {is_contended}");
        anyhow::Ok(())
    };
    for (make_lock, path) in BOTH_LOCKS {
        for stage in [Queued, Unanswered, Answered, Waiting, Granted] {
            for is_contended in [false, true] {
                drop_at(stage, make_lock, path, is_contended).await?;
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_wait_that_times_out_while_cut_off_returns_and_is_cleaned_up_later() -> Result<()> {
    let cluster = start(3).await?;
    let holder = connect(&cluster).await?;
    let (waiter, link) = connect_by_link(&cluster).await?;
    let latecomer = connect(&cluster).await?;
    let guard = holder.fair_lock("/lock").lock().await?;
    let lock = waiter.fair_lock("/lock");
    let waiting = begin(lock.lock_within(Duration::from_millis(500))).await;
    until_children(&holder, "/lock", 2).await;

    link.cut();
    link.reset();
    assert_eq!(soon(waiting).await.unwrap_err(), LockError::TimedOut);
    assert_eq!(child_count(&holder, "/lock").await, 2);

    // The waiter's session lives on, so it was the client that deleted the znode.
    link.restore();
    guard.unlock().await?;
    let _guard = soon(latecomer.fair_lock("/lock").lock()).await?;
    assert_eq!(status_of(&cluster, 1).sessions, 3);
    Ok(())
}

#[tokio::test]
async fn a_contender_whose_reply_was_lost_has_one_znode_and_keeps_its_place() -> Result<()> {
    let mut cluster = start(3).await?;
    let holder = connect(&cluster).await?;
    let (unlucky, link) = connect_by_link(&cluster).await?;
    let first = holder.fair_lock("/lock").label("first");
    let second = unlucky.fair_lock("/lock").label("second");
    let third = connect(&cluster).await?.fair_lock("/lock").label("third");
    for kills_leader in [false, true] {
        let guard = first.lock().await?;
        link.cut_replies();
        let second_waits = begin(second.lock()).await;
        until_children(&holder, "/lock", 2).await;
        let third_waits = begin(third.lock()).await;
        until_children(&holder, "/lock", 3).await;
        if kills_leader {
            cluster.kill(cluster.leader().await).await?;
        }
        link.reset();
        link.restore();

        let contenders = unlucky.contenders("/lock").await?;
        let labels = Vec::from_iter(contenders.iter().map(|contender| &contender.label));
        assert_eq!(labels, ["first", "second", "third"]);
        guard.unlock().await?;
        soon(second_waits).await?.unlock().await?;
        soon(third_waits).await?.unlock().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_release_survives_the_loss_of_its_request_or_its_reply_and_spares_the_successor()
-> Result<()> {
    #[derive(Clone, Copy)]
    enum Lost {
        Request,
        Reply,
    }
    let cluster = start(3).await?;
    let (holder, link) = connect_by_link(&cluster).await?;
    let other = connect(&cluster).await?;
    for (make_lock, path) in BOTH_LOCKS {
        for lost in [Lost::Request, Lost::Reply] {
            let guard = make_lock(&holder, path).lock().await?;
            let lock = make_lock(&other, path);
            let successor = tokio::spawn(async move { lock.lock().await });

            match lost {
                Lost::Request => link.cut(),
                Lost::Reply => link.cut_replies(),
            }
            let release = begin(guard.unlock()).await;
            match lost {
                Lost::Request => assert!(!successor.is_finished()),
                Lost::Reply => until(async || successor.is_finished()).await,
            }
            link.reset();
            until(async || holder.state() == ConnectionState::Reconnecting).await;
            link.restore();

            // The client sends the release again. The successor's unlock would fail if it lost by
            // that.
            soon(release).await?;
            soon(successor).await??.unlock().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn ten_thousand_races_of_acquire_cancel_and_release_leave_nothing_running() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect_with_timeout(&cluster.connect_string(), SHORT_SESSION).await?;
    let alive_tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let tasks_before = alive_tasks();

    // A hundred racers share forty locks. Each attempt gives up after a number of yields that
    // varies.
    let racers = (0..100).map(async |racer| {
        let (make_lock, _) = BOTH_LOCKS[racer % 2];
        let lock = make_lock(&client, &format!("/locks/{}", racer % 40)).hold_limit(LONG_SESSION);
        for round in 0..100 {
            let give_up = async {
                for _ in 0..(racer * 7 + round) % 23 {
                    yield_now().await;
                }
            };
            tokio::select! {
                biased;
                () = give_up => {}
                _ = lock.run(async |_| yield_now().await) => {}
            }
        }
    });
    soon(join_all(racers)).await;

    client.sync().await?;
    let all_are_free = async || assert!(client.locks("/").await.unwrap().is_empty());
    throughout(2 * SHORT_SESSION, all_are_free).await;
    assert_eq!(status_of(&cluster, 1).watches, 0);
    until(async || alive_tasks() <= tasks_before).await;
    Ok(())
}

#[tokio::test]
async fn a_panic_inside_run_releases_at_once() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    for (make_lock, path) in BOTH_LOCKS {
        let lock = make_lock(&client, path);
        // Unlike `panic!`, this prints no message.
        let work = async move { lock.run(async |_| std::panic::resume_unwind(Box::new(()))).await };
        assert!(tokio::spawn(work).await.is_err_and(|error| error.is_panic()));
        assert!(is_free(&client, path).await);
    }
    Ok(())
}

#[tokio::test]
async fn a_guard_keeps_its_session_open_until_it_is_dropped_too() -> Result<()> {
    let cluster = start(1).await?;
    let witness = connect(&cluster).await?;
    for (make_lock, path) in BOTH_LOCKS {
        let client = connect(&cluster).await?;
        let guard = make_lock(&client, path).lock().await?;
        drop(client);
        assert!(guard.is_held());
        assert!(!is_free(&witness, path).await);

        drop(guard);
        until(async || status_of(&cluster, 1).sessions == 1).await;
        assert!(is_free(&witness, path).await);
    }
    Ok(())
}
