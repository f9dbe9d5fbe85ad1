//! The work queue.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::poll;
use paddock_client::{CreateMode, ErrorCode, GuardView, LockError, LossReason};
use tokio::task::JoinSet;

use crate::support::*;

#[tokio::test]
async fn jobs_go_out_in_order_and_one_that_comes_back_goes_first() -> Result<()> {
    let cluster = start(1).await?;
    let queue = connect(&cluster).await?.chroot("/app")?.work_queue("/queue");
    let names = try_join_all(["a", "b", "c"].map(|data| queue.push(data))).await?;

    let first = queue.take().await?;
    let second = queue.take().await?;
    assert_eq!((first.name(), first.data()), (&*names[0], &b"a"[..]));
    assert_eq!((second.name(), second.data()), (&*names[1], &b"b"[..]));
    let token = first.fencing_token();
    let guarded = first.client();
    drop(first);

    let again = queue.take().await?;
    assert_eq!(again.data(), b"a");
    assert!(again.fencing_token() > token);
    assert_refused(guarded.set("/", "late").await, ErrorCode::Fenced);
    assert_eq!(queue.pending().await?, 3);
    let view = GuardView::clone(&again);
    tokio::try_join!(again.complete(), second.complete())?;
    assert_eq!(view.lost().await, LossReason::Released);
    assert_eq!(queue.pending().await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_dead_workers_job_wakes_an_idle_one_and_only_that_one_completes_it() -> Result<()> {
    let cluster = start(3).await?;
    let (doomed, link) = connect_by_link(&cluster).await?;
    let client = connect(&cluster).await?;
    let queue = client.work_queue("/queue");
    queue.push("job").await?;
    let lost = doomed.work_queue("/queue").take().await?;
    let idle = tokio::spawn(async move { queue.take().await });
    until_children(&client, "/queue/idle", 1).await;

    link.cut();
    cluster.expire_session(doomed.session_id()).await?;
    let job = soon(idle).await??;
    link.reset();
    link.restore();
    assert_eq!(soon(lost.lost()).await, LossReason::SessionExpired);
    let late = lost.complete_with(|steps| steps.create("/result", "late", CreateMode::Persistent));
    assert_eq!(late.await, Err(LockError::Lost(LossReason::SessionExpired)));

    job.complete_with(|steps| steps.create("/result", "once", CreateMode::Persistent)).await?;
    assert_eq!(text(&client, "/result").await?, "once");
    Ok(())
}

#[tokio::test]
async fn a_job_comes_back_if_its_result_is_refused_or_its_worker_hangs() -> Result<()> {
    let cluster = start(1).await?;
    let queue =
        connect_with_timeout(&cluster.connect_string(), SHORT_SESSION).await?.work_queue("/queue");
    queue.push("job").await?;
    let refused = queue.take().await?.complete_with(|steps| steps.delete("/missing")).await;
    assert_contains(refused.unwrap_err(), "step 0 of the transaction, on \"/missing\"");

    let hung = queue.clone().hold_limit(Duration::from_millis(500)).take().await?;
    let job = soon(queue.take()).await?;
    assert_eq!(hung.complete().await, Err(LockError::Lost(LossReason::HoldLimit)));
    Ok(job.complete().await?)
}

#[tokio::test]
async fn idle_workers_send_nothing_and_wait_on_through_an_expiry() -> Result<()> {
    let cluster = start(1).await?;
    let producer = connect(&cluster).await?;
    let client = connect(&cluster).await?;
    let mut workers = JoinSet::new();
    for _ in 0..5 {
        let queue = client.work_queue("/queue");
        workers.spawn(async move { queue.take().await });
    }
    until_children(&producer, "/queue/idle", 5).await;
    cluster.expire_session(client.session_id()).await?;
    // Each worker watches its own place, and the first also watches the jobs.
    until(async || status_of(&cluster, 1).watches == 6).await;

    // Only the first worker's look at the queue may still be under way.
    let zxid = status_of(&cluster, 1).zxid.0;
    throughout(Duration::from_millis(300), async || {
        assert!(status_of(&cluster, 1).zxid.0 <= zxid + 1)
    })
    .await;

    producer.work_queue("/queue").push("job").await?;
    let _job = soon(workers.join_next()).await.unwrap()??;
    client.close().await?;
    for result in soon(workers.join_all()).await {
        assert_eq!(result.unwrap_err(), LockError::SessionEnded);
    }
    Ok(())
}

#[tokio::test]
async fn a_take_that_is_dropped_at_any_stage_takes_no_job() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let queue = client.work_queue("/queue");
    queue.push("job").await?;
    drop(begin(queue.take()).await);
    let answered = begin(queue.take()).await;
    client.sync().await?;
    drop(answered);
    Ok(soon(queue.take()).await?.complete().await?)
}

#[tokio::test(flavor = "multi_thread")]
async fn many_workers_complete_each_job_once() -> Result<()> {
    const JOBS: u32 = 500;
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    put(&client, "/done", "").await?;
    let mut workers = JoinSet::<Result<()>>::new();
    for _ in 0..8 {
        let queue = connect(&cluster).await?.work_queue("/queue");
        workers.spawn(async move {
            loop {
                let job = queue.take().await?;
                let result = format!("/done/{}", job.name());
                job.complete_with(|steps| steps.create(&result, "", CreateMode::Persistent))
                    .await?;
            }
        });
    }
    let queue = client.work_queue("/queue");
    for _ in 0..JOBS {
        queue.push("").await?;
    }
    until_children(&client, "/done", JOBS).await;
    assert!(workers.try_join_next().is_none());
    assert_eq!(queue.pending().await?, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_idle_worker_that_hangs_does_not_hold_up_the_others_for_good() -> Result<()> {
    let cluster = start_in_memory(1).await?;
    let client = connect_with_timeout(&cluster.connect_string(), SHORT_SESSION).await?;
    let queue = client.work_queue("/queue");
    let mut hung = Box::pin(queue.take());
    until(async || poll!(&mut hung).is_pending() && status_of(&cluster, 1).watches == 2).await;
    // Its look at the empty queue has been answered before the push.
    client.sync().await?;
    assert!(poll!(&mut hung).is_pending());

    let other = connect(&cluster).await?.work_queue("/queue");
    let worker = tokio::spawn(async move { other.take().await });
    until_children(&client, "/queue/idle", 2).await;
    queue.push("job").await?;
    Ok(soon(worker).await??.complete().await?)
}
