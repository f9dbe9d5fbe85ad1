//! Sessions and locks while the cluster itself is in trouble.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use futures_util::{FutureExt, poll};
use paddock_client::{Client, CreateMode, Error, LockGuard, LossReason, SessionEvent};
use paddock_server::{Config, Server};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::support::faults::{Machine, Syncs, start_on_machines};
use crate::support::*;

/// A session that a fail-over on a busy machine cannot outlast.
const STURDY_SESSION: Duration = Duration::from_secs(4);

async fn sturdy(hosts: &str) -> Result<Client> {
    Ok(Client::builder().session_timeout(STURDY_SESSION).connect(hosts).await?)
}

#[tokio::test]
async fn a_leader_with_a_stalled_disk_expires_nobody_even_once_it_is_replaced() -> Result<()> {
    let (cluster, machines) = start_on_machines().await?;
    let leader = cluster.leader().await;
    let (hosts, disk) = (cluster.connect_string(), &machines[leader as usize - 1]);
    let clients = try_join_all((0..9).map(|_| sturdy(&hosts))).await?;
    let nodes = clients
        .iter()
        .map(|client| client.create("/live/", "", CreateMode::EphemeralSequential.with_parents()));
    try_join_all(nodes).await?;

    disk.set_syncs(Syncs::Stall);
    clients[0].set("/live", "the other two are a quorum").await?;
    cluster.isolate(leader)?;
    throughout(2 * STURDY_SESSION, async || assert_eq!(count(&clients[0], "/live").await, 9)).await;
    disk.set_syncs(Syncs::Work);
    cluster.heal();
    converge(&cluster).await;
    throughout(Duration::from_secs(1), async || assert_eq!(count(&clients[0], "/live").await, 9))
        .await;
    Ok(())
}

#[tokio::test]
async fn a_failed_sync_acknowledges_nothing_and_is_reported_to_the_embedder() -> Result<()> {
    let (data, machine) = (tempfile::tempdir()?, Machine::default());
    let server = Server::start(
        Config::new(data.path()).client_address("127.0.0.1:0").platform(machine.platform()),
    )
    .await?;
    let client =
        Client::connect(&server.connect_string()).await?.with_deadline(Duration::from_millis(500));
    machine.set_syncs(Syncs::Fail);
    assert!(matches!(client.set("/", "").await, Err(Error::Deadline(_))));
    let error = soon(server.failed()).await.to_string();
    assert!(
        error.contains("log-0000000000000000") && error.contains("the disk is broken"),
        "{error}"
    );
    until(async || tokio::net::TcpStream::connect(server.connect_string()).await.is_err()).await;
    server.shutdown().await;
    Ok(())
}

#[tokio::test]
async fn sessions_outlast_a_lost_quorum_and_their_locks_are_reported_lost_and_released()
-> Result<()> {
    let mut cluster = start(3).await?;
    let [_, b, c] = roles(&cluster).await;
    let (holder, waiter) =
        (sturdy(&cluster.connect_string()).await?, sturdy(&cluster.connect_string()).await?);
    let node = holder.create("/mine", "", CreateMode::Ephemeral).await?;
    let (guard, lock) = (holder.fair_lock("/lock").lock().await?, waiter.fair_lock("/lock"));
    let mut waiting = begin(lock.lock()).await;
    waiter.sync().await?;

    cluster.kill(b).await?;
    cluster.kill(c).await?;
    throughout(2 * STURDY_SESSION, async || assert!(poll!(&mut waiting).is_pending())).await;
    assert_eq!(guard.lost().now_or_never(), Some(LossReason::LeaseLapsed));
    cluster.restart(b).await?;

    assert!(soon(waiting).await?.is_held() && !guard.is_held());
    assert_eq!(holder.exists("/mine").await?, Some(node.stat));
    Ok(())
}

#[tokio::test]
async fn six_candidates_never_have_two_leaders_through_a_lost_quorum() -> Result<()> {
    let mut cluster = start(3).await?;
    let (terms, mut candidates) =
        (Arc::new(Mutex::new(Vec::<Arc<LockGuard>>::new())), JoinSet::new());
    for id in 0..6 {
        let (client, terms) = (connect_briefly(&cluster.connect_string()).await?, terms.clone());
        candidates.spawn(async move {
            loop {
                let Ok(term) = client
                    .election("/leader")
                    .candidate(&id.to_string())
                    .lock()
                    .await
                    .map(Arc::new)
                else {
                    continue;
                };
                terms.lock().push(term.clone());
                term.lost().await;
            }
        });
    }
    // Newest first: a term that has ended stays so, so two that are seen held really overlapped.
    let leaders = || terms.lock().iter().rev().filter(|term| term.is_held()).count();
    for round in 1..=2 {
        until(async || leaders() == 1).await;
        let [a, b, _] = roles(&cluster).await;
        cluster.kill(a).await?;
        cluster.kill(b).await?;
        throughout(SHORT_SESSION * 3 / 2, async || assert!(leaders() <= 1)).await;
        assert_eq!(leaders(), 0);
        cluster.restart(a).await?;
        cluster.restart(b).await?;
        until(async || terms.lock().len() > round).await;
        throughout(SHORT_SESSION / 2, async || assert!(leaders() <= 1)).await;
    }
    assert!(terms.lock().is_sorted_by_key(|term| term.fencing_token()));
    Ok(())
}

