//! A group of tasks that end together, so that a stopped server leaves none behind.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinHandle};
use tokio_util::task::TaskTracker;

use crate::Gate;

/// Spawns tasks on the current tokio runtime and ends them all on request. Clones share the group.
#[derive(Clone, Debug, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    handles: Arc<Mutex<Vec<AbortHandle>>>,
    scheduler: Option<Gate>,
}

impl Tasks {
    pub(crate) fn behind(scheduler: Option<Gate>) -> Self {
        Self { scheduler, ..Self::default() }
    }

    /// Spawns a task. After [`Tasks::abort`] it is cancelled at once.
    pub fn spawn<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let task = match &self.scheduler {
            Some(gate) => {
                self.tracker.spawn(gate.hold(Box::pin(freeze_on_panic(task)) as BoxFuture<_>))
            }
            None => self.tracker.spawn(task),
        };
        let mut handles = self.handles.lock();
        if self.tracker.is_closed() {
            task.abort();
        }
        if handles.len() > 2 * self.tracker.len() {
            handles.retain(|handle| !handle.is_finished());
        }
        handles.push(task.abort_handle());
        task
    }

    /// Cancels every task at its next await.
    pub fn abort(&self) {
        self.tracker.close();
        let handles = std::mem::take(&mut *self.handles.lock());
        handles.iter().for_each(AbortHandle::abort);
    }

    /// Cancels every task and waits until all are gone.
    pub async fn stop(&self) {
        self.abort();
        self.tracker.wait().await;
    }
}

/// The simulator's runtime answers a panic by dropping every task at once, and aborts the process if
/// one of them wakes another as it goes. The harness hears of the panic from its hook instead.
async fn freeze_on_panic<F: Future>(task: F) -> F::Output {
    if let Ok(output) = AssertUnwindSafe(task).catch_unwind().await {
        return output;
    }
    std::future::pending().await
}
