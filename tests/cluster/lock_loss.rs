//! A holder that loses its lock is told, and told why, and cannot write any more.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use paddock_client::{Client, ErrorCode, LockError, LossReason};
use parking_lot::Mutex;

use crate::support::faults::Machine;
use crate::support::*;

async fn assert_fenced(guarded: &Client) {
    assert_eq!(guarded.set("/", "late").await.unwrap_err().code(), Some(ErrorCode::Fenced));
}

#[tokio::test]
async fn a_holder_whose_node_is_deleted_is_told_and_fenced() -> Result<()> {
    let cluster = start(3).await?;
    let ((holder, link), operator) = (connect_by_link(&cluster).await?, connect(&cluster).await?);
    for (lock, path) in BOTH_LOCKS.into_iter().zip(["/fair", "/unfair"]) {
        let guard = lock(&holder, path).lock().await?;
        let guarded = guard.client();
        guarded.set("/", "in time").await?;

        // The holder has not heard yet when it writes, so only the server's check can stop it.
        link.cut();
        let listed = operator.contenders(path).await?.remove(0);
        assert!(operator.force_release(&listed).await?);
        let next = lock(&operator, path).lock().await?;
        let write = begin(assert_fenced(&guarded)).await;
        link.reset();
        link.restore();

        soon(write).await;
        assert_eq!(soon(guard.lost()).await, LossReason::Deleted);
        assert!(next.fencing_token() > guard.fencing_token());
        assert_eq!(guard.unlock().await, Err(LockError::Lost(LossReason::Deleted)));
        assert!(!operator.force_release(&listed).await?);
        assert_eq!((next.unlock().await, &*text(&operator, "/").await?), (Ok(()), "in time"));
    }
    Ok(())
}

#[tokio::test]
async fn run_cancels_its_work_and_gives_the_reason() -> Result<()> {
    let cluster = start(1).await?;
    let operator = connect(&cluster).await?;
    for reason in [LossReason::Deleted, LossReason::SessionExpired, LossReason::Closed] {
        let (client, (working, cancelled)) =
            (connect(&cluster).await?, tokio::sync::oneshot::channel::<()>());
        let lock = client.fair_lock("/lock");
        let run = tokio::spawn(async move {
            lock.run(async |_| (pending::<()>().await, working)).await.map(drop)
        });
        until(async || count(&client, "/lock").await == 1).await;
        match reason {
            LossReason::Deleted => {
                operator.delete(&operator.contenders("/lock").await?[0].path).await?
            }
            LossReason::SessionExpired => cluster.expire_session(client.session_id()).await?,
            _ => client.close().await?,
        }
        assert_eq!(soon(run).await?, Err(LockError::Lost(reason)));
        assert!(cancelled.await.is_err());
    }
    Ok(())
}

#[tokio::test]
async fn a_holder_that_wakes_from_a_pause_knows_at_once_and_for_good() -> Result<()> {
    let (cluster, machine) = (start(1).await?, Machine::default());
    let client =
        Client::builder().platform(machine.platform()).connect(&cluster.connect_string()).await?;
    let (lock, session) = (client.fair_lock("/lock"), client.session_id());
    let guard = lock.lock().await?;
    let waiter = begin(lock.lock()).await;
    client.sync().await?;

    machine.skip(client.session_timeout());
    assert!(!guard.is_held());
    assert_eq!(guard.lost().now_or_never(), Some(LossReason::LeaseLapsed));
    assert_fenced(&guard.client()).await;

    // The session has survived, so the node is released though the guard is kept, and the waiter
    // has kept its place.
    let next = soon(waiter).await?;
    assert!(next.is_held() && !guard.is_held() && client.session_id() == session);
    Ok(())
}

