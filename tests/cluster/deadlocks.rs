//! A deadlock fails exactly one of its waits, and nothing else fails any.

use std::time::{Duration, SystemTime};

use futures_util::future::{join, join_all, join3, try_join_all};
use futures_util::poll;
use paddock_client::{Client, CreateMode, Lock, LockError, Owner, suspected_deadlocks};
use tokio::sync::Barrier;

use crate::support::*;

/// Several times as long as it takes to find a deadlock.
const LONG_ENOUGH: Duration = Duration::from_millis(1500);

const WRITE_LOCK: MakeLock = |client, path| client.rw_lock(path).write();
const READ_LOCK: MakeLock = |client, path| client.rw_lock(path).read();

/// Takes `inner` inside `outer`, once all parties have their outer locks.
async fn nest(outer: Lock, inner: Lock, all_inside: &Barrier) -> Result<(), LockError> {
    outer
        .run(async |_| {
            all_inside.wait().await;
            inner.run(async |_| ()).await
        })
        .await?
}

#[tokio::test]
async fn taking_a_lock_inside_itself_names_the_lock_and_its_labels() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?.chroot("/app")?;
    let cases: [(MakeLock, MakeLock, _); 4] = [
        (Client::fair_lock, Client::fair_lock, "/fair"),
        (Client::unfair_lock, Client::unfair_lock, "/unfair"),
        (WRITE_LOCK, READ_LOCK, "/write"),
        (READ_LOCK, WRITE_LOCK, "/read"),
    ];
    join_all(cases.map(async |(outer, inner, path)| {
        let outer = outer(&client, path).label("outer");
        let inner = inner(&client, path).label("inner");
        let error = soon(nest(outer, inner, &Barrier::new(1))).await.unwrap_err();
        assert_eq!(
            error.to_string(),
            format!(r#"deadlock: "inner" waits for "{path}" behind "outer""#)
        );
        assert_eq!(client.contenders(path).await.unwrap(), []);
    }))
    .await;
    Ok(())
}

#[tokio::test]
async fn a_ring_across_clients_and_kinds_fails_one_wait_and_the_rest_go_on() -> Result<()> {
    let cluster = start(3).await?;
    let locks: [(MakeLock, _); 3] =
        [(Client::fair_lock, "/0"), (Client::unfair_lock, "/1"), (WRITE_LOCK, "/2")];
    let clients = try_join_all(cluster.ids().map(|id| connect_to(&cluster, id))).await?;
    let all_inside = Barrier::new(3);
    let parties = clients.iter().enumerate().map(|(party, client)| {
        let [outer, inner] = [party, (party + 1) % 3].map(|index| {
            let (make_lock, path) = locks[index];
            make_lock(client, path).label(party.to_string())
        });
        nest(outer, inner, &all_inside)
    });

    let results = soon(join_all(parties)).await;
    let failures = Vec::from_iter(results.iter().enumerate().filter(|(_, result)| result.is_err()));
    let [(party, Err(LockError::Deadlock(deadlock)))] = failures[..] else { panic!("{results:?}") };
    assert_eq!(deadlock.length, 3);
    for (step, wait) in deadlock.waits.iter().enumerate() {
        let next = (party + step + 1) % 3;
        assert_eq!(wait.waiter, ((party + step) % 3).to_string());
        assert_eq!((&wait.lock, &wait.blocker), (&format!("/{next}"), &next.to_string()));
    }
    Ok(())
}

#[tokio::test]
async fn an_owner_or_a_set_is_known_to_keep_what_it_holds() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let owner = Owner::new();
    let second = client.fair_lock("/b").owned_by(&owner).lock().await?;
    let set = Lock::all(["/a", "/b"].map(|path| client.fair_lock(path)));
    let by_set = tokio::spawn(async move { set.lock().await.map(drop) });
    until_children(&client, "/b", 2).await;

    let by_owner = soon(client.fair_lock("/a").owned_by(&owner).lock()).await.map(drop);
    drop(second);
    match (by_owner, soon(by_set).await?) {
        (Ok(()), Err(LockError::Deadlock(_))) | (Err(LockError::Deadlock(_)), Ok(())) => Ok(()),
        results => panic!("{results:?}"),
    }
}

