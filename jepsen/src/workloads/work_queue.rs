//! The first process pushes jobs, and the others take them. A worker completes most jobs together
//! with a record of the result, and gives some back.
//!
//! When the time is up, one worker stays until the queue is empty. So a job that does not come
//! back, or that wakes nobody, shows as work that is stuck at the end of the run.

use std::time::Duration;

use paddock_client::{Client, CreateMode, Job, LockError, WorkQueue};
use tokio::time::sleep;

use super::holder::{believe, generate_times};
use super::workload::{Category, Workload};
use super::znodes::ensure_znode;
use crate::checkers::work_queue::{Ending, Held, check};
use crate::history::NO_KEY;
use crate::process::{Process, retry};

pub const WORK_QUEUE: Workload = Workload {
    name: "work-queue",
    category: Category::PaddockOnly,
    concurrency: 4,
    main_phase: |process| Box::pin(run(process)),
    final_phase: |process| Box::pin(final_read(process)),
    checker: check,
};

const QUEUE: &str = "/queue";
const JOBS: &str = "/queue/jobs";
const RESULTS: &str = "/results";

/// The producer pauses at this many jobs, so that one worker can finish them in the end.
const MAX_BACKLOG: usize = 5;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

async fn run(process: &Process) {
    let client = process.client().await;
    ensure_znode(&client, RESULTS, "").await;
    let queue = client.work_queue(QUEUE);
    if process.index == 0 {
        return produce(process, &queue).await;
    }
    while !process.cluster_has_version(2).await {
        if !process.recorder.sleep_while_running(10 * POLL_INTERVAL).await {
            return;
        }
    }

    let stays = process.index == 1;
    while process.think().await || stays {
        let (max_wait, hold_time) = generate_times(process);
        let invocation = process.invoke("take", NO_KEY, ());
        let taken = tokio::select! {
            biased;
            taken = queue.take() => taken,
            () = sleep(max_wait), if !stays => Err(LockError::TimedOut),
            () = until_finished(process, &queue, stays) => return invocation.fail("the run is over"),
        };
        match taken {
            Ok(job) => {
                invocation.ok(job.name());
                work_on(process, &client, job, hold_time, stays).await;
            }
            Err(error) => invocation.fail(error),
        }
    }
}

async fn produce(process: &Process, queue: &WorkQueue) {
    while process.think().await {
        sleep(process.random_time(4 * process.pace)).await;
        let invocation = process.invoke("pending", NO_KEY, ());
        let pending = queue.pending().await;
        let has_room = pending.as_ref().is_ok_and(|pending| *pending < MAX_BACKLOG);
        invocation.complete(pending);
        if has_room {
            process.invoke("push", NO_KEY, ()).complete(queue.push("").await);
        }
    }
}

async fn until_finished(process: &Process, queue: &WorkQueue, stays: bool) {
    while process.recorder.is_running() || (stays && queue.pending().await != Ok(0)) {
        sleep(POLL_INTERVAL).await;
    }
}

async fn work_on(process: &Process, client: &Client, job: Job, time: Duration, stays: bool) {
    let granted = process.recorder.now();
    if !job.is_held() {
        return;
    }
    let name = job.name().to_owned();
    let invocation = process.invoke("work", NO_KEY, &name);
    // Each claim on a job counts as a change to its children, and so does each release.
    let stat = client.exists(&format!("{JOBS}/{name}")).await;
    let is_first = matches!(stat, Ok(Some(stat)) if stat.cversion == 1);
    let belief = believe(process, granted, time, || job.renew()).await;
    invocation.ok(Held { token: job.fencing_token(), granted, until: belief.until, is_first });

    let gives_back = if process.recorder.is_running() { process.one_in(4) } else { !stays };
    if gives_back {
        return;
    }
    // The worker goes on even if it has lost the job, as one that was paused would.
    let invocation = process.invoke("complete", NO_KEY, &name);
    let result = format!("{RESULTS}/{name}-");
    match job.complete_with(|steps| steps.create(&result, "", CreateMode::Sequential)).await {
        Ok(()) => invocation.ok(()),
        Err(LockError::Client(error)) => invocation.complete(Err::<(), _>(error)),
        Err(lost) => invocation.fail(lost),
    }
}

async fn final_read(process: &Process) {
    let client = process.client().await;
    let invocation = process.invoke("final", NO_KEY, ());
    // The jobs come first, so a completion that is still under way cannot hide its job from both.
    let has_jobs = retry(async || client.exists(JOBS).await).await.is_some();
    let left =
        if has_jobs { retry(async || client.children(JOBS).await).await } else { Vec::new() };
    let results = retry(async || client.children(RESULTS).await).await;
    let completed = results.iter().filter_map(|name| Some(name.rsplit_once('-')?.0.into()));
    invocation.ok(Ending { left, completed: completed.collect() });
}
