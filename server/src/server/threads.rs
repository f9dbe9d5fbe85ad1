//! The worker threads on which a member serves clients and runs Raft.
//!
//! By default they are its own. A host that blocked them for an election timeout would otherwise
//! cost the cluster its leader.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use paddock_platform::{Disk, SystemDisk, Worker};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{Config, ServerError};

const WORKER_NAME: &str = "paddock-worker";

/// A stop waits this long for a lookup of a name that is under way, since none can be cancelled.
const LOOKUP_WAIT: Duration = Duration::from_secs(5);

/// Dropping this ends the threads soon after, if it owns any.
pub struct WorkerThreads {
    /// The threads' runtime, or `None` if the member runs on its caller's.
    runtime: Option<Handle>,
    owner: Option<Owner>,
}

struct Owner {
    /// Dropping this ends the runtime.
    running: oneshot::Sender<()>,
    /// The thread that drives the runtime, and then drops it.
    thread: Arc<dyn Worker>,
}

impl WorkerThreads {
    pub fn start(config: &Config) -> Result<Self, ServerError> {
        if !config.platform.clock.follows_tokio() && is_clock_paused() {
            return Err(ServerError::PausedClock);
        }
        match config.own_worker_threads() {
            Some(count) => {
                Self::start_own(count).map_err(|error| ServerError::Threads(error.into()))
            }
            None => Ok(Self { runtime: None, owner: None }),
        }
    }

    fn start_own(count: usize) -> io::Result<Self> {
        // A single thread does better without the scheduler that shares tasks between threads.
        let (mut builder, driver_name) = match count {
            1 => (Builder::new_current_thread(), WORKER_NAME),
            _ => (Builder::new_multi_thread(), "paddock-runtime"),
        };
        let thread = SystemDisk.worker(driver_name)?;
        let runtime =
            builder.worker_threads(count).thread_name(WORKER_NAME).enable_all().build()?;
        let handle = runtime.handle().clone();
        let (running, stopped) = oneshot::channel();
        thread.submit(Box::new(move || {
            runtime.block_on(stopped).ok();
            runtime.shutdown_timeout(LOOKUP_WAIT);
        }));
        Ok(Self { runtime: Some(handle), owner: Some(Owner { running, thread }) })
    }

    /// The same threads, for a member that must not outlive `self`.
    pub fn share(&self) -> Self {
        Self { runtime: self.runtime.clone(), owner: None }
    }

    /// Runs `work` on these threads. Whatever opens a socket for the member must, since a socket
    /// works only while the runtime that opened it does. Dropping the future cancels the work.
    ///
    /// The box hides a deeply nested type, which could take a caller's crate past rustc's recursion
    /// limit.
    pub async fn run<T: Send + 'static>(&self, work: BoxFuture<'static, T>) -> T {
        let Some(runtime) = &self.runtime else { return work.await };
        let task = AbortOnDropHandle::new(runtime.spawn(work));
        task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    /// Ends the threads that this owns, and waits for them.
    pub async fn stop(&mut self) {
        if let Some(Owner { running, thread }) = self.owner.take() {
            drop(running);
            thread.stop().await;
        }
    }
}

/// tokio has no call for this, but a paused clock stands still while the real one moves.
fn is_clock_paused() -> bool {
    let before = Instant::now();
    let real = std::time::Instant::now();
    while real.elapsed().is_zero() {
        std::hint::spin_loop();
    }
    Instant::now() == before
}
