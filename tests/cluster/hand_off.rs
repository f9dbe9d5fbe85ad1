//! A lock passes to the next in line before its release commits, and only when that is safe.

use std::time::Duration;

use futures_util::FutureExt;
use paddock_client::{Client, LockError, LockGuard};
use paddock_server::LocalCluster;
use tokio::task::JoinHandle;

use crate::support::faults::{Machine, Syncs, start_on_machines};
use crate::support::*;

const A_WHILE: Duration = Duration::from_millis(200);

type Waiter = JoinHandle<Result<LockGuard, LockError>>;

/// A holder and two waiters, each on a member of its own.
async fn line_up(cluster: &LocalCluster) -> Result<(Client, LockGuard, [Waiter; 2])> {
    let (client, mut waiters) = (connect_to(cluster, 1).await?, Vec::new());
    put(&client, "/value", "old").await?;
    let guard = client.fair_lock("/lock").lock().await?;
    for member in [2, 3] {
        let lock = connect_to(cluster, member).await?.fair_lock("/lock");
        waiters.push(tokio::spawn(async move { lock.lock().await }));
        until(async || count(&client, "/lock").await == member as u32).await;
    }
    converge(cluster).await;
    Ok((client, guard, waiters.try_into().unwrap()))
}

fn set_all_syncs(machines: &[Machine], syncs: Syncs) {
    machines.iter().for_each(|machine| machine.set_syncs(syncs));
}

#[tokio::test]
async fn a_lock_passes_along_its_queue_while_nothing_can_commit() -> Result<()> {
    let (cluster, machines) = start_on_machines().await?;
    let (client, first, [second, third]) = line_up(&cluster).await?;
    set_all_syncs(&machines, Syncs::Stall);
    let first_token = first.fencing_token();
    drop(first);
    let second = soon(second).await??;
    throughout(A_WHILE, async || assert!(!third.is_finished())).await;
    let second_token = second.fencing_token();
    drop(second);
    let third = soon(third).await??;
    assert!(first_token < second_token && second_token < third.fencing_token());

    set_all_syncs(&machines, Syncs::Work);
    third.client().set("/value", "new").await?;
    until(async || count(&client, "/lock").await == 1).await;
    Ok(())
}

#[tokio::test]
async fn the_next_holder_waits_for_a_write_that_the_last_left_unanswered() -> Result<()> {
    let (cluster, machines) = start_on_machines().await?;
    let (_client, first, [second, _third]) = line_up(&cluster).await?;
    set_all_syncs(&machines, Syncs::Stall);
    let guarded = first.client();
    let mut write = begin(guarded.set("/value", "new")).await;
    throughout(A_WHILE, async || assert!((&mut write).now_or_never().is_none())).await;
    drop(first);
    throughout(A_WHILE, async || assert!(!second.is_finished())).await;

    set_all_syncs(&machines, Syncs::Work);
    let second = soon(second).await??;
    assert_eq!(text(&second.client().local_reads(), "/value").await?, "new");
    Ok(soon(write).await.map(drop)?)
}

#[tokio::test]
async fn a_hand_off_stands_when_the_last_holders_member_dies() -> Result<()> {
    let (mut cluster, machines) = start_on_machines().await?;
    let (_client, first, [second, mut third]) = line_up(&cluster).await?;
    machines[0].set_syncs(Syncs::Stall);
    drop(first);
    let second = soon(second).await??;
    cluster.isolate(1)?;
    machines[0].set_syncs(Syncs::Work);
    cluster.kill(1).await?;

    second.client().set("/value", "new").await?;
    assert!(second.is_held() && (&mut third).now_or_never().is_none());
    second.unlock().await?;
    assert_eq!(text(&soon(third).await??.client(), "/value").await?, "new");
    Ok(())
}

#[tokio::test]
async fn a_candidate_leads_only_once_the_tree_says_so() -> Result<()> {
    let (cluster, machines) = start_on_machines().await?;
    let client = connect(&cluster).await?;
    let election = client.election("/election");
    let (first, candidate) =
        (election.candidate("first").lock().await?, election.candidate("second"));
    let second = tokio::spawn(async move { candidate.lock().await });
    until(async || count(&client, "/election").await == 2).await;
    set_all_syncs(&machines, Syncs::Stall);
    drop(first);
    throughout(A_WHILE, async || assert!(!second.is_finished())).await;

    set_all_syncs(&machines, Syncs::Work);
    let _leading = soon(second).await??;
    assert_eq!(election.leader().await?.unwrap().label, "second");
    Ok(())
}
