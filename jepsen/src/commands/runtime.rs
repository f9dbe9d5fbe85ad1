//! The runtime of a command that uses real sockets, and the signals that end such a command.

use anyhow::{Result, bail};
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::LocalSet;

/// Runs `work` on this thread. Its tasks run there too, unless it is to have several threads.
pub fn block_on<T>(threads: usize, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = if threads > 1 {
        Builder::new_multi_thread().worker_threads(threads).enable_all().build()?
    } else {
        Builder::new_current_thread().enable_all().build()?
    };
    let local_tasks = LocalSet::new();
    let result = local_tasks.block_on(&runtime, work);
    // A client that is dropped with its task may start a task to clean up.
    let inside_runtime = runtime.enter();
    drop(local_tasks);
    drop(inside_runtime);
    // A read of standard input cannot be cancelled, so the runtime must not wait for it.
    runtime.shutdown_background();
    result
}

/// Ctrl-C and SIGTERM, which are caught so that a run can clean up.
pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// Does the work, unless a signal comes first. Each signal ends one piece of work.
    pub async fn unless<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            result = work => result,
            _ = interrupt.recv() => bail!("interrupted"),
            _ = terminate.recv() => bail!("interrupted"),
        }
    }
}
