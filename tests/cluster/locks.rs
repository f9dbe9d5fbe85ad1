//! What every lock promises.

use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, poll};
use paddock_client::{Client, LockError, LossReason};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::support::machine::Machine;
use crate::support::*;

/// A thousand tasks, spread over `sessions`, each add one to a counter under the lock.
async fn count_to_a_thousand(make_lock: MakeLock, sessions: usize) -> Result<()> {
    let cluster = start(3).await?;
    let clients = try_join_all((0..sessions).map(|_| connect(&cluster))).await?;
    put(&clients[0], "/counter", "0").await?;
    let tokens = Arc::new(Mutex::new(Vec::new()));
    let mut tasks = JoinSet::new();
    for client in clients.iter().cycle().take(1000) {
        let client = client.clone();
        let tokens = tokens.clone();
        tasks.spawn(async move {
            let lock = make_lock(&client, "/lock");
            lock.run(async |guard| {
                tokens.lock().push(guard.fencing_token());
                // This write is not fenced, so only the lock protects it.
                increment(&client, "/counter").await
            })
            .await?
        });
    }
    for result in tasks.join_all().await {
        result?;
    }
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
    )?;
    Ok(())
}

#[tokio::test]
async fn the_fair_lock_is_granted_in_order_of_arrival() -> Result<()> {
    const WAITERS: u32 = 12;
    let cluster = start(3).await?;
    let holder = connect(&cluster).await?;
    let guard = holder.fair_lock("/lock").lock().await?;
    let served = Arc::new(Mutex::new(Vec::new()));
    let mut waiters = JoinSet::new();
    for arrival in 0..WAITERS {
        let member = u64::from(arrival % 3 + 1);
        let lock = connect_to(&cluster, member).await?.fair_lock("/lock");
        let served = served.clone();
        waiters.spawn(async move { lock.run(async |_| served.lock().push(arrival)).await });
        until_children(&holder, "/lock", arrival + 2).await;
    }

    guard.unlock().await?;
    for result in soon(waiters.join_all()).await {
        result?;
    }
    assert_eq!(*served.lock(), Vec::from_iter(0..WAITERS));
    Ok(())
}

