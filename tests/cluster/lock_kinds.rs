//! Re-entry, readers and writers, semaphores, sets, listing, and the cost of a hand-off.

use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use futures_util::{StreamExt, poll};
use paddock_client::{Client, CreateMode, ErrorCode, Lock, LockError, LossReason, Owner, blocking};

use crate::support::faults::Machine;
use crate::support::*;

#[tokio::test]
async fn an_owner_re_enters_with_the_same_token_and_releases_with_its_last_guard() -> Result<()> {
    let cluster = start(1).await?;
    let (client, owner) = (connect(&cluster).await?, Owner::new());
    for (lock, path) in BOTH_LOCKS.into_iter().zip(["/fair", "/unfair"]) {
        let mine = lock(&client, path).owned_by(&owner);
        let (outer, inner) = soon(async { tokio::try_join!(mine.lock(), mine.lock()) }).await?;
        assert_eq!(inner.fencing_token(), outer.fencing_token());

        outer.unlock().await?;
        assert!(
            inner.is_held()
                && lock(&client, path).owned_by(&Owner::new()).try_lock().await?.is_none()
        );
        let token = inner.fencing_token();
        inner.unlock().await?;

        let again = mine.try_lock().await?.unwrap();
        assert!(again.fencing_token() > token);
        client.force_release(&client.contenders(path).await?[0]).await?;
        assert_eq!(mine.lock().await.unwrap_err(), LockError::Lost(LossReason::Deleted));
    }
    Ok(())
}

#[tokio::test]
async fn an_owner_may_read_under_its_write_lock_but_not_write_under_its_read_lock() -> Result<()> {
    let cluster = start(1).await?;
    let (lock, owner) = (connect(&cluster).await?.rw_lock("/lock"), Owner::new());
    let (read, write) = (lock.read().owned_by(&owner), lock.write().owned_by(&owner));
    let (writing, nested) = (write.lock().await?, soon(read.lock()).await?);
    assert_eq!(nested.downgrade().await.unwrap_err(), LockError::Downgrade);

    let reading = writing.downgrade().await?;
    assert_eq!(soon(write.lock()).await.unwrap_err(), LockError::Upgrade);
    assert_eq!(read.lock().await?.fencing_token(), reading.fencing_token());
    assert_eq!(reading.downgrade().await.unwrap_err(), LockError::Downgrade);
    Ok(())
}

#[tokio::test]
async fn readers_share_and_do_not_starve_a_writer() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let (read, write) = (client.rw_lock("/lock").read(), client.rw_lock("/lock").write());
    let (first, second) = (read.lock().await?, soon(read.lock()).await?);
    let mut writer = begin(write.lock()).await;
    let mut late_readers = begin(try_join_all([read.lock(), read.lock()])).await;

    first.unlock().await?;
    assert!(poll!(&mut writer).is_pending() && poll!(&mut late_readers).is_pending());
    second.unlock().await?;
    let writing = soon(writer).await?;
    assert!(poll!(&mut late_readers).is_pending());
    writing.unlock().await?;
    soon(late_readers).await?;
    Ok(())
}

#[tokio::test]
async fn a_downgrade_lets_readers_in_and_keeps_a_queued_writer_out() -> Result<()> {
    let cluster = start(3).await?;
    let ((a, link), b) = (connect_by_link(&cluster).await?, connect(&cluster).await?);
    let (read, write) = (b.rw_lock("/lock").read(), b.rw_lock("/lock").write());
    let writing = a.rw_lock("/lock").write().lock().await?;
    let (token, as_writer) = (writing.fencing_token(), writing.client());
    let (reader, mut writer) = (begin(read.lock()).await, begin(write.lock()).await);
    b.sync().await?;

    // Its reply is lost too, which must not make the old node's deletion look like a loss.
    link.cut_replies();
    let downgrade = begin(writing.downgrade()).await;
    soon(reader).await?.unlock().await?;
    link.reset();
    link.restore();
    let reading = soon(downgrade).await?;

    assert!(reading.is_held() && poll!(&mut writer).is_pending());
    assert_eq!((reading.fencing_token(), b.contenders("/lock").await?[0].token), (token, token));
    assert_eq!(as_writer.set("/", "").await.unwrap_err().code(), Some(ErrorCode::Fenced));
    b.force_release(&b.contenders("/lock").await?[0]).await?;
    assert_eq!(soon(reading.lost()).await, LossReason::Deleted);
    soon(writer).await?.unlock().await?;

    // One that is dropped halfway leaves neither node.
    let halfway = begin(a.rw_lock("/lock").write().lock().await?.downgrade()).await;
    until(async || b.contenders("/lock").await.unwrap()[0].shared).await;
    drop(halfway);
    soon(write.lock()).await?.unlock().await?;
    Ok(())
}

