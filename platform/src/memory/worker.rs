//! A worker for a disk that never blocks. It is a task, so a paused clock waits for its jobs.

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use crate::worker::{Job, Worker};

/// The queue and its task, or `None` once the worker has been stopped.
pub struct TaskWorker(Mutex<Option<(UnboundedSender<Job>, JoinHandle<()>)>>);

impl TaskWorker {
    pub fn start() -> Self {
        let (jobs, mut queue) = unbounded_channel::<Job>();
        let task = tokio::spawn(async move {
            while let Some(job) = queue.recv().await {
                job();
            }
        });
        Self(Mutex::new(Some((jobs, task))))
    }
}

impl Worker for TaskWorker {
    fn submit(&self, job: Job) {
        // A job that cannot be sent is dropped without the lock, since that may submit another.
        let jobs = self.0.lock().as_ref().map(|(jobs, _)| jobs.clone());
        if let Some(jobs) = jobs {
            jobs.send(job).ok();
        }
    }

    /// A file in memory closes at once.
    fn dispose(&self, _: Box<dyn Send>) {}

    fn stop(&self) -> BoxFuture<'_, ()> {
        // Closing the queue ends the task once the remaining jobs have run.
        let task = self.0.lock().take().map(|(_jobs, task)| task);
        Box::pin(async {
            if let Some(task) = task {
                task.await.ok();
            }
        })
    }
}
