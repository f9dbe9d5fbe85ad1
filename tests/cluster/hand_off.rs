//! The early hand-off: a lock passes to the next in line before its release commits, but only when
//! that is safe.
//!
//! These tests stall every member's fsyncs, so that nothing can commit. A waiter that gets the lock
//! meanwhile can only have got it by a hand-off.

use std::time::Duration;

use futures_util::poll;
use paddock_client::{Client, LockError, LockGuard};
use paddock_server::LocalCluster;
use tokio::task::JoinHandle;

use crate::support::machine::{Fsyncs, start_on_machines};
use crate::support::*;

/// A hand-off takes a few milliseconds, so a wrong one would show within this time.
const A_WHILE: Duration = Duration::from_millis(200);

type Waiter = JoinHandle<Result<LockGuard, LockError>>;

/// The contenders for `/lock`: its holder on member 1, and waiters on members 2 and 3.
struct Queue {
    first: LockGuard,
    second: Waiter,
    third: Waiter,
}

async fn line_up(cluster: &LocalCluster) -> Result<Queue> {
    let holder = connect_to(cluster, 1).await?;
    put(&holder, "/value", "old").await?;
    let first = holder.fair_lock("/lock").lock().await?;
    let second = wait_in_line(&connect_to(cluster, 2).await?).await;
    let third = wait_in_line(&connect_to(cluster, 3).await?).await;
    converge(cluster).await;
    Ok(Queue { first, second, third })
}

/// Joins the queue for `/lock`, and returns once the new place has committed.
async fn wait_in_line(client: &Client) -> Waiter {
    let ahead = child_count(client, "/lock").await;
    let lock = client.fair_lock("/lock");
    let waiter = tokio::spawn(async move { lock.lock().await });
    until_children(client, "/lock", ahead + 1).await;
    waiter
}

async fn assert_keeps_waiting(waiter: &Waiter) {
    throughout(A_WHILE, async || assert!(!waiter.is_finished())).await;
}

#[tokio::test]
async fn a_lock_passes_along_its_queue_while_nothing_can_commit() -> Result<()> {
    let (cluster, machines) = start_on_machines().await?;
    let Queue { first, second, third } = line_up(&cluster).await?;
    machines.set_fsyncs(Fsyncs::Stall);

    let first_token = first.fencing_token();
    drop(first);
    let second = soon(second).await??;
    assert_keeps_waiting(&third).await;

    let second_token = second.fencing_token();
    drop(second);
    let third = soon(third).await??;
    assert!(first_token < second_token && second_token < third.fencing_token());

    machines.set_fsyncs(Fsyncs::Work);
    third.client().set("/value", "new").await?;
    until_children(&connect(&cluster).await?, "/lock", 1).await;
    Ok(())
}

#[tokio::test]
async fn a_holder_with_an_unanswered_write_does_not_hand_off() -> Result<()> {
    let (cluster, machines) = start_on_machines().await?;
    let Queue { first, second, third } = line_up(&cluster).await?;
    machines.set_fsyncs(Fsyncs::Stall);

    // The first holder has nothing unanswered, so it hands off.
    drop(first);
    let second = soon(second).await??;

    let guarded = second.client();
    let mut write = begin(guarded.set("/value", "new")).await;
    throughout(A_WHILE, async || assert!(poll!(&mut write).is_pending())).await;
    drop(second);
    assert_keeps_waiting(&third).await;

    // The third holder waited for the commit, so even its own member's copy shows the write.
    machines.set_fsyncs(Fsyncs::Work);
    let third = soon(third).await??;
    assert_eq!(text(&third.client().local_reads(), "/value").await?, "new");
    soon(write).await?;
    Ok(())
}

#[tokio::test]
async fn a_hand_off_stands_when_the_last_holders_member_dies() -> Result<()> {
    /// More batches than a member has in flight at once.
    const BLOCKING_WRITES: usize = 16;

    let (mut cluster, machines) = start_on_machines().await?;
    let bystander = connect_to(&cluster, 1).await?;
    let Queue { first, second, third } = line_up(&cluster).await?;
    machines.set_fsyncs(Fsyncs::Stall);

    // Each of these writes goes into a batch of its own, until the member may propose no more. So
    // the release that follows stays in the member's memory.
    let mut blocked = Vec::new();
    for count in 1..=BLOCKING_WRITES {
        blocked.push(begin(bystander.set("/", "")).await);
        until(async || status_of(&cluster, 1).outstanding >= count).await;
    }
    drop(first);
    let second = soon(second).await??;

    // A member cannot stop while its disk stalls, so it is cut off before the disk works again.
    cluster.isolate(1)?;
    machines.of(1).set_fsyncs(Fsyncs::Work);
    cluster.kill(1).await?;
    machines.set_fsyncs(Fsyncs::Work);

    // The release died with the member, so the first holder's znode still heads the queue.
    let guarded = second.client();
    assert_eq!(child_count(&guarded, "/lock").await, 3);
    guarded.set("/value", "new").await?;
    assert!(second.is_held());
    assert!(!third.is_finished());

    second.unlock().await?;
    let third = soon(third).await??;
    assert_eq!(text(&third.client(), "/value").await?, "new");
    Ok(())
}

/// Those who watch an election read its leader from the tree, so a hand-off would mislead them.
#[tokio::test]
async fn an_election_does_not_hand_off_where_a_lock_does() -> Result<()> {
    let (cluster, machines) = start_on_machines().await?;
    let client = connect(&cluster).await?;
    let election = client.election("/election");
    let leading = election.candidate("first").lock().await?;
    let candidate = election.candidate("second");
    let runner_up = tokio::spawn(async move { candidate.lock().await });
    until_children(&client, "/election", 2).await;
    let queue = line_up(&cluster).await?;
    machines.set_fsyncs(Fsyncs::Stall);

    drop(leading);
    drop(queue.first);
    let _handed_off = soon(queue.second).await??;
    assert_keeps_waiting(&runner_up).await;

    machines.set_fsyncs(Fsyncs::Work);
    let _leading = soon(runner_up).await??;
    assert_eq!(election.leader().await?.unwrap().label, "second");
    Ok(())
}