#[tokio::test]
async fn a_turn_that_comes_while_the_lease_has_lapsed_is_granted_only_once_it_is_renewed()
-> Result<()> {
    let (cluster, machine) = (start(1).await?, Machine::default());
    let builder =
        Client::builder().platform(machine.platform()).session_timeout(Duration::from_secs(60));
    let (link, holder) = (cluster.link().await?, connect(&cluster).await?);
    let client = builder.connect(&link.connect_string()).await?;
    let (guard, lock) = (holder.fair_lock("/lock").lock().await?, client.fair_lock("/lock"));
    let mut waiter = begin(lock.lock()).await;
    client.sync().await?;

    machine.skip(client.session_timeout());
    guard.unlock().await?;
    client.sync().await?;
    assert!(futures_util::poll!(&mut waiter).is_pending());
    // A new connection's handshake renews the lease, long before the next ping would.
    link.reset();
    assert!(soon(waiter).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn stuck_work_loses_the_lock_at_its_hold_limit_and_progress_keeps_it() -> Result<()> {
    const LIMIT: Duration = Duration::from_secs(3);
    let (cluster, machine) = (start(1).await?, Machine::default());
    let builder =
        Client::builder().platform(machine.platform()).session_timeout(Duration::from_secs(60));
    let (client, other) =
        (builder.connect(&cluster.connect_string()).await?, connect(&cluster).await?);
    for (lock, path) in BOTH_LOCKS.into_iter().zip(["/fair", "/unfair"]) {
        let guard = lock(&client, path).hold_limit(LIMIT).lock().await?;
        for _ in 0..3 {
            machine.skip(LIMIT / 2);
            guard.renew()?;
        }
        machine.skip(LIMIT);
        assert_eq!(guard.renew(), Err(LockError::Lost(LossReason::HoldLimit)));
        assert_fenced(&guard.client()).await;

        // The work has a fifth of the session timeout to stop, and then the lock passes on anyway.
        client.sync().await?;
        assert!(lock(&other, path).try_lock().await?.is_none());
        machine.skip(client.session_timeout() / 5);
        soon(lock(&other, path).lock()).await?.unlock().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_hang_inside_run_ends_at_the_hold_limit() -> Result<()> {
    let cluster = start(1).await?;
    let lock = connect(&cluster).await?.unfair_lock("/lock").hold_limit(Duration::from_millis(50));
    assert_eq!(
        soon(lock.run(async |_| pending::<()>().await)).await,
        Err(LockError::Lost(LossReason::HoldLimit))
    );
    assert!(lock.try_lock().await?.is_some());
    Ok(())
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_long_hold_without_a_limit_is_logged_once_but_a_leaders_is_not() -> Result<()> {
    let (cluster, machine, log) = (start(1).await?, Machine::default(), Log::default());
    let writer = log.clone();
    let _logging = tracing::subscriber::set_default(
        tracing_subscriber::fmt().with_writer(move || writer.clone()).finish(),
    );
    let link = cluster.link().await?;
    let builder =
        Client::builder().platform(machine.platform()).session_timeout(Duration::from_secs(60));
    let client = builder.connect(&link.connect_string()).await?;
    let guards = [
        client.fair_lock("/slow").lock().await?,
        client.election("/led").candidate("me").lock().await?,
    ];
    let mut events = client.events();
    for _ in 0..5 {
        machine.skip(Duration::from_secs(30));
        // Each reconnect renews the lease.
        link.reset();
        soon(async { (events.recv().await, events.recv().await) }).await;
    }
    assert!(guards.iter().all(|guard| guard.is_held()));
    let log = String::from_utf8(log.0.lock().clone())?;
    let warnings: Vec<_> =
        log.lines().filter(|line| line.contains("consider a hold limit")).collect();
    assert!(warnings.len() == 1 && warnings[0].contains("\"/slow/"), "{log}");
    Ok(())
}

#[tokio::test]
async fn a_waiter_whose_session_ends_or_whose_node_is_deleted_is_never_granted() -> Result<()> {
    let cluster = start(3).await?;
    let (holder, client) = (connect(&cluster).await?, connect(&cluster).await?);
    let _guards =
        [holder.fair_lock("/fair").lock().await?, holder.unfair_lock("/unfair").lock().await?];
    let (fair, unfair) = (client.fair_lock("/fair"), client.unfair_lock("/unfair"));

    // The second of the unfair ones waits inside the client.
    let waiters =
        begin(futures_util::future::join_all([&fair, &unfair, &unfair].map(|lock| lock.lock())))
            .await;
    cluster.expire_session(client.session_id()).await?;
    assert!(
        soon(waiters)
            .await
            .into_iter()
            .all(|result| result.unwrap_err() == LockError::SessionEnded)
    );

    let waiter = begin(fair.lock()).await;
    holder.force_release(&client.contenders("/fair").await?[1]).await?;
    assert_eq!(soon(waiter).await.unwrap_err(), LockError::Evicted);
    Ok(())
}

#[tokio::test]
async fn work_that_wakes_from_a_pause_is_not_resumed() -> Result<()> {
    let (cluster, machine) = (start(1).await?, Machine::default());
    let client =
        Client::builder().platform(machine.platform()).connect(&cluster.connect_string()).await?;
    let (wake, woken) = tokio::sync::oneshot::channel();
    let guard = client.fair_lock("/lock").lock().await?;
    let run = begin(guard.run(async |_| assert!(woken.await.is_err(), "the work went on"))).await;

    machine.skip(client.session_timeout());
    wake.send(()).ok();
    assert_eq!(run.await, Err(LockError::Lost(LossReason::LeaseLapsed)));
    Ok(())
}

#[tokio::test]
async fn a_guarded_write_that_waited_out_the_loss_unsent_is_refused() -> Result<()> {
    let (cluster, machine) = (start(1).await?, Machine::default());
    let client =
        Client::builder().platform(machine.platform()).connect(&cluster.connect_string()).await?;
    let guard = client.fair_lock("/lock").lock().await?;
    let guarded = guard.client();
    let write = begin(assert_fenced(&guarded)).await;
    machine.skip(guard.time_left());
    soon(write).await;
    Ok(())
}

#[tokio::test]
async fn a_turn_that_came_while_the_lease_had_lapsed_is_checked_after_a_reconnect() -> Result<()> {
    let (cluster, machine) = (start(1).await?, Machine::default());
    let (link, other) = (cluster.link().await?, connect(&cluster).await?);
    let first = other.fair_lock("/lock").lock().await?;
    let waiter =
        Client::builder().platform(machine.platform()).session_timeout(Duration::from_secs(60));
    let waiter = waiter.connect(&link.connect_string()).await?;
    let lock = waiter.fair_lock("/lock");
    let waiting = begin(lock.lock()).await;
    until(async || count(&other, "/lock").await == 2).await;

    machine.skip(Duration::from_secs(50));
    first.unlock().await?;
    // The turn comes before this reply.
    let node = waiter.children("/lock").await?.remove(0);
    link.cut();
    link.reset();
    other.delete(&format!("/lock/{node}")).await?;
    let _later = other.fair_lock("/lock").lock().await?;
    link.restore();
    let granted = soon(waiting).await;
    assert!(matches!(granted, Err(LockError::Evicted)), "{granted:?}");
    Ok(())
}
