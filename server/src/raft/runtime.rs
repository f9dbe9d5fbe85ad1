//! openraft's runtime: tokio, but with the member's own task group and random numbers.
//!
//! openraft spawns tasks through a static function, and joins only one of them at shutdown. A
//! task-local scope lets that function find the member's [`Tasks`], so stopping it leaves none.

use std::sync::Arc;
use std::time::Duration;

use openraft::{AsyncRuntime, TokioInstant, TokioRuntime};
use paddock_platform::{Random, Tasks};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::task::{JoinError, JoinHandle};
use tokio::time::error::Elapsed;
use tokio::time::{Sleep, Timeout};

use super::log_filter::LogFilter;

tokio::task_local! {
    static SCOPE: Scope;
}

/// The member's tasks, random numbers and log. Any call into openraft that may spawn a task or log
/// must run inside a scope.
#[derive(Clone)]
pub struct Scope {
    pub tasks: Tasks,
    pub random: Arc<dyn Random>,
    pub log: LogFilter,
}

impl Scope {
    /// The running task's filter, for a call into openraft that an I/O thread will make.
    pub(super) fn current_log() -> LogFilter {
        SCOPE.try_with(|scope| scope.log.clone()).unwrap_or_default()
    }

    pub fn enter<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPE.scope(self.clone(), self.log.clone().apply(future))
    }

    pub fn spawn<F: Future<Output: Send> + Send + 'static>(
        &self,
        task: F,
    ) -> JoinHandle<F::Output> {
        self.tasks.spawn(self.enter(task))
    }
}

#[derive(Debug)]
pub struct ScopedRuntime(TokioRuntime);

impl AsyncRuntime for ScopedRuntime {
    type JoinError = JoinError;
    type JoinHandle<T: openraft::OptionalSend + 'static> = JoinHandle<T>;
    type Sleep = Sleep;
    type Instant = TokioInstant;
    type TimeoutError = Elapsed;
    type Timeout<R, T: Future<Output = R> + openraft::OptionalSend> = Timeout<T>;
    type ThreadLocalRng = SmallRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: openraft::OptionalSend + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<T>(future: T) -> JoinHandle<T::Output>
    where
        T: Future + openraft::OptionalSend + 'static,
        T::Output: openraft::OptionalSend + 'static,
    {
        SCOPE.get().spawn(future)
    }

    fn thread_rng() -> SmallRng {
        SmallRng::seed_from_u64(SCOPE.with(|scope| scope.random.u64()))
    }

    fn sleep(duration: Duration) -> Sleep {
        TokioRuntime::sleep(duration)
    }

    fn sleep_until(deadline: TokioInstant) -> Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F>(duration: Duration, future: F) -> Timeout<F>
    where
        F: Future<Output = R> + openraft::OptionalSend,
    {
        TokioRuntime::timeout(duration, future)
    }

    fn timeout_at<R, F>(deadline: TokioInstant, future: F) -> Timeout<F>
    where
        F: Future<Output = R> + openraft::OptionalSend,
    {
        TokioRuntime::timeout_at(deadline, future)
    }

    fn is_panic(error: &JoinError) -> bool {
        error.is_panic()
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
