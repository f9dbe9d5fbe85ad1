//! A group of tasks that end together, so that a stopped server leaves none behind.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinHandle};
use tokio_util::task::TaskTracker;

use crate::testing::Gate;

/// Spawns tasks and ends them all on request. Clones share the group.
#[derive(Clone, Debug, Default)]
pub struct Tasks {
    /// Counts the running tasks. It is closed once the group has been aborted.
    tracker: TaskTracker,
    handles: Arc<Mutex<Vec<AbortHandle>>>,
    /// See [`Platform::scheduler`](crate::Platform::scheduler).
    scheduler: Option<Gate>,
    /// Where tasks run. Without this, each runs on the runtime of whoever spawns it.
    runtime: Option<Handle>,
}

impl Tasks {
    /// Makes a group whose tasks run only while the gate, if there is one, is open.
    pub(crate) fn behind(scheduler: Option<Gate>) -> Self {
        Self { scheduler, ..Self::default() }
    }

    /// Makes this handle on the group spawn on `runtime`, whoever calls it.
    pub fn on(self, runtime: Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    /// Spawns a task. A task that is spawned after [`Tasks::abort`] is cancelled at once.
    pub fn spawn<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let runtime = self.runtime.clone().unwrap_or_else(Handle::current);
        let task = match &self.scheduler {
            Some(gate) => {
                self.tracker.spawn_on(gate.hold(Box::pin(task) as BoxFuture<_>), &runtime)
            }
            None => self.tracker.spawn_on(task, &runtime),
        };
        // The lock is taken before the check, so a concurrent `abort` either has closed the tracker
        // already or will find this task's handle.
        let mut handles = self.handles.lock();
        if self.tracker.is_closed() {
            task.abort();
        }
        // Pruning only when most handles are stale keeps the amortised cost of a spawn constant.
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
        for handle in handles {
            handle.abort();
        }
    }

    /// Cancels every task and waits until all are gone.
    pub async fn stop(&self) {
        self.abort();
        self.tracker.wait().await;
    }
}
