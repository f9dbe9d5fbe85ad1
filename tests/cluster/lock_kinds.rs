//! Re-entry, readers and writers, semaphores, sets of locks, listing, and the blocking client.

use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use futures_util::{poll, try_join};
use paddock_client::{
    CreateMode, ErrorCode, Lock, LockError, LockKind, LossReason, Owner, blocking,
};

use crate::support::*;

#[tokio::test]
async fn an_owner_re_enters_with_the_same_token_and_releases_with_its_last_guard() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    for (make_lock, path) in BOTH_LOCKS {
        let mine = make_lock(&client, path).owned_by(&Owner::new());
        let theirs = make_lock(&client, path).owned_by(&Owner::new());
        let (outer, inner) = soon(async { try_join!(mine.lock(), mine.lock()) }).await?;
        let token = outer.fencing_token();
        assert_eq!(inner.fencing_token(), token);

        outer.unlock().await?;
        assert!(inner.is_held());
        assert!(theirs.try_lock().await?.is_none());

        inner.unlock().await?;
        assert!(mine.try_lock().await?.unwrap().fencing_token() > token);
    }
    Ok(())
}

#[tokio::test]
async fn an_owner_cannot_re_enter_a_lock_that_it_has_lost() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let owner = Owner::new();
    for (make_lock, path) in BOTH_LOCKS {
        let lock = make_lock(&client, path).owned_by(&owner);
        let _guard = lock.lock().await?;
        client.force_release(&client.contenders(path).await?[0]).await?;
        assert_eq!(lock.lock().await.unwrap_err(), LockError::Lost(LossReason::Deleted));
    }
    Ok(())
}

#[tokio::test]
async fn an_owner_may_read_under_its_write_lock_but_not_write_under_its_read_lock() -> Result<()> {
    let cluster = start(1).await?;
    let lock = connect(&cluster).await?.rw_lock("/lock");
    let owner = Owner::new();
    let read = lock.read().owned_by(&owner);
    let write = lock.write().owned_by(&owner);

    let writing = write.lock().await?;
    let nested = soon(read.lock()).await?;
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
    let lock = connect(&cluster).await?.rw_lock("/lock");
    let read = lock.read();
    let write = lock.write();
    let first = read.lock().await?;
    let second = soon(read.lock()).await?;
    let mut writer = begin(write.lock()).await;
    let mut late_readers = begin(try_join_all([read.lock(), read.lock()])).await;

    first.unlock().await?;
    assert!(poll!(&mut writer).is_pending());
    assert!(poll!(&mut late_readers).is_pending());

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
    let (holder, link) = connect_by_link(&cluster).await?;
    let writing = holder.rw_lock("/lock").write().lock().await?;
    let token = writing.fencing_token();
    let as_writer = writing.client();

    let other = connect(&cluster).await?;
    let read = other.rw_lock("/lock").read();
    let write = other.rw_lock("/lock").write();
    let reader = begin(read.lock()).await;
    let mut writer = begin(write.lock()).await;
    other.sync().await?;

    // The downgrade's reply is lost. The holder must not take its old znode's deletion for a loss.
    link.cut_replies();
    let downgrade = begin(writing.downgrade()).await;
    soon(reader).await?.unlock().await?;
    link.reset();
    link.restore();
    let reading = soon(downgrade).await?;

    assert!(reading.is_held());
    assert!(poll!(&mut writer).is_pending());
    let listed = other.contenders("/lock").await?.remove(0);
    assert_eq!(reading.fencing_token(), token);
    assert_eq!(listed.token, token);
    assert_refused(as_writer.set("/", "").await, ErrorCode::Fenced);
    reading.client().set("/", "").await?;

    // The holder watches its new znode as it did the old one.
    other.force_release(&listed).await?;
    assert_eq!(soon(reading.lost()).await, LossReason::Deleted);
    soon(writer).await?.unlock().await?;
    Ok(())
}

