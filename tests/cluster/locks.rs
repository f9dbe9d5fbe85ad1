//! What every lock promises.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join_all;
use paddock_client::{Client, LockError, LossReason};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::support::*;

async fn count_to_a_thousand(lock: MakeLock, clients: usize) -> Result<()> {
    let cluster = start(3).await?;
    let clients = try_join_all((0..clients).map(|_| connect(&cluster))).await?;
    put(&clients[0], "/counter", "0").await?;
    let (mut tasks, tokens) = (JoinSet::new(), Arc::new(Mutex::new(Vec::new())));
    for client in clients.iter().cycle().take(1000) {
        let (client, tokens) = (client.clone(), tokens.clone());
        tasks.spawn(async move {
            // The write is not fenced, so only the lock protects it.
            let increment = lock(&client, "/lock");
            increment
                .run(async |guard| {
                    tokens.lock().push(guard.fencing_token());
                    let value: u32 = text(&client, "/counter").await?.parse()?;
                    anyhow::Ok(client.set("/counter", (value + 1).to_string()).await?)
                })
                .await?
        });
    }
    tasks.join_all().await.into_iter().try_for_each(|result| result.map(drop))?;
    assert_eq!(text(&clients[0], "/counter").await?, "1000");
    assert!(tokens.lock().is_sorted_by(|earlier, later| earlier < later));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_tasks_count_exactly_under_the_fair_lock() -> Result<()> {
    count_to_a_thousand(Client::fair_lock, 5).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_tasks_count_exactly_under_the_unfair_lock() -> Result<()> {
    count_to_a_thousand(Client::unfair_lock, 5).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_tasks_that_share_one_session_exclude_each_other() -> Result<()> {
    tokio::try_join!(
        count_to_a_thousand(Client::fair_lock, 1),
        count_to_a_thousand(Client::unfair_lock, 1)
    )
    .map(drop)
}

#[tokio::test]
async fn the_fair_lock_is_granted_in_order_of_arrival() -> Result<()> {
    let cluster = start(3).await?;
    let holder = connect(&cluster).await?;
    let guard = holder.fair_lock("/lock").lock().await?;
    let (mut waiters, order) = (JoinSet::new(), Arc::new(Mutex::new(Vec::new())));
    for arrival in 0..12 {
        let (lock, order) =
            (connect_to(&cluster, arrival % 3 + 1).await?.fair_lock("/lock"), order.clone());
        waiters.spawn(async move { lock.run(async |_| order.lock().push(arrival)).await });
        until(async || u64::from(count(&holder, "/lock").await) == arrival + 2).await;
    }
    guard.unlock().await?;
    soon(waiters.join_all()).await.into_iter().collect::<Result<(), _>>()?;
    assert_eq!(*order.lock(), Vec::from_iter(0..12));
    Ok(())
}

#[tokio::test]
async fn a_waiter_that_leaves_the_middle_of_the_queue_lets_nobody_in() -> Result<()> {
    let cluster = start(3).await?;
    let write_lock: MakeLock = |client, path| client.rw_lock(path).write();
    for (lock, loses_session) in
        [(Client::fair_lock as MakeLock, false), (Client::fair_lock, true), (write_lock, true)]
    {
        let (a, b, c) =
            (connect(&cluster).await?, connect(&cluster).await?, connect(&cluster).await?);
        let guard = lock(&a, "/lock").lock().await?;
        let (b_lock, c_lock) = (lock(&b, "/lock"), lock(&c, "/lock"));
        let b_waits = begin(b_lock.lock()).await;
        until(async || count(&a, "/lock").await == 2).await;
        let c_waits = begin(c_lock.lock()).await;
        until(async || count(&a, "/lock").await == 3).await;

        if loses_session {
            cluster.expire_session(b.session_id()).await?;
            assert_eq!(soon(b_waits).await.unwrap_err(), LockError::SessionEnded);
        } else {
            drop(b_waits);
        }
        // Any event that the delete caused has reached C before this read's reply.
        until(async || count(&c, "/lock").await == 2).await;
        let c_still_waits = begin(c_waits).await;
        guard.unlock().await?;
        soon(c_still_waits).await?.unlock().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_silenced_holder_is_told_first_and_its_lock_passes_on_only_after_its_timeout()
-> Result<()> {
    let cluster = start(3).await?;
    let tests = BOTH_LOCKS.into_iter().zip(["/fair", "/unfair"]).map(async |(lock, path)| {
        let (link, waiter) = (cluster.link().await?, connect(&cluster).await?);
        let holder = connect_briefly(&link.connect_string()).await?;
        let last_sign_of_life = Instant::now();
        let guard = lock(&holder, path).lock().await?;
        link.cut();

        let next = soon(lock(&waiter, path).lock()).await?;
        assert!(last_sign_of_life.elapsed() >= SHORT_SESSION);
        assert_eq!(
            futures_util::FutureExt::now_or_never(guard.lost()),
            Some(LossReason::LeaseLapsed)
        );
        assert!(!guard.is_held() && next.fencing_token() > guard.fencing_token());
        assert_eq!(guard.unlock().await, Err(LockError::Lost(LossReason::LeaseLapsed)));
        anyhow::Ok(())
    });
    try_join_all(tests).await.map(drop)
}

#[tokio::test]
async fn locks_whose_names_overlap_are_independent() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    for (lock, root) in BOTH_LOCKS.into_iter().zip(["/fair", "/unfair"]) {
        let names = ["a", "ab", "order-0000000001", "order-0000000002"]
            .map(|name| format!("{root}/{name}"));
        let guards =
            soon(try_join_all(names.iter().map(async |name| lock(&client, name).lock().await)))
                .await?;
        assert!(guards.iter().all(|guard| guard.is_held()));
    }
    Ok(())
}

#[tokio::test]
async fn try_lock_fails_while_the_lock_is_held_and_leaves_no_trace() -> Result<()> {
    let cluster = start(3).await?;
    let (a, b) = (connect(&cluster).await?, connect(&cluster).await?);
    for (lock, path) in BOTH_LOCKS.into_iter().zip(["/fair", "/unfair"]) {
        let guard = lock(&a, path).try_lock().await?.unwrap();
        assert!(
            lock(&a, path).try_lock().await?.is_none()
                && lock(&b, path).try_lock().await?.is_none()
        );
        drop(guard);
        lock(&a, path).try_lock().await?.unwrap().unlock().await?;
        assert!(lock(&b, path).try_lock().await?.is_some());
    }
    Ok(())
}

#[tokio::test]
async fn using_one_path_for_both_kinds_is_an_error() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    for ([first, second], path) in [(BOTH_LOCKS, "/a"), ([BOTH_LOCKS[1], BOTH_LOCKS[0]], "/b")] {
        let _guard = first(&client, path).lock().await?;
        assert_eq!(
            soon(second(&client, path).lock()).await.unwrap_err(),
            LockError::WrongKind { path: path.into() }
        );
    }
    Ok(())
}

#[tokio::test]
async fn lock_paths_vanish_after_their_last_contender() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let before = cluster.server(1)?.status().nodes;
    let keys = (0..3000).map(async |key| {
        BOTH_LOCKS[key % 2](&client, &format!("/orders/{key}")).run(async |_| ()).await
    });
    try_join_all(keys).await?;
    for id in cluster.ids() {
        let status = || cluster.server(id).unwrap().status();
        until(async || (status().nodes, status().watches) == (before, 0)).await;
    }
    Ok(())
}
