//! Members with no file and no socket, on tokio's paused clock.

use std::time::Duration;

use futures_util::StreamExt;
use paddock_client::{Client, CreateMode, LossReason, SessionEvent};
use paddock_server::{Config, ConfigError, LocalCluster, Order, Server, ServerError, StorageError};
use tokio::time::{Instant, advance, sleep};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

/// A holder is cut off. It loses its lock, and only then does the waiter get that.
async fn lose_a_lock() -> Result<()> {
    let cluster = LocalCluster::in_memory(3).await?;
    let link = cluster.link().await?;
    let holder = connect_with_timeout(&link.connect_string(), SHORT_SESSION).await?;
    let waiter = cluster.client().await?;
    let guard = holder.fair_lock("/lock").lock().await?;
    sleep(SHORT_SESSION).await;
    assert!(guard.is_held());

    link.cut();
    let cut_at = Instant::now();
    let next = waiter.fair_lock("/lock").lock().await?;
    assert!(!guard.is_held());
    assert_eq!(guard.lost().await, LossReason::LeaseLapsed);
    assert!(next.fencing_token() > guard.fencing_token());
    assert!((SHORT_SESSION / 2..SHORT_SESSION * 3 / 2).contains(&cut_at.elapsed()));
    Ok(())
}

#[test]
fn a_hundred_tests_of_a_lost_lock_pass_in_parallel() -> Result<()> {
    let test = || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        // Without the I/O driver, any use of a socket would panic.
        runtime.enable_time().start_paused(true).build()?.block_on(soon(lose_a_lock()))
    };
    let threads = Vec::from_iter((0..100).map(|_| std::thread::spawn(test)));
    threads.into_iter().try_for_each(|thread| thread.join().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_new_cluster_takes_its_first_write_without_waiting_for_a_tick() -> Result<()> {
    for size in [1, 3, 5] {
        let began = Instant::now();
        let cluster = LocalCluster::in_memory(size).await?;
        cluster.client().await?.put("/first", "").await?;
        // While the clock stands still, openraft sleeps for a millisecond at each commit.
        assert!(began.elapsed() < Duration::from_millis(10), "with {size} member(s)");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn advancing_the_clock_trips_a_hold_limit_for_every_kind_of_client() -> Result<()> {
    let server = Server::start(Config::in_memory()).await?;
    for client in [server.client().await?, Client::connect(&server.connect_string()).await?] {
        let guard = client.fair_lock("/lock").hold_limit(Duration::from_secs(2)).lock().await?;
        advance(Duration::from_millis(1900)).await;
        assert!(guard.is_held());
        advance(Duration::from_millis(200)).await;
        assert!(!guard.is_held());
        assert_eq!(guard.lost().await, LossReason::HoldLimit);

        // This jump passes the lease too.
        let guard = client.fair_lock("/long").hold_limit(MINUTE).lock().await?;
        advance(2 * MINUTE).await;
        assert_eq!(guard.lost().await, LossReason::HoldLimit);
        drop(guard);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_ttl_znode_is_created_with_its_parents_and_goes_on_time() -> Result<()> {
    let cluster = start_in_memory(1).await?;
    let client = cluster.client().await?;
    client.create("/a/b/ttl", "", CreateMode::Ttl(MINUTE).with_parents()).await?;
    let sequential = CreateMode::TtlSequential(MINUTE).with_parents();
    client.transaction().create("/a/c/ttl-", "", sequential).commit().await?;

    sleep(MINUTE - Duration::from_secs(1)).await;
    assert_eq!(client.children("/a/b").await?, ["ttl"]);
    assert_eq!(client.children("/a/c").await?, ["ttl-0000000000"]);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(client.descendants("/a", |_| {}).await?, ["/a", "/a/b", "/a/c"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_client_that_connects_late_agrees_with_the_cluster_on_the_time() -> Result<()> {
    let cluster = start_in_memory(1).await?;
    advance(60 * MINUTE).await;
    let client = cluster.client().await?;
    let (_, stat) = client.update("/n", |_| "").await?;
    let own_time = paddock_client::platform::Platform::in_memory().clock.unix_millis();
    assert!((own_time - stat.ctime).abs() < 1000, "{own_time} {stat:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn every_fault_of_a_local_cluster_works_in_memory() -> Result<()> {
    let mut cluster = start_in_memory(3).await?;
    let (client, link) = connect_by_link(&cluster).await?;
    let counter = client.counter("/count");

    let first = cluster.leader().await;
    cluster.isolate(first)?;
    counter.add(1).await?;
    let second = cluster.leader().await;
    assert_ne!(second, first);
    cluster.heal();

    cluster.kill(second).await?;
    counter.add(1).await?;
    cluster.restart(second).await?;

    link.cut_replies();
    let adding = begin(counter.add(1)).await;
    sleep(Duration::from_millis(100)).await;
    link.reset();
    link.restore();
    adding.await?;

    for id in cluster.ids() {
        cluster.stop(id).await?;
    }
    for id in cluster.ids() {
        cluster.restart(id).await?;
    }
    assert_eq!(counter.get().await?, 3);

    let session = client.session_id();
    let mut events =
        client.events().skip_while(|it| std::future::ready(*it != SessionEvent::Expired(session)));
    cluster.expire_session(session).await?;
    assert!(soon(events.next()).await.is_some());
    assert!(matches!(soon(events.next()).await, Some(SessionEvent::NewSession(_))));
    client.close().await?;
    assert_eq!(events.next().await, None);
    converge(&cluster).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_embedded_client_keeps_its_lock_through_a_crash_but_not_through_a_partition()
-> Result<()> {
    let mut cluster = start_in_memory(3).await?;
    let [_, follower, _] = roles(&cluster).await;
    let client = cluster.server(follower)?.client().await?;
    let guard = client.fair_lock("/lock").lock().await?;
    cluster.kill(follower).await?;
    sleep(2 * client.session_timeout()).await;
    assert!(guard.is_held());
    guard.unlock().await?;

    // A partition cuts off the member's whole process, so its client is cut off too.
    cluster.restart(follower).await?;
    let client = cluster.server(follower)?.client().await?;
    let guard = client.fair_lock("/lock").lock().await?;
    cluster.isolate(follower)?;
    let _next = soon(cluster.client().await?.fair_lock("/lock").lock()).await?;
    assert!(!guard.is_held());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_member_that_cannot_serve_says_why_and_keeps_no_failed_attempts() -> Result<()> {
    let mut cluster = start_in_memory(3).await?;
    for id in cluster.ids() {
        cluster.kill(id).await?;
    }
    cluster.restart(1).await?;
    let server = cluster.server(1)?;
    let mut task_counts = Vec::new();
    for _ in 0..6 {
        let error = server.client().await.unwrap_err();
        assert_contains(error, &server.status().unready.unwrap());
        task_counts.push(tokio::runtime::Handle::current().metrics().num_alive_tasks());
    }
    assert!(task_counts[5] < task_counts[1] + 6, "{task_counts:?}");
    Ok(())
}

#[tokio::test]
async fn a_configuration_in_memory_keeps_its_data_for_one_server_at_a_time() -> Result<()> {
    let config = Config::in_memory();
    let server = Server::start(config.clone()).await?;
    server.client().await?.put("/kept", "yes").await?;
    let second = Server::start(config.clone()).await;
    assert!(matches!(second, Err(ServerError::Storage(StorageError::InUse { .. }))));
    server.shutdown().await;

    let server = Server::start(config).await?;
    assert_eq!(text(&server.client().await?, "/kept").await?, "yes");
    let other = Server::start(Config::in_memory()).await?;
    assert_eq!(other.client().await?.exists("/kept").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_member_in_memory_can_have_no_directory_and_no_outside_peer() -> Result<()> {
    let refusal = async |config| match Server::start(config).await {
        Err(ServerError::Config(error)) => Some(error),
        _ => None,
    };
    let with_peers = Config::in_memory().member(1, "127.0.0.1:0").member(2, "127.0.0.1:0");
    assert_eq!(refusal(with_peers).await, Some(ConfigError::MemoryWithPeers));
    let with_directory = Config::in_memory().data_dir("kept");
    assert_eq!(refusal(with_directory).await, Some(ConfigError::MemoryWithDirectory));

    let cluster = start_in_memory(3).await?;
    let outside = paddock_testkit::ReservedPort::new()?;
    let add =
        Order::Add { server: 4, address: Some(outside.address().to_string()), is_observer: false };
    let refusal = cluster.server(1)?.manage(add).await.unwrap_err();
    assert_contains(refusal, "no peers outside");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn real_io_on_a_paused_clock_is_refused() -> Result<()> {
    assert!(matches!(LocalCluster::start(3).await, Err(ServerError::PausedClock)));
    let data = tempfile::tempdir()?;
    assert!(matches!(Server::start(config_in(data.path())).await, Err(ServerError::PausedClock)));
    Ok(())
}