#[tokio::test]
async fn a_ring_of_sessions_is_listed_as_a_suspicion_and_fails_nobody() -> Result<()> {
    let cluster = start(1).await?;
    let clients = [connect(&cluster).await?, connect(&cluster).await?];
    let mut guards = Vec::new();
    for (client, (make_lock, path)) in clients.iter().zip(BOTH_LOCKS) {
        guards.push(make_lock(client, path).lock().await?);
    }
    // Other tasks of the same clients wait for the opposite locks, while they hold locks of their
    // own.
    let alone = Barrier::new(1);
    let waits = clients.iter().rev().zip(BOTH_LOCKS).map(|(client, (make_lock, path))| {
        nest(client.fair_lock(&format!("/own{path}")), make_lock(client, path), &alone)
    });
    let mut waits = Box::pin(try_join_all(waits));
    throughout(LONG_ENOUGH, async || assert!(poll!(&mut waits).is_pending())).await;

    let locks = clients[0].locks("/").await?;
    let later = SystemTime::now() + LONG_ENOUGH;
    let [ring] = &suspected_deadlocks(&locks, later)[..] else { panic!("{locks:?}") };
    assert_eq!(Vec::from_iter(ring.iter().map(|wait| wait.lock)), ["/unfair", "/fair"]);
    assert!(suspected_deadlocks(&locks, locks["/fair"][1].since).is_empty());

    drop(guards);
    soon(waits).await?;
    Ok(())
}

#[tokio::test]
async fn a_ring_with_a_time_limit_in_it_is_left_to_time_out() -> Result<()> {
    let cluster = start(1).await?;
    let lock = connect(&cluster).await?.fair_lock("/lock");
    let inner = lock.run(async |_| lock.lock_within(LONG_ENOUGH).await).await?;
    assert_eq!(inner.unwrap_err(), LockError::TimedOut);
    Ok(())
}

#[tokio::test]
async fn a_ring_is_found_through_a_task_that_waits_behind_another_of_its_owner() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let owned = client.fair_lock("/b").owned_by(&Owner::new());
    let all_inside = Barrier::new(2);
    let stranger = nest(client.fair_lock("/b"), client.fair_lock("/a"), &all_inside);
    let stranger = begin(stranger).await;
    let first_task = begin(async { owned.lock().await.map(drop) }).await;
    let second_task = nest(client.fair_lock("/a"), owned.clone(), &all_inside);

    let results = soon(join3(stranger, first_task, second_task)).await;
    assert!(matches!(
        results,
        (Err(LockError::Deadlock(_)), ..) | (_, Err(LockError::Deadlock(_)), _)
    ));
    Ok(())
}

#[tokio::test]
async fn a_ring_is_found_through_a_crowd_of_readers() -> Result<()> {
    const READERS: usize = 200;
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let all_inside = Barrier::new(READERS + 2);
    let readers =
        (0..READERS).map(|_| nest(READ_LOCK(&client, "/a"), READ_LOCK(&client, "/b"), &all_inside));
    let writer = nest(WRITE_LOCK(&client, "/b"), client.fair_lock("/c"), &all_inside);
    let others = join(join_all(readers), writer);
    let last = client.fair_lock("/c");
    let last = last.run(async |_| {
        all_inside.wait().await;
        // The others declare their waits first.
        _ = WRITE_LOCK(&client, "/a").lock_within(LONG_ENOUGH / 2).await;
        WRITE_LOCK(&client, "/a").lock().await.map(drop)
    });

    let ((readers, writer), last) = soon(join(others, last)).await;
    let results = readers.into_iter().chain([writer, last?]);
    assert!(results.into_iter().any(|result| matches!(result, Err(LockError::Deadlock(_)))));
    Ok(())
}

#[tokio::test]
async fn a_lock_that_was_raced_for_is_still_found_inside_itself() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    client.create("/lock", "no lock's data", CreateMode::Ephemeral).await?;
    let lock = client.unfair_lock("/lock");
    let nested = tokio::spawn(async move { nest(lock.clone(), lock, &Barrier::new(1)).await });
    until(async || status_of(&cluster, 1).watches == 1).await;
    client.delete("/lock").await?;
    assert!(matches!(soon(nested).await?, Err(LockError::Deadlock(_))));
    Ok(())
}
