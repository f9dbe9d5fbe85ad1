//! The hook with which a simulation decides the order in which tasks run.

use std::fmt::Debug;
use std::task::Waker;

/// Stands between the tasks behind a [`Gate`](super::Gate) and their runtime.
pub trait Scheduler: Debug + Send + Sync {
    /// Takes the runtime's waker of a new task, and returns the one that the task is to use.
    fn adopt(&self, task: Waker) -> Waker;

    /// Is told that one of its tasks is about to be polled.
    fn enter(&self);
}
