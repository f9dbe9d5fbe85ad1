//! A holder that loses its lock is told so, and told why, and cannot write any more.
//!
//! [`Machine::skip`] stands in for a pause of the client's process: its clock jumps, while the
//! cluster has seen no time pass and so keeps the session.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, poll};
use paddock_client::{Client, ErrorCode, LockError, LossReason};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::support::machine::Machine;
use crate::support::*;

/// Checks that the server refuses a write through a guard's client.
async fn assert_fenced(guarded: &Client) {
    assert_refused(guarded.set("/", "late").await, ErrorCode::Fenced);
}

/// A client that pings so rarely that only a reconnect renews its lease during a test.
async fn connect_with_long_session(machine: &Machine, hosts: &str) -> Result<Client> {
    Ok(machine.client().session_timeout(LONG_SESSION).connect(hosts).await?)
}

#[tokio::test]
async fn a_holder_whose_znode_is_deleted_is_told_and_fenced() -> Result<()> {
    let cluster = start(3).await?;
    let (holder, link) = connect_by_link(&cluster).await?;
    let operator = connect(&cluster).await?;
    for (make_lock, path) in BOTH_LOCKS {
        let guard = make_lock(&holder, path).lock().await?;
        let guarded = guard.client();
        guarded.set("/", "in time").await?;

        // The holder has not heard yet when it writes, so only the server's check can stop it.
        link.cut();
        let listed = operator.contenders(path).await?.remove(0);
        assert!(operator.force_release(&listed).await?);
        let next = make_lock(&operator, path).lock().await?;
        let late_write = begin(assert_fenced(&guarded)).await;
        link.reset();
        link.restore();

        soon(late_write).await;
        assert_eq!(soon(guard.lost()).await, LossReason::Deleted);
        assert!(next.fencing_token() > guard.fencing_token());
        assert_eq!(text(&operator, "/").await?, "in time");

        // Neither the old holder's release nor a second forced one takes the lock from the new
        // holder.
        assert_eq!(guard.unlock().await, Err(LockError::Lost(LossReason::Deleted)));
        assert!(!operator.force_release(&listed).await?);
        next.unlock().await?;
    }
    Ok(())
}

#[tokio::test]
async fn run_cancels_its_work_and_gives_the_reason() -> Result<()> {
    let cluster = start(1).await?;
    let operator = connect(&cluster).await?;
    for reason in [LossReason::Deleted, LossReason::SessionExpired, LossReason::Closed] {
        let client = connect(&cluster).await?;
        let lock = client.fair_lock("/lock");
        let (owned_by_work, work_was_dropped) = oneshot::channel::<()>();
        let endless_work = async move |_: &_| {
            let _owned = owned_by_work;
            pending::<()>().await
        };
        let run = tokio::spawn(async move { lock.run(endless_work).await });
        until_children(&client, "/lock", 1).await;

        match reason {
            LossReason::Deleted => {
                operator.delete(&operator.contenders("/lock").await?[0].path).await?
            }
            LossReason::SessionExpired => cluster.expire_session(client.session_id()).await?,
            _ => client.close().await?,
        }
        assert_eq!(soon(run).await?, Err(LockError::Lost(reason)));
        assert!(work_was_dropped.await.is_err());
    }
    Ok(())
}

#[tokio::test]
async fn a_holder_that_wakes_from_a_pause_knows_at_once_and_for_good() -> Result<()> {
    let cluster = start(1).await?;
    let machine = Machine::default();
    let client = machine.client().connect(&cluster.connect_string()).await?;
    let session = client.session_id();
    let lock = client.fair_lock("/lock");
    let guard = lock.lock().await?;
    let waiter = begin(lock.lock()).await;
    client.sync().await?;

    machine.skip(client.session_timeout());
    assert!(!guard.is_held());
    assert_eq!(guard.lost().now_or_never(), Some(LossReason::LeaseLapsed));
    assert_fenced(&guard.client()).await;

    // The session has survived. The client releases the lost lock although the guard still exists,
    // and the waiter has kept its place.
    let next = soon(waiter).await?;
    assert!(next.is_held());
    assert!(!guard.is_held());
    assert_eq!(client.session_id(), session);
    Ok(())
}