#[tokio::test]
async fn a_downgrade_that_is_dropped_halfway_leaves_neither_znode() -> Result<()> {
    let cluster = start(3).await?;
    let holder = connect(&cluster).await?;
    let other = connect(&cluster).await?;
    let writing = holder.rw_lock("/lock").write().lock().await?;

    let halfway = begin(writing.downgrade()).await;
    until(async || other.contenders("/lock").await.unwrap()[0].shared).await;
    drop(halfway);
    assert!(soon(other.rw_lock("/lock").write().lock()).await?.is_held());
    Ok(())
}

/// Newer Curator releases downgrade by adding a read znode with the write znode's sequence number.
#[tokio::test]
async fn a_writer_waits_out_a_downgrade_in_curators_style() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let mode = CreateMode::EphemeralSequential.with_parents();
    let their_write = client.create("/lock/_c_x-__WRIT__", "", mode).await?.path;
    let write = client.rw_lock("/lock").write();
    let mut writer = begin(write.lock()).await;

    let their_read = their_write.replace("WRIT", "READ");
    client.create(&their_read, "", CreateMode::Ephemeral).await?;
    client.delete(&their_write).await?;
    assert!(poll!(&mut writer).is_pending());

    client.delete(&their_read).await?;
    soon(writer).await?.unlock().await?;
    Ok(())
}

#[tokio::test]
async fn a_semaphore_grants_its_permits_in_order() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let pool = client.semaphore("/pool", 3);
    let mut holders = soon(try_join_all((0..3).map(|_| pool.lock()))).await?;
    let fourth = begin(pool.lock()).await;
    let mut fifth = begin(pool.lock()).await;
    let holds = Vec::from_iter(client.contenders("/pool").await?.iter().map(|one| one.holds));
    assert_eq!(holds, [true, true, true, false, false]);

    holders.remove(1).unlock().await?;
    let _fourth = soon(fourth).await?;
    assert!(poll!(&mut fifth).is_pending());

    holders.remove(0).unlock().await?;
    soon(fifth).await?.unlock().await?;
    Ok(())
}

#[tokio::test]
async fn a_semaphore_in_use_refuses_another_size() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let _guard = client.semaphore("/pool", 3).lock().await?;
    for (other, size) in [
        (client.semaphore("/pool", 4), 4),
        (client.semaphore("/pool", 0), 0),
        (client.fair_lock("/pool"), 1),
    ] {
        let error = soon(other.lock()).await.unwrap_err();
        assert_eq!(error, LockError::WrongSize { path: "/pool".into(), size });
    }
    assert_eq!(client.contenders("/pool").await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn sets_that_name_their_locks_in_opposite_orders_do_not_deadlock() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let chrooted = connect(&cluster).await?.chroot("/app")?;
    let forwards = Lock::all([
        client.fair_lock("/app/x"),
        client.unfair_lock("/app/y"),
        client.rw_lock("/app/x").read(),
    ]);
    let backwards = Lock::all([chrooted.unfair_lock("/y"), chrooted.fair_lock("/x")]);

    put(&client, "/count", "0").await?;
    let contenders = [forwards, backwards].map(async |set| {
        for _ in 0..100 {
            set.run(async |_| increment(&client, "/count").await).await??;
        }
        anyhow::Ok(())
    });
    soon(try_join_all(contenders)).await?;
    assert_eq!(text(&client, "/count").await?, "200");
    Ok(())
}

#[tokio::test]
async fn a_set_that_times_out_holds_none_of_its_locks() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let set = Lock::all([client.fair_lock("/x"), client.fair_lock("/y")]);
    let blocker = client.fair_lock("/y").lock().await?;

    assert_eq!(set.lock_within(Duration::from_millis(100)).await.unwrap_err(), LockError::TimedOut);
    blocker.unlock().await?;
    until(async || client.locks("/").await.unwrap().is_empty()).await;
    Ok(())
}

