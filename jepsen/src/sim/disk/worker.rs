//! A stand-in for an I/O thread. It runs its jobs in order, each in one piece after a random delay.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use paddock_platform::{Job, Worker};
use tokio::sync::Mutex;

use super::device::{FakeDisk, JobQueue};

#[derive(Clone)]
pub struct FakeWorker {
    disk: FakeDisk,
    queue: JobQueue,
    /// Each job has a task, which holds this lock while it runs. The lock is fair, so the tasks run
    /// in order.
    thread: Arc<Mutex<()>>,
}

impl FakeWorker {
    pub fn new(disk: &FakeDisk) -> Self {
        Self { disk: disk.clone(), queue: disk.add_job_queue(), thread: Arc::default() }
    }

    async fn run_next_job(self) {
        let _thread = self.thread.lock().await;
        self.disk.wait_for_job().await;
        let job = self.queue.lock().pop_front();
        // A crash may have emptied the queue meanwhile.
        if let Some(job) = job {
            job();
        }
    }
}

impl Worker for FakeWorker {
    fn submit(&self, job: Job) {
        self.queue.lock().push_back(job);
        tokio::spawn(self.disk.scheduler.hold(Box::pin(self.clone().run_next_job())));
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.thread.lock().await) })
    }
}