#[tokio::test]
async fn a_waiter_that_leaves_the_middle_of_the_queue_lets_nobody_in() -> Result<()> {
    enum Leaving {
        GivesUp,
        LosesItsSession,
    }
    let write_lock: MakeLock = |client, path| client.rw_lock(path).write();
    let cases: [(MakeLock, _); 3] = [
        (Client::fair_lock, Leaving::GivesUp),
        (Client::fair_lock, Leaving::LosesItsSession),
        (write_lock, Leaving::LosesItsSession),
    ];

    let cluster = start(3).await?;
    for (make_lock, leaving) in cases {
        let holder = connect(&cluster).await?;
        let guard = make_lock(&holder, "/lock").lock().await?;
        let middle = connect(&cluster).await?;
        let middle_lock = make_lock(&middle, "/lock");
        let middle_waits = begin(middle_lock.lock()).await;
        until_children(&holder, "/lock", 2).await;
        let last = connect(&cluster).await?;
        let last_lock = make_lock(&last, "/lock");
        let mut last_waits = begin(last_lock.lock()).await;
        until_children(&holder, "/lock", 3).await;

        match leaving {
            Leaving::GivesUp => drop(middle_waits),
            Leaving::LosesItsSession => {
                cluster.expire_session(middle.session_id()).await?;
                assert_eq!(soon(middle_waits).await.unwrap_err(), LockError::SessionEnded);
            }
        }
        // Any event that the delete caused reaches the last waiter before a read that shows the
        // delete.
        until_children(&last, "/lock", 2).await;
        assert!(poll!(tokio::task::unconstrained(&mut last_waits)).is_pending());

        guard.unlock().await?;
        soon(last_waits).await?.unlock().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_silenced_holder_is_told_first_and_its_lock_passes_on_only_after_its_timeout()
-> Result<()> {
    let cluster = start_in_memory(3).await?;
    let cases = BOTH_LOCKS.map(async |(make_lock, path)| {
        let waiter = connect(&cluster).await?;
        let link = cluster.link().await?;
        let holder = connect_with_timeout(&link.connect_string(), SHORT_SESSION).await?;
        let before_last_touch = Instant::now();
        let guard = make_lock(&holder, path).lock().await?;
        link.cut();

        let next = soon(make_lock(&waiter, path).lock()).await?;
        assert!(before_last_touch.elapsed() >= SHORT_SESSION);
        assert_eq!(guard.lost().now_or_never(), Some(LossReason::LeaseLapsed));
        assert!(!guard.is_held());
        assert!(next.fencing_token() > guard.fencing_token());
        assert_eq!(guard.unlock().await, Err(LockError::Lost(LossReason::LeaseLapsed)));
        anyhow::Ok(())
    });
    try_join_all(cases).await?;
    Ok(())
}

#[tokio::test]
async fn passing_the_fair_lock_on_costs_the_same_bytes_however_many_wait() -> Result<()> {
    /// The replies to two pings may fall among the bytes that are counted.
    const TOLERANCE_BYTES: usize = 40;
    let cluster = start(1).await?;
    let mut costs = Vec::new();
    for (contenders, path) in [(10, "/a"), (100, "/b"), (1000, "/c")] {
        let machine = Machine::default();
        let builder = machine.client().session_timeout(LONG_SESSION);
        let client = builder.connect(&cluster.connect_string()).await?;
        let lock = client.fair_lock(path);
        let mut queue: FuturesUnordered<_> = (0..contenders).map(|_| lock.lock()).collect();
        let mut guard = queue.next().await.unwrap()?;
        until(async || {
            poll!(queue.next()).is_pending() && child_count(&client, path).await == contenders
        })
        .await;

        let before = machine.bytes_received();
        for _ in 0..9 {
            guard.unlock().await?;
            guard = soon(queue.next()).await.unwrap()?;
        }
        costs.push(machine.bytes_received() - before);
    }
    assert!(costs.iter().all(|cost| cost.abs_diff(costs[0]) <= TOLERANCE_BYTES), "{costs:?}");
    Ok(())
}

#[tokio::test]
async fn locks_whose_names_overlap_are_independent() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    for (make_lock, parent) in BOTH_LOCKS {
        let mut guards = Vec::new();
        for name in ["a", "ab", "order-0000000001", "order-0000000002"] {
            guards.push(soon(make_lock(&client, &format!("{parent}/{name}")).lock()).await?);
        }
        assert!(guards.iter().all(|guard| guard.is_held()));
    }
    Ok(())
}

#[tokio::test]
async fn try_lock_fails_while_the_lock_is_held_and_leaves_no_trace() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let other_client = connect(&cluster).await?;
    for (make_lock, path) in BOTH_LOCKS {
        let mine = make_lock(&client, path);
        let theirs = make_lock(&other_client, path);
        let guard = mine.try_lock().await?.unwrap();
        assert!(mine.try_lock().await?.is_none());
        assert!(theirs.try_lock().await?.is_none());

        drop(guard);
        mine.try_lock().await?.unwrap().unlock().await?;
        assert!(theirs.try_lock().await?.is_some());
    }
    Ok(())
}

#[tokio::test]
async fn using_one_path_for_both_kinds_is_an_error() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    for (first, second) in [
        (client.fair_lock("/a"), client.unfair_lock("/a")),
        (client.unfair_lock("/b"), client.fair_lock("/b")),
    ] {
        let _guard = first.lock().await?;
        let error = soon(second.lock()).await.unwrap_err();
        assert_eq!(error, LockError::WrongKind { path: first.path().into() });
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn lock_paths_vanish_after_their_last_contender() -> Result<()> {
    let cluster = start_in_memory(3).await?;
    let client = connect(&cluster).await?;
    let znodes_before = status_of(&cluster, 1).nodes;
    let holds = (0..3000).map(async |key| {
        let (make_lock, _) = BOTH_LOCKS[key % 2];
        make_lock(&client, &format!("/orders/{key}")).run(async |_| ()).await
    });
    try_join_all(holds).await?;

    for member in cluster.ids() {
        until(async || {
            let status = status_of(&cluster, member);
            status.nodes == znodes_before && status.watches == 0
        })
        .await;
    }
    Ok(())
}
