//! What a service builds around a lock: leader-only work, views of a guard, and metrics.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use paddock_client::{
    Client, ErrorCode, Lock, LockError, LockKind, LockOutcome, LossReason, Owner, RunError,
    lock_name,
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::support::machine::Machine;
use crate::support::*;

#[tokio::test]
async fn leader_only_work_starts_again_after_each_loss_and_ends_with_its_client() -> Result<()> {
    let cluster = start(1).await?;
    let operator = connect(&cluster).await?;
    let client = connect(&cluster).await?;
    let (begun, mut terms) = mpsc::unbounded_channel();
    let leading = tokio::spawn(client.election("/led").candidate("me").lead(move |term| {
        begun.send(term).unwrap();
        pending::<()>()
    }));

    let first = soon(terms.recv()).await.unwrap();
    operator.force_release(&operator.contenders("/led").await?[0]).await?;
    let second = soon(terms.recv()).await.unwrap();
    cluster.expire_session(client.session_id()).await?;
    let third = soon(terms.recv()).await.unwrap();
    assert_eq!(first.lost().await, LossReason::Deleted);
    assert_eq!(second.lost().await, LossReason::SessionExpired);
    assert!(third.is_held() && third.fencing_token() > second.fencing_token());

    client.close().await?;
    assert_eq!(soon(leading).await?, Err(LockError::SessionEnded));
    Ok(())
}

#[tokio::test]
async fn leader_only_work_ends_when_it_finishes_or_its_lock_cannot_be_had() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    assert_eq!(client.fair_lock("/lock").lead(async |_| 7).await, Ok(7));
    assert_eq!(client.contenders("/lock").await?, []);
    let bad_path = soon(client.fair_lock("no-slash").lead(async |_| ())).await;
    assert_contains(bad_path.unwrap_err(), "is not a valid path");
    Ok(())
}

#[tokio::test]
async fn a_view_ends_with_its_guard_and_with_a_downgrade() -> Result<()> {
    let cluster = start(1).await?;
    let writing = connect(&cluster).await?.rw_lock("/lock").write().lock().await?;
    let of_writer = writing.view();
    of_writer.client().set("/", "in time").await?;

    let reading = writing.downgrade().await?;
    let of_reader = reading.view();
    assert!(of_reader.is_held() && !of_reader.time_left().is_zero());
    assert!(!of_writer.is_held() && of_writer.time_left().is_zero());
    assert_refused(of_writer.client().set("/", "late").await, ErrorCode::Fenced);

    let lost = begin(of_reader.lost()).await;
    drop(reading);
    assert_eq!(soon(lost).await, LossReason::Released);
    assert_eq!(of_reader.renew(), Err(LockError::Lost(LossReason::Released)));
    Ok(())
}

#[tokio::test]
async fn fallible_work_tells_its_own_error_from_the_locks() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let lock = client.fair_lock("/lock");
    let failed = lock.run_fallible(async |_| Ok("seven".parse::<u32>()?)).await;
    assert!(matches!(failed, Err(RunError::Work(error)) if error.is::<std::num::ParseIntError>()));

    let lost = lock.run_fallible(async |guard| {
        client.force_release(&client.contenders("/lock").await?[0]).await?;
        Ok(guard.client().set("/", "late").await?)
    });
    assert!(matches!(lost.await, Err(RunError::Lock(LockError::Lost(LossReason::Deleted)))));
    Ok(())
}

#[tokio::test]
async fn a_wait_of_no_time_tries_once() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let locks = BOTH_LOCKS.map(|(make_lock, path)| make_lock(&client, path));
    let set = Lock::all(locks.clone());
    for lock in locks {
        let guard = lock.lock_within(Duration::ZERO).await?;
        assert_eq!(lock.lock_within(Duration::ZERO).await.unwrap_err(), LockError::TimedOut);
        assert_eq!(set.lock_within(Duration::ZERO).await.unwrap_err(), LockError::TimedOut);
        guard.unlock().await?;
    }
    assert!(set.lock_within(Duration::ZERO).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn any_key_names_a_lock_of_its_own() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let mut guards = Vec::new();
    let long = "x".repeat(100_000);
    for key in ["a", "a/b", "..", "", "🐎", "\0", "a#waiters", "lock-0000000000", &long] {
        let lock = client.fair_lock(&format!("/users/{}", lock_name(key)));
        guards.push(lock.try_lock().await?.expect(key));
    }
    assert!(client.fair_lock("/users").try_lock().await?.is_some());
    Ok(())
}

#[tokio::test]
async fn the_observer_is_told_how_each_wait_and_hold_ended_and_how_long_it_took() -> Result<()> {
    const MINUTE: Duration = Duration::from_secs(60);
    let cluster = start(1).await?;
    let events = Arc::new(Mutex::new(Vec::new()));
    let seen = events.clone();
    let machine = Machine::default();
    let builder = machine.client().session_timeout(LONG_SESSION).on_lock_event(move |event| {
        assert_eq!((event.path, event.kind), ("/lock", LockKind::Fair));
        seen.lock().push((event.outcome, event.elapsed >= MINUTE / 2));
    });
    let client: Client = builder.connect(&cluster.connect_string()).await?;
    let lock = client.fair_lock("/lock");

    let first = lock.lock().await?;
    assert!(lock.try_lock().await?.is_none());
    let second = begin(lock.lock()).await;
    machine.skip(MINUTE / 2);
    drop(first);
    let second = soon(second).await?;
    client.close().await?;
    drop(second);

    let expected = [
        (LockOutcome::Granted, false),
        (LockOutcome::NotGranted, false),
        (LockOutcome::Released, true),
        (LockOutcome::Granted, true),
        (LockOutcome::Lost(LossReason::Closed), false),
    ];
    assert_eq!(*events.lock(), expected);
    Ok(())
}

#[tokio::test]
async fn leader_only_work_fails_if_its_owner_still_has_a_guard_of_the_lost_lock() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let lock = client.fair_lock("/lock").owned_by(&Owner::new());
    let outer = lock.lock().await?;
    client.force_release(&client.contenders("/lock").await?[0]).await?;
    assert_eq!(soon(lock.lead(async |_| ())).await, Err(LockError::Lost(outer.lost().await)));
    Ok(())
}
