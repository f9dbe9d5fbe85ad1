//! A stand-in for an I/O thread. It runs its jobs in order, each in one piece after a random delay.
//!
//! A job cannot wait in its middle, so the time of a slow fsync passes before or after it. The
//! WAL's thread, whose every job is an fsync, waits before the job, so nothing is durable early.
//! Any other thread stays busy after a job, for as long as that job's fsyncs would have taken.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use paddock_platform::{Job, Worker};
use tokio::sync::Mutex;

use super::device::{FakeDisk, JobQueue};

/// The server's name for the thread that writes and fsyncs the WAL.
const WAL_THREAD: &str = "paddock-sync";

#[derive(Clone)]
pub struct FakeWorker {
    disk: FakeDisk,
    queue: JobQueue,
    /// How many fsyncs each job is known to make.
    known_fsyncs: u32,
    /// Each job has a task, which holds this lock while it runs. The lock is fair, so the tasks run
    /// in order.
    thread: Arc<Mutex<()>>,
}

impl FakeWorker {
    pub fn new(disk: &FakeDisk, name: &str) -> Self {
        let known_fsyncs = (name == WAL_THREAD).into();
        Self {
            disk: disk.clone(),
            queue: disk.add_job_queue(),
            known_fsyncs,
            thread: Arc::default(),
        }
    }

    async fn run_next_job(self) {
        let _thread = self.thread.lock().await;
        self.wait_for_fsyncs(self.known_fsyncs).await;
        self.disk.wait_for_job().await;
        let job = self.queue.lock().pop_front();
        // A crash may have emptied the queue meanwhile.
        if let Some(job) = job {
            let expected = self.disk.fsyncs() + self.known_fsyncs;
            job();
            self.wait_for_fsyncs(self.disk.fsyncs().saturating_sub(expected)).await;
        }
    }

    async fn wait_for_fsyncs(&self, count: u32) {
        for _ in 0..count {
            let delay = self.disk.fsync_delay();
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
        }
    }
}

impl Worker for FakeWorker {
    fn submit(&self, job: Job) {
        self.queue.lock().push_back(job);
        tokio::spawn(self.disk.machine.scheduler.hold(Box::pin(self.clone().run_next_job())));
    }

    /// A fake file closes at once, and may be dropped when the simulation has no runtime any more.
    fn dispose(&self, _: Box<dyn Send>) {}

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.thread.lock().await) })
    }
}
