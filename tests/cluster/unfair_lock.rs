//! What is particular to the unfair lock: passing it inside a client, and its queue of clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode, ErrorCode, LockKind};
use paddock_platform::{Clock, Moment, Platform};
use paddock_proto::lock_names::UNFAIR_MARKER;
use paddock_proto::request::{Contend, Create, CreateFlags, Write};
use paddock_server::LocalCluster;
use paddock_testkit::RawClient;
use tokio::task::JoinSet;

use crate::support::*;

struct StoppedClock;

impl Clock for StoppedClock {
    fn now(&self) -> Moment {
        Moment::default()
    }

    fn unix_millis(&self) -> i64 {
        0
    }
}

/// A client whose slices never end, and whose tasks always come back at once.
async fn connect_with_stopped_clock(cluster: &LocalCluster) -> Result<Client> {
    let platform = Platform { clock: Arc::new(StoppedClock), ..Platform::default() };
    Ok(Client::builder().platform(platform).connect(&cluster.connect_string()).await?)
}

/// Tasks that take one unfair lock again and again, and check each grant against the last.
#[derive(Default)]
struct Contention {
    last_token: AtomicU64,
    is_occupied: AtomicBool,
    is_over: AtomicBool,
}

impl Contention {
    async fn take_once(&self, client: &Client) -> Result<()> {
        let guard = client.unfair_lock("/lock").lock().await?;
        assert!(!self.is_occupied.swap(true, Ordering::SeqCst));
        let token = guard.fencing_token();
        assert!(self.last_token.swap(token, Ordering::SeqCst) < token);
        self.is_occupied.store(false, Ordering::SeqCst);
        Ok(())
    }

    fn hog(self: &Arc<Self>, client: &Client, tasks: &mut JoinSet<Result<()>>) {
        let contention = self.clone();
        let client = client.clone();
        tasks.spawn(async move {
            while !contention.is_over.load(Ordering::SeqCst) {
                contention.take_once(&client).await?;
            }
            Ok(())
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_never_stop_asking_do_not_starve_another() -> Result<()> {
    let cluster = start(3).await?;
    let contention = Arc::new(Contention::default());
    let mut hogs = JoinSet::new();
    for tasks in [1, 20] {
        let client = connect(&cluster).await?;
        (0..tasks).for_each(|_| contention.hog(&client, &mut hogs));
    }

    let modest = connect(&cluster).await?;
    for _ in 0..50 {
        soon(contention.take_once(&modest)).await?;
        modest.sync().await?;
    }
    contention.is_over.store(true, Ordering::SeqCst);
    soon(hogs.join_all()).await.into_iter().collect::<Result<()>>()?;
    until(async || modest.children("/").await.unwrap() == ["zookeeper"]).await;
    Ok(())
}

#[tokio::test]
async fn a_lock_passes_between_tasks_without_the_cluster_and_fences_the_last_holder() -> Result<()>
{
    let cluster = start(1).await?;
    let client = connect_with_stopped_clock(&cluster).await?;
    let lock = client.unfair_lock("/lock");
    let first = lock.lock().await?;
    let second = begin(lock.lock()).await;
    let third = begin(lock.lock()).await;
    drop(first);
    let second = soon(second).await?;
    let token = second.fencing_token();
    let guarded = second.client();
    let zxid = status_of(&cluster, 1).zxid;
    drop(second);

    let third = soon(third).await?;
    assert_eq!((third.fencing_token(), status_of(&cluster, 1).zxid), (token + 1, zxid));
    assert_refused(guarded.set("/", "late").await, ErrorCode::Fenced);
    third.client().set("/", "in time").await?;
    let holder = client.contenders("/lock").await?.remove(0);
    assert!((holder.token..=holder.last_token).contains(&third.fencing_token()));
    Ok(())
}

#[tokio::test]
async fn the_lock_is_free_once_run_has_returned_however_often_it_was_taken() -> Result<()> {
    let cluster = start(3).await?;
    let mine = connect_with_stopped_clock(&cluster).await?.unfair_lock("/lock");
    let theirs = connect(&cluster).await?.unfair_lock("/lock");
    for _ in 0..20 {
        for _ in 0..20 {
            drop(mine.lock().await?);
        }
        mine.run(async |_| ()).await?;
        theirs.try_lock().await?.expect("the lock is free").unlock().await?;
    }
    Ok(())
}

#[tokio::test]
async fn clients_are_listed_and_served_in_order_and_a_release_wakes_one() -> Result<()> {
    let cluster = start(3).await?;
    let clients = try_join_all((0..4).map(|_| connect(&cluster))).await?;
    let labels = ["a", "b", "c", "d"];
    let locks =
        clients.iter().zip(labels).map(|(client, label)| client.unfair_lock("/lock").label(label));
    let locks = Vec::from_iter(locks);
    let mut guard = locks[0].lock().await?;
    let mut waiters = Vec::new();
    for (client, lock) in clients.iter().zip(&locks).skip(1) {
        waiters.push(begin(lock.lock()).await);
        client.sync().await?;
    }

    for (served, waiter) in waiters.into_iter().enumerate() {
        let queue = &clients[0].locks("/").await?["/lock"];
        assert_eq!(Vec::from_iter(queue.iter().map(|it| &it.label)), labels[served..]);
        assert_eq!(queue.iter().filter(|contender| contender.holds).count(), 1);
        assert!(queue.iter().all(|contender| contender.kind == Some(LockKind::Unfair)));
        assert_eq!(queue[0].token, guard.fencing_token());
        assert_eq!(text(&clients[0], "/lock").await?, [UNFAIR_MARKER, labels[served]].concat());

        guard.unlock().await?;
        guard = soon(waiter).await?;
    }
    Ok(())
}

/// The request with which release 0.1.0 races for the lock.
fn race_as_released() -> Write<'static> {
    let data = Some(&b"lock held by an old client"[..]);
    let acl = paddock_client::Acl::open();
    let node = Create { path: "/lock".into(), data, acl, flags: CreateFlags::EPHEMERAL };
    Write::Contend(Contend { node, permits: 0 })
}

#[tokio::test]
async fn a_client_that_races_excludes_those_that_queue_and_is_excluded_by_them() -> Result<()> {
    let cluster = start(1).await?;
    let mut old = RawClient::open(&cluster.connect_string()).await?;
    assert_eq!(old.code(race_as_released()).await?, 0);
    let client = connect(&cluster).await?;
    let [first, second] = ["first", "second"].map(|label| client.unfair_lock("/lock").label(label));
    let first = begin(first.lock()).await;
    let second = begin(second.lock()).await;
    assert_eq!(client.contenders("/lock").await?[0].label, "an old client");

    old.call(paddock_testkit::requests::delete("/lock")).await?;
    for waiter in [first, second] {
        assert_eq!(
            ErrorCode::check(old.code(race_as_released()).await?),
            Err(ErrorCode::NodeExists)
        );
        soon(waiter).await?.unlock().await?;
    }
    assert_eq!(old.code(race_as_released()).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_lock_that_cannot_have_a_queue_is_raced_for() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    client.create("/lock#waiters", "someone's data", CreateMode::Persistent).await?;
    let guard = connect(&cluster).await?.unfair_lock("/lock").lock().await?;
    let lock = client.unfair_lock("/lock");
    let waiter = tokio::spawn(async move { lock.lock().await });
    until(async || status_of(&cluster, 1).watches > 1).await;
    assert_eq!(client.contenders("/lock").await?.len(), 1);

    drop(guard);
    assert!(soon(waiter).await??.is_held());
    assert_eq!(text(&client, "/lock#waiters").await?, "someone's data");
    Ok(())
}
