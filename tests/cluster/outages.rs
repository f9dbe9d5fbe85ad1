//! Sessions and locks while the cluster itself is in trouble.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, poll};
use paddock_client::{CreateMode, Lock, LockGuard, LossReason};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::support::machine::{Fsyncs, Machine, start_on_machines};
use crate::support::*;

/// A session timeout that a fail-over does not outlast, even on a busy machine.
const STURDY_SESSION: Duration = Duration::from_secs(4);

#[tokio::test]
async fn a_leader_with_a_stalled_disk_expires_nobody_even_once_it_is_replaced() -> Result<()> {
    const SESSIONS: u32 = 9;
    let (cluster, machines) = start_on_machines().await?;
    let leader = cluster.leader().await;
    let hosts = cluster.connect_string();
    let clients =
        try_join_all((0..SESSIONS).map(|_| connect_with_timeout(&hosts, STURDY_SESSION))).await?;
    for client in &clients {
        client.create("/live/", "", CreateMode::EphemeralSequential.with_parents()).await?;
    }
    let all_are_alive = async || assert_eq!(child_count(&clients[0], "/live").await, SESSIONS);

    machines.of(leader).set_fsyncs(Fsyncs::Stall);
    clients[0].set("/live", "the other two are a quorum").await?;
    cluster.isolate(leader)?;
    throughout(2 * STURDY_SESSION, all_are_alive).await;

    // The old leader has heard from no session for two timeouts when it comes back.
    machines.of(leader).set_fsyncs(Fsyncs::Work);
    cluster.heal();
    converge(&cluster).await;
    throughout(Duration::from_secs(1), all_are_alive).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn sessions_outlast_a_lost_quorum_and_their_locks_are_reported_lost_and_released()
-> Result<()> {
    let mut cluster = start_in_memory(3).await?;
    let [_, follower, other_follower] = roles(&cluster).await;
    let holder = connect_with_timeout(&cluster.connect_string(), STURDY_SESSION).await?;
    let waiter = connect_with_timeout(&cluster.connect_string(), STURDY_SESSION).await?;
    let created = holder.create("/mine", "", CreateMode::Ephemeral).await?;
    let guard = holder.fair_lock("/lock").lock().await?;
    let lock = waiter.fair_lock("/lock");
    let mut waiting = begin(lock.lock()).await;
    waiter.sync().await?;

    cluster.kill(follower).await?;
    cluster.kill(other_follower).await?;
    throughout(2 * STURDY_SESSION, async || assert!(poll!(&mut waiting).is_pending())).await;
    assert_eq!(guard.lost().now_or_never(), Some(LossReason::LeaseLapsed));

    cluster.restart(follower).await?;
    assert!(soon(waiting).await?.is_held());
    assert!(!guard.is_held());
    assert_eq!(holder.exists("/mine").await?, Some(created.stat));
    Ok(())
}

/// The guard of each win in an election, oldest first.
type Wins = Arc<Mutex<Vec<Arc<LockGuard>>>>;

/// Stands in an election, and stands again whenever that fails or the win is lost.
async fn stand_for_ever(candidate: Lock, wins: Wins) {
    loop {
        if let Ok(guard) = candidate.lock().await {
            let guard = Arc::new(guard);
            wins.lock().push(guard.clone());
            guard.lost().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_election_never_has_two_winners_through_a_lost_quorum() -> Result<()> {
    let mut cluster = start_in_memory(3).await?;
    let wins = Wins::default();
    let mut candidates = JoinSet::new();
    for name in 0..6 {
        let client = connect_with_timeout(&cluster.connect_string(), SHORT_SESSION).await?;
        let candidate = client.election("/leader").candidate(&name.to_string());
        candidates.spawn(stand_for_ever(candidate, wins.clone()));
    }
    // This looks at the newest win first. A lost guard stays lost, so if an older one is then seen
    // to be held, the two really overlapped.
    let winners = || wins.lock().iter().rev().filter(|guard| guard.is_held()).count();

    for round in 1..=2 {
        until(async || winners() == 1).await;
        let [leader, follower, _] = roles(&cluster).await;
        cluster.kill(leader).await?;
        cluster.kill(follower).await?;
        throughout(SHORT_SESSION * 3 / 2, async || assert!(winners() <= 1)).await;
        assert_eq!(winners(), 0);

        cluster.restart(leader).await?;
        cluster.restart(follower).await?;
        until(async || wins.lock().len() > round).await;
        throughout(SHORT_SESSION / 2, async || assert!(winners() <= 1)).await;
    }
    assert!(wins.lock().is_sorted_by_key(|guard| guard.fencing_token()));
    Ok(())
}

#[tokio::test]
async fn stepping_any_wall_clock_changes_no_lease_and_no_place_in_a_queue() -> Result<()> {
    const HOUR_MS: i64 = 3_600_000;
    let (cluster, machines) = start_on_machines().await?;
    let clients_machine = Machine::default();
    let builder = clients_machine.client().session_timeout(STURDY_SESSION);
    let lock = builder.connect(&cluster.connect_string()).await?.fair_lock("/lock");
    let mut guard = lock.lock().await?;

    let mut waiters = Vec::new();
    for machine in machines.all.iter().chain([&clients_machine]) {
        for offset_ms in [HOUR_MS, -HOUR_MS] {
            machine.set_wall_clock_off_by(offset_ms);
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

#[tokio::test(start_paused = true)]
async fn dead_waiters_together_cost_one_timeout_and_live_ones_keep_their_order() -> Result<()> {
    const WAITERS: u32 = 20;
    let dies = |place: u32| place % 4 == 1;
    let survivors = Vec::from_iter((0..WAITERS).filter(|place| !dies(*place)));

    let cluster = start_in_memory(3).await?;
    let link = cluster.link().await?;
    let holder = connect(&cluster).await?;
    let guard = holder.fair_lock("/lock").lock().await?;
    let served = Arc::new(Mutex::new(Vec::new()));
    let mut waiters = JoinSet::new();
    for place in 0..WAITERS {
        let hosts = if dies(place) { link.connect_string() } else { cluster.connect_string() };
        let lock = connect_with_timeout(&hosts, STURDY_SESSION).await?.fair_lock("/lock");
        let served = served.clone();
        waiters.spawn(async move { lock.run(async |_| served.lock().push(place)).await });
        until_children(&holder, "/lock", place + 2).await;
    }

    // The dead waiters all go while the lock is still held, so none is found dead only at its turn.
    link.cut();
    let died = tokio::time::Instant::now();
    until_children(&holder, "/lock", 1 + survivors.len() as u32).await;
    assert!(died.elapsed() >= STURDY_SESSION * 3 / 4);

    guard.unlock().await?;
    until(async || served.lock().len() == survivors.len()).await;
    assert_eq!(*served.lock(), survivors);
    Ok(())
}

/// A half-closed connection goes silent on these machines, so relying on one would hang.
#[tokio::test]
async fn a_new_leader_finds_where_a_log_ends_without_half_closing_a_connection() -> Result<()> {
    let (mut cluster, _machines) = start_on_machines().await?;
    let [leader, behind, _] = roles(&cluster).await;
    let client = connect(&cluster).await?;
    cluster.kill(behind).await?;
    for _ in 0..20 {
        client.set("/", "").await?;
    }

    cluster.kill(leader).await?;
    cluster.restart(behind).await?;
    assert_eq!(client.set("/", "").await?.version, 21);
    Ok(())
}