/// Newer Curator releases downgrade by adding a read node with the write node's number.
#[tokio::test]
async fn a_writer_waits_out_a_downgrade_in_curators_style() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let theirs = client
        .create("/lock/_c_x-__WRIT__", "", CreateMode::EphemeralSequential.with_parents())
        .await?
        .path;
    let write = client.rw_lock("/lock").write();
    let mut writer = begin(write.lock()).await;

    let their_read =
        client.create(&theirs.replace("WRIT", "READ"), "", CreateMode::Ephemeral).await?.path;
    client.delete(&theirs).await?;
    assert!(poll!(&mut writer).is_pending());
    client.delete(&their_read).await?;
    Ok(soon(writer).await?.unlock().await?)
}

#[tokio::test]
async fn a_semaphore_admits_its_permits_in_order_and_refuses_another_size() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let pool = client.semaphore("/pool", 3);
    let mut holders = soon(try_join_all((0..3).map(|_| pool.lock()))).await?;
    let (fourth, mut fifth) = (begin(pool.lock()).await, begin(pool.lock()).await);
    for (other, size) in [
        (client.semaphore("/pool", 4), 4),
        (client.semaphore("/pool", 0), 0),
        (client.fair_lock("/pool"), 1),
    ] {
        assert_eq!(
            soon(other.lock()).await.unwrap_err(),
            LockError::WrongSize { path: "/pool".into(), size }
        );
    }
    assert!(
        client
            .contenders("/pool")
            .await?
            .iter()
            .map(|c| c.holds)
            .eq([true, true, true, false, false])
    );

    holders.remove(1).unlock().await?;
    let _fourth = soon(fourth).await?;
    assert!(poll!(&mut fifth).is_pending());
    holders.remove(0).unlock().await?;
    Ok(soon(fifth).await?.unlock().await?)
}

#[tokio::test]
async fn sets_that_name_their_locks_in_opposite_orders_both_finish() -> Result<()> {
    let cluster = start(3).await?;
    let (a, b) = (connect(&cluster).await?, connect(&cluster).await?.chroot("/app")?);
    let forwards =
        Lock::all([a.fair_lock("/app/x"), a.unfair_lock("/app/y"), a.rw_lock("/app/x").read()]);
    let backwards = Lock::all([b.unfair_lock("/y"), b.fair_lock("/x")]);
    put(&a, "/count", "0").await?;
    let contenders = [forwards, backwards].map(async |set| {
        for _ in 0..100 {
            let add = async |_: &_| {
                anyhow::Ok(
                    a.set("/count", (text(&a, "/count").await?.parse::<u32>()? + 1).to_string())
                        .await?,
                )
            };
            set.run(add).await??;
        }
        anyhow::Ok(())
    });
    soon(try_join_all(contenders)).await?;
    assert_eq!(text(&a, "/count").await?, "200");
    Ok(())
}

#[tokio::test]
async fn a_set_holds_all_or_none_and_is_fenced_by_each() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let (set, blocker) = (
        Lock::all(["/x", "/y"].map(|path| client.fair_lock(path))),
        client.fair_lock("/y").lock().await?,
    );
    assert_eq!(set.lock_within(Duration::from_millis(100)).await.unwrap_err(), LockError::TimedOut);
    blocker.unlock().await?;
    until(async || client.locks("/").await.unwrap().is_empty()).await;

    let held = set.lock().await?;
    held.fence(&client).set("/", "").await?;
    client.force_release(&client.contenders("/y").await?[0]).await?;
    assert_eq!(
        (soon(held.lost()).await, held.guard("/x").unwrap().is_held()),
        (LossReason::Deleted, true)
    );
    assert_eq!(held.fence(&client).set("/", "").await.unwrap_err().code(), Some(ErrorCode::Fenced));
    assert_eq!(held.unlock().await, Err(LockError::Lost(LossReason::Deleted)));
    Ok(())
}