#[tokio::test]
async fn work_that_wakes_from_a_pause_is_not_resumed() -> Result<()> {
    let cluster = start(1).await?;
    let machine = Machine::default();
    let client = machine.client().connect(&cluster.connect_string()).await?;
    let (wake, woken) = oneshot::channel();
    let guard = client.fair_lock("/lock").lock().await?;
    let run = begin(guard.run(async |_| assert!(woken.await.is_err(), "the work went on"))).await;

    machine.skip(client.session_timeout());
    wake.send(()).ok();
    assert_eq!(run.await, Err(LockError::Lost(LossReason::LeaseLapsed)));
    Ok(())
}

#[tokio::test]
async fn a_guarded_write_that_is_still_unsent_when_the_lease_lapses_is_refused() -> Result<()> {
    let cluster = start(1).await?;
    let machine = Machine::default();
    let client = machine.client().connect(&cluster.connect_string()).await?;
    let guard = client.fair_lock("/lock").lock().await?;
    let guarded = guard.client();

    let write = begin(assert_fenced(&guarded)).await;
    machine.skip(guard.time_left());
    soon(write).await;
    Ok(())
}

#[tokio::test]
async fn a_turn_that_comes_while_the_lease_has_lapsed_is_granted_only_once_it_is_renewed()
-> Result<()> {
    let cluster = start(1).await?;
    let guard = connect(&cluster).await?.fair_lock("/lock").lock().await?;
    let link = cluster.link().await?;
    let machine = Machine::default();
    let client = connect_with_long_session(&machine, &link.connect_string()).await?;
    let lock = client.fair_lock("/lock");
    let mut waiter = begin(lock.lock()).await;
    client.sync().await?;

    machine.skip(client.session_timeout());
    guard.unlock().await?;
    client.sync().await?;
    assert!(poll!(&mut waiter).is_pending());

    link.reset();
    assert!(soon(waiter).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn a_turn_that_came_while_the_lease_had_lapsed_is_checked_after_a_reconnect() -> Result<()> {
    let cluster = start(1).await?;
    let other = connect(&cluster).await?;
    let guard = other.fair_lock("/lock").lock().await?;
    let link = cluster.link().await?;
    let machine = Machine::default();
    let client = connect_with_long_session(&machine, &link.connect_string()).await?;
    let lock = client.fair_lock("/lock");
    let waiter = begin(lock.lock()).await;
    until_children(&other, "/lock", 2).await;

    // The lease lapses, and then the turn arrives, ahead of the reply to this read.
    machine.skip(Duration::from_secs(50));
    guard.unlock().await?;
    let waiters_name = client.children("/lock").await?.remove(0);

    // The waiter's znode is deleted while its client is away, and someone else takes the lock.
    link.cut();
    link.reset();
    other.delete(&format!("/lock/{waiters_name}")).await?;
    let _later = other.fair_lock("/lock").lock().await?;
    link.restore();
    assert_eq!(soon(waiter).await.unwrap_err(), LockError::Evicted);
    Ok(())
}

#[tokio::test]
async fn a_waiter_whose_session_ends_is_never_granted() -> Result<()> {
    let cluster = start(3).await?;
    let holder = connect(&cluster).await?;
    let _fair_guard = holder.fair_lock("/fair").lock().await?;
    let _unfair_guard = holder.unfair_lock("/unfair").lock().await?;
    let client = connect(&cluster).await?;
    let fair = client.fair_lock("/fair");
    let unfair = client.unfair_lock("/unfair");

    // The second waiter for the unfair lock waits inside the client, behind the first.
    let waiters = begin(join_all([fair.lock(), unfair.lock(), unfair.lock()])).await;
    cluster.expire_session(client.session_id()).await?;
    for result in soon(waiters).await {
        assert_eq!(result.unwrap_err(), LockError::SessionEnded);
    }

    // The same lock can be asked for again, in the client's next session.
    let _again = begin(fair.lock()).await;
    assert_eq!(client.contenders("/fair").await?[1].session, client.session_id());
    Ok(())
}

#[tokio::test]
async fn a_waiter_whose_znode_is_deleted_is_never_granted() -> Result<()> {
    let cluster = start(3).await?;
    let holder = connect(&cluster).await?;
    let _guard = holder.fair_lock("/lock").lock().await?;
    let client = connect(&cluster).await?;
    let lock = client.fair_lock("/lock");

    let waiter = begin(lock.lock()).await;
    holder.force_release(&client.contenders("/lock").await?[1]).await?;
    assert_eq!(soon(waiter).await.unwrap_err(), LockError::Evicted);
    Ok(())
}

#[tokio::test]
async fn stuck_work_loses_the_lock_at_its_hold_limit_and_progress_keeps_it() -> Result<()> {
    const LIMIT: Duration = Duration::from_secs(3);
    let cluster = start(1).await?;
    let machine = Machine::default();
    let client = connect_with_long_session(&machine, &cluster.connect_string()).await?;
    let other = connect(&cluster).await?;
    for (make_lock, path) in BOTH_LOCKS {
        let guard = make_lock(&client, path).hold_limit(LIMIT).lock().await?;
        for _ in 0..3 {
            machine.skip(LIMIT / 2);
            guard.renew()?;
        }
        machine.skip(LIMIT);
        assert_eq!(guard.renew(), Err(LockError::Lost(LossReason::HoldLimit)));
        assert_fenced(&guard.client()).await;

        // The work has a fifth of the session timeout to stop, and then the lock passes on anyway.
        client.sync().await?;
        assert!(make_lock(&other, path).try_lock().await?.is_none());
        machine.skip(client.session_timeout() / 5);
        soon(make_lock(&other, path).lock()).await?.unlock().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_hang_inside_run_ends_at_the_hold_limit() -> Result<()> {
    let cluster = start(1).await?;
    let lock = connect(&cluster).await?.unfair_lock("/lock").hold_limit(Duration::from_millis(50));
    let result = soon(lock.run(async |_| pending::<()>().await)).await;
    assert_eq!(result, Err(LockError::Lost(LossReason::HoldLimit)));
    assert!(lock.try_lock().await?.is_some());
    Ok(())
}

/// Collects what `tracing` prints.
#[derive(Clone, Default)]
struct Captured(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_long_hold_without_a_limit_is_warned_of_once_but_not_in_an_election() -> Result<()> {
    let cluster = start(1).await?;
    let captured = Captured::default();
    let writer = captured.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
    let _capturing = tracing::subscriber::set_default(subscriber);

    let link = cluster.link().await?;
    let machine = Machine::default();
    let client = connect_with_long_session(&machine, &link.connect_string()).await?;
    let holding = client.fair_lock("/slow").lock().await?;
    let leading = client.election("/led").candidate("me").lock().await?;
    let mut events = client.events();
    for _ in 0..5 {
        machine.skip(LONG_SESSION / 2);
        link.reset();
        let _disconnected = soon(events.recv()).await;
        let _reconnected = soon(events.recv()).await;
    }
    assert!(holding.is_held() && leading.is_held());

    let printed = String::from_utf8(captured.0.lock().clone())?;
    let warnings = printed.lines().filter(|line| line.contains("consider a hold limit"));
    let [warning] = Vec::from_iter(warnings)[..] else { panic!("{printed}") };
    assert_contains(warning, "\"/slow/");
    Ok(())
}

#[tokio::test]
async fn the_log_follows_a_contender_from_its_wait_to_its_release_or_loss() -> Result<()> {
    let cluster = start(1).await?;
    let captured = Captured::default();
    let writer = captured.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter("paddock_client::lock=debug,paddock_client::session::claim=info");
    let subscriber = subscriber.with_ansi(false).with_writer(move || writer.clone()).finish();
    let _capturing = tracing::subscriber::set_default(subscriber);

    let client = connect(&cluster).await?;
    let lock = client.unfair_lock("/lock").label("me");
    lock.run(async |_| ()).await?;
    let guard = lock.lock().await?;
    client.delete("/lock").await?;

    let printed = String::from_utf8(captured.0.lock().clone())?;
    let granted = format!("granted token={}", guard.fencing_token());
    let expected = ["waiting", "granted", "released held=", "waiting", &granted, "lost a lock"];
    assert_eq!(printed.lines().count(), expected.len(), "{printed}");
    for (line, event) in printed.lines().zip(expected) {
        assert_contains(line, r#"lock{path="/lock" kind="unfair" label="me"}"#);
        assert_contains(line, event);
    }
    Ok(())
}