#[tokio::test]
async fn a_set_is_lost_and_fenced_when_any_of_its_locks_is() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let held = Lock::all([client.fair_lock("/x"), client.fair_lock("/y")]).lock().await?;
    held.fence(&client).set("/", "").await?;

    client.force_release(&client.contenders("/y").await?[0]).await?;
    assert_eq!(soon(held.lost()).await, LossReason::Deleted);
    assert!(held.guard("/x").unwrap().is_held());
    assert_refused(held.fence(&client).set("/", "").await, ErrorCode::Fenced);
    assert_eq!(held.unlock().await, Err(LockError::Lost(LossReason::Deleted)));
    Ok(())
}

#[tokio::test]
async fn holders_and_waiters_are_listed_with_label_time_and_token() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    // The listed times are rounded down to a millisecond.
    let before = SystemTime::now() - Duration::from_millis(1);
    client.create("/app/not-a-lock", "", CreateMode::Ephemeral.with_parents()).await?;
    let fair = client.fair_lock("/app/fair").lock().await?;
    let _unfair = client.unfair_lock("/app/unfair").label("u").lock().await?;
    let nightly = client.fair_lock("/app/fair").label("nightly");
    let _waiter = begin(nightly.lock()).await;

    let locks = client.locks("/").await?;
    assert!(locks.keys().eq(["/app/fair", "/app/unfair"]));
    let [holder, waiter] = &locks["/app/fair"][..] else { panic!("{locks:?}") };
    assert!(holder.holds);
    assert!(holder.label.ends_with(&format!(":{}", std::process::id())));
    assert_eq!(holder.token, fair.fencing_token());
    assert_eq!(holder.session, client.session_id());
    assert!((before..=SystemTime::now()).contains(&holder.since));
    assert_eq!((holder.kind, holder.held_since), (Some(LockKind::Fair), Some(holder.since)));
    assert!(!waiter.holds && waiter.held_since.is_none());
    assert_eq!(waiter.label, "nightly");
    assert_eq!(locks["/app/unfair"][0].label, "u");
    for (path, contenders) in &locks {
        assert_eq!(&client.contenders(path).await?, contenders);
    }

    // The next holder's time runs from its grant, and not from when it asked.
    until(async || SystemTime::now() > waiter.since + Duration::from_millis(2)).await;
    fair.unlock().await?;
    assert!(client.contenders("/app/fair").await?[0].held_since > Some(waiter.since));
    Ok(())
}

#[tokio::test]
async fn threads_exclude_each_other_through_the_blocking_client() -> Result<()> {
    let cluster = start(3).await?;
    let hosts = cluster.connect_string();
    let work = tokio::task::spawn_blocking(move || {
        let client = blocking::Client::connect(&hosts)?;
        client.create("/count", "0", CreateMode::Persistent)?;
        let increment_ten_times = || {
            for _ in 0..10 {
                let guard = client.fair_lock("/lock").lock()?;
                let value: u32 = String::from_utf8(client.get("/count")?.0)?.parse()?;
                guard.call(async |guarded| guarded.set("/count", (value + 1).to_string()).await)?;
                guard.unlock()?;
            }
            anyhow::Ok(())
        };
        std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(increment_ten_times));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })?;

        let _held_to_the_end = client.unfair_lock("/other").lock_within(LONG_SESSION)?;
        assert!(client.unfair_lock("/other").try_lock()?.is_none());
        anyhow::Ok(client.get("/count")?.0)
    });
    assert_eq!(soon(work).await??, b"40");
    assert!(connect(&cluster).await?.locks("/").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_set_that_waits_holds_none_of_its_later_locks() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let in_the_way = client.fair_lock("/c").lock().await?;
    let set = Lock::all(["/a", "/b", "/c", "/d", "/e"].map(|path| client.fair_lock(path)));
    let waiting = tokio::spawn(async move { set.lock().await });
    until_children(&client, "/b", 1).await;

    // This takes the locks in their order, so it cannot deadlock with a set.
    soon(client.fair_lock("/d").run(async |_| ())).await?;
    drop(in_the_way);
    assert!(soon(waiting).await??.guard("/e").is_some());
    Ok(())
}