#[tokio::test]
async fn holders_and_waiters_are_listed_with_label_time_and_token() -> Result<()> {
    let cluster = start(1).await?;
    let (client, before) = (connect(&cluster).await?, SystemTime::now() - Duration::from_millis(1));
    client.create("/app/not-a-lock", "", CreateMode::Ephemeral.with_parents()).await?;
    let (fair, _unfair) = (
        client.fair_lock("/app/fair").lock().await?,
        client.unfair_lock("/app/unfair").label("u").lock().await?,
    );
    let waiting = client.fair_lock("/app/fair").label("nightly");
    let _waiter = begin(waiting.lock()).await;

    let locks = client.locks("/").await?;
    assert!(locks.keys().eq(["/app/fair", "/app/unfair"]));
    let [holder, waiter] = &locks["/app/fair"][..] else { panic!("{locks:?}") };
    assert!(holder.holds && holder.label.ends_with(&format!(":{}", std::process::id())));
    assert_eq!((holder.token, holder.session), (fair.fencing_token(), client.session_id()));
    assert!((before..=SystemTime::now()).contains(&holder.since));
    assert_eq!(
        (waiter.holds, &*waiter.label, &*locks["/app/unfair"][0].label),
        (false, "nightly", "u")
    );
    for (path, contenders) in &locks {
        assert_eq!(&client.contenders(path).await?, contenders);
    }
    Ok(())
}

#[tokio::test]
async fn a_hand_off_costs_the_same_bytes_however_many_wait() -> Result<()> {
    let cluster = start(1).await?;
    let mut costs = Vec::new();
    for (waiters, path) in [(10, "/a"), (100, "/b"), (1000, "/c")] {
        let machine = Machine::default();
        let builder =
            Client::builder().platform(machine.platform()).session_timeout(Duration::from_secs(60));
        let client = builder.connect(&cluster.connect_string()).await?;
        let lock = client.fair_lock(path);
        let mut queue: futures_util::stream::FuturesUnordered<_> =
            (0..waiters).map(|_| lock.lock()).collect();
        let mut guard = queue.next().await.unwrap()?;
        until(async || poll!(queue.next()).is_pending() && count(&client, path).await == waiters)
            .await;

        let before = machine.bytes_received();
        for _ in 0..9 {
            guard.unlock().await?;
            guard = soon(queue.next()).await.unwrap()?;
        }
        costs.push(machine.bytes_received() - before);
    }
    // A ping's reply may fall among them.
    assert!(costs.iter().all(|cost| cost.abs_diff(costs[0]) <= 40), "{costs:?}");
    Ok(())
}

#[tokio::test]
async fn threads_exclude_each_other_through_the_blocking_client() -> Result<()> {
    let cluster = start(3).await?;
    let hosts = cluster.connect_string();
    let work = tokio::task::spawn_blocking(move || {
        let client = blocking::Client::connect(&hosts)?;
        client.create("/count", "0", CreateMode::Persistent)?;
        let add = || {
            let guard = client.fair_lock("/lock").lock()?;
            let value: u32 = String::from_utf8(client.get("/count")?.0)?.parse()?;
            guard.call(async |guarded| guarded.set("/count", (value + 1).to_string()).await)?;
            anyhow::Ok(guard.unlock()?)
        };
        std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(|| (0..10).try_for_each(|_| add())));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })?;
        let _held_to_the_end = client.unfair_lock("/other").lock_within(Duration::from_secs(60))?;
        assert!(client.unfair_lock("/other").try_lock()?.is_none());
        anyhow::Ok(client.get("/count")?.0)
    });
    assert_eq!(soon(work).await??, b"40");
    assert!(connect(&cluster).await?.locks("/").await?.is_empty());
    Ok(())
}