#[tokio::test]
async fn stepping_any_wall_clock_changes_no_session_lease_or_place() -> Result<()> {
    const HOUR_MS: i64 = 3_600_000;
    let ((cluster, machines), own) = (start_on_machines().await?, Machine::default());
    let builder = Client::builder().session_timeout(STURDY_SESSION).platform(own.platform());
    let client = builder.connect(&cluster.connect_string()).await?;
    let (lock, mut waiters) = (client.fair_lock("/lock"), Vec::new());
    let mut guard = lock.lock().await?;
    for machine in machines.iter().chain([&own]) {
        for offset in [HOUR_MS, -HOUR_MS] {
            machine.set_wall_clock_off_by(offset);
            waiters.push(begin(lock.lock()).await);
            throughout(Duration::from_millis(600), async || assert!(guard.is_held())).await;
        }
    }
    for waiter in waiters {
        guard.unlock().await?;
        guard = soon(waiter).await?;
    }
    Ok(())
}

#[tokio::test]
async fn dead_waiters_together_cost_one_timeout_and_live_ones_keep_their_order() -> Result<()> {
    let cluster = start(3).await?;
    let (link, holder) = (cluster.link().await?, connect(&cluster).await?);
    let guard = holder.fair_lock("/lock").lock().await?;
    let (mut waiters, served) = (JoinSet::new(), Arc::new(Mutex::new(Vec::new())));
    for place in 0..20 {
        let hosts = if place % 4 == 1 { link.connect_string() } else { cluster.connect_string() };
        let (lock, served) = (sturdy(&hosts).await?.fair_lock("/lock"), served.clone());
        waiters.spawn(async move { lock.run(async |_| served.lock().push(place)).await });
        until(async || count(&holder, "/lock").await == place + 2).await;
    }
    link.cut();
    let died = Instant::now();
    // They all go while the lock is still held, so none has waited for its turn to be found dead.
    until(async || count(&holder, "/lock").await == 16).await;
    assert!(died.elapsed() >= STURDY_SESSION * 3 / 4);
    guard.unlock().await?;
    until(async || served.lock().len() == 15).await;
    assert_eq!(*served.lock(), Vec::from_iter((0..20).filter(|place| place % 4 != 1)));
    Ok(())
}

#[tokio::test]
async fn names_are_resolved_again_at_each_attempt_and_one_that_fails_is_skipped() -> Result<()> {
    let (cluster, machine) = (start(1).await?, Machine::default());
    let (old, new) = (cluster.link().await?, cluster.link().await?);
    machine.point("paddock:2181", &old.connect_string());
    let client = Client::builder().platform(machine.platform()).connect("nowhere,paddock").await?;
    let node = client.create("/mine", "", CreateMode::Ephemeral).await?;

    machine.point("paddock:2181", &new.connect_string());
    drop(old);
    assert_eq!(client.exists("/mine").await?, Some(node.stat));
    Ok(())
}

#[tokio::test]
async fn an_unrelated_cluster_is_reported_and_never_joined() -> Result<()> {
    let (own, other, machine) = (start(1).await?, start(1).await?, Machine::default());
    let link = own.link().await?;
    machine.point("a:1", &link.connect_string());
    let client = Client::builder()
        .platform(machine.platform())
        .session_timeout(SHORT_SESSION)
        .connect("a:1,b:1")
        .await?;
    let (guard, mut events) = (client.fair_lock("/lock").lock().await?, client.events());
    let (session, other_id) = (client.session_id(), connect(&other).await?.cluster_id());

    machine.point("b:1", &other.connect_string());
    link.reset();
    assert_eq!(soon(events.recv()).await, Some(SessionEvent::Disconnected));
    let stray =
        SessionEvent::OtherCluster { server: other.connect_string().parse()?, cluster: other_id };
    assert_eq!(soon(events.recv()).await, Some(stray.clone()));
    assert!(
        matches!(soon(events.recv()).await, Some(SessionEvent::Reconnected(_))) && guard.is_held()
    );

    drop(link);
    for expected in [SessionEvent::Disconnected, stray] {
        assert_eq!(soon(events.recv()).await, Some(expected));
    }
    throughout(2 * SHORT_SESSION, async || assert_eq!(client.session_id(), session)).await;
    assert!(!guard.is_held());
    Ok(())
}

#[tokio::test]
async fn a_holder_whose_member_is_replaced_by_an_unrelated_one_hears_at_once() -> Result<()> {
    let mut cluster = start(1).await?;
    let hosts = cluster.connect_string();
    let holder = Client::builder().session_timeout(Duration::from_secs(60)).connect(&hosts).await?;
    let eager = Client::builder().session_timeout(SHORT_SESSION).follow_any_cluster();
    let eager = eager.connect(&hosts).await?;
    let guard = holder.fair_lock("/lock").lock().await?;
    let (old_id, mut events) = (holder.cluster_id(), holder.events());

    cluster.kill(1).await?;
    std::fs::remove_dir_all(cluster.data_dir().join("1"))?;
    cluster.restart(1).await?;
    while !matches!(soon(events.recv()).await.unwrap(), SessionEvent::OtherCluster { .. }) {}
    assert!(!guard.is_held());
    until(async || eager.cluster_id() != old_id).await;
    assert_eq!(holder.cluster_id(), old_id);
    Ok(())
}

#[tokio::test]
async fn a_new_leader_finds_where_a_log_ends_without_half_closing_a_connection() -> Result<()> {
    let (mut cluster, _) = start_on_machines().await?;
    let ([a, b, _], client) = (roles(&cluster).await, connect(&cluster).await?);
    cluster.kill(b).await?;
    for _ in 0..20 {
        client.set("/", "").await?;
    }
    cluster.kill(a).await?;
    cluster.restart(b).await?;
    assert_eq!(client.set("/", "").await?.version, 21);
    Ok(())
}
