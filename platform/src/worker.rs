//! I/O threads, which run blocking work so that it never holds up the async runtime.

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle, ThreadId};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// One piece of blocking work.
pub type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs one at a time, in the order in which they were submitted.
///
/// The queue has no limit of its own, so callers must bound how many jobs they submit.
pub trait Worker: Send + Sync {
    /// Queues a job. After [`Worker::stop`] the job is dropped instead.
    fn submit(&self, job: Job);

    /// Drops a value on the worker, because dropping it may block. Closing a large file that has
    /// been deleted does, for as long as it takes to free the file's blocks.
    fn dispose(&self, value: Box<dyn Send>) {
        self.submit(Box::new(move || drop(value)));
    }

    /// Finishes the queued jobs and ends the worker.
    fn stop(&self) -> BoxFuture<'_, ()>;
}

impl dyn Worker {
    /// Queues `work` at once, and returns a future of its result.
    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = io::Result<T>> + use<T, F> {
        let (done, result) = oneshot::channel();
        self.submit(Box::new(move || drop(done.send(work()))));
        async { result.await.map_err(|_| io::Error::other("the disk worker has stopped")) }
    }
}

/// A worker with a thread of its own. Unlike tokio's blocking pool the thread can be joined, so a
/// stopped server leaves no thread behind.
pub(crate) struct Thread {
    id: ThreadId,
    /// This is `None` once the worker has been stopped.
    running: Mutex<Option<Running>>,
}

struct Running {
    jobs: mpsc::Sender<Job>,
    /// Closes after the last job, so that `stop` can wait for the jobs without blocking.
    ended: oneshot::Receiver<()>,
    thread: JoinHandle<()>,
}

impl Thread {
    pub(crate) fn start(name: &str) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let (running, ended) = oneshot::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            for job in queue {
                job();
            }
            drop(running);
        })?;
        let id = thread.thread().id();
        Ok(Self { id, running: Mutex::new(Some(Running { jobs, ended, thread })) })
    }
}

impl Worker for Thread {
    fn submit(&self, job: Job) {
        let running = self.running.lock();
        let Some(Running { jobs, .. }) = &*running else { return };
        // The send fails only if an earlier job has panicked. This job is then dropped without the
        // lock, since what it holds may submit another.
        let unsent = jobs.send(job);
        drop(running);
        drop(unsent);
    }

    /// A job's own values go at once, so that a file's room is free for the rest of that job.
    fn dispose(&self, value: Box<dyn Send>) {
        if thread::current().id() != self.id {
            self.submit(Box::new(move || drop(value)));
        }
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        let running = self.running.lock().take();
        Box::pin(async {
            let Some(Running { jobs, ended, thread }) = running else { return };
            // Closing the queue ends the thread's loop once the remaining jobs have run.
            drop(jobs);
            ended.await.ok();
            thread.join().ok();
        })
    }
}
