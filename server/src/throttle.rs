//! The throttle, which keeps clients' and operators' work from crowding out Raft or each other.
//!
//! # The promise
//!
//! However much work waits, the runtime's queue holds only a few milliseconds of it. Yielding alone
//! cannot do that: the queue is first in, first out, so 500 tasks that each work for 10 ms and then
//! yield still delay a heartbeat by 5 s.
//!
//! # How it is kept
//!
//! A task says what a piece of work will cost, and waits until it is [admitted](Throttle::admit).
//! Pieces of about the same cost share a queue, and each queue admits a [`SLICE`] or a few for
//! each worker thread. [`Throttle::run`] then allows as much again, but only after the runtime has
//! run its other tasks and polled its sockets and timers. So the queues share the time, and
//! a small piece never waits behind a crowd of large ones. No work waits while the runtime is idle.
//!
//! Work is counted and not timed, so that a simulated run can be replayed. Its unit is the copying
//! of one byte, which takes about a nanosecond.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use futures_util::{pending, poll};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::task::coop::unconstrained;

/// About a millisecond of work. Longer work should be cut into pieces of this size, because nothing
/// interrupts a piece that has been admitted.
pub const SLICE: usize = 1 << 20;

/// The work of waking a task that then makes a system call.
pub const POLL_WORK: usize = 2 << 10;

/// A [`Meter`] asks for the least at first, which covers a small request and its reply. It asks for
/// twice as much each time that it runs out, up to the most.
const LEAST_CREDIT: usize = 8 << 10;
const MOST_CREDIT: usize = SLICE / 8;

/// For each queue, the most that a piece may cost, and how much the queue admits at a time. Small
/// pieces get more, so that an ordinary load does not wait at all, and its writes share batches.
const QUEUES: [(usize, usize); 5] = [
    (SLICE / 32, 4 * SLICE),
    (SLICE / 8, 4 * SLICE),
    (SLICE / 2, SLICE),
    (2 * SLICE, SLICE),
    (usize::MAX, SLICE),
];

/// A member has one of these.
pub struct Throttle {
    /// The permits of each queue are the work that it may still admit.
    queues: [Semaphore; QUEUES.len()],
    /// Notified when a piece has begun to wait.
    wanted: Notify,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { queues: QUEUES.map(|(_, allowed)| Semaphore::new(allowed)), wanted: Notify::new() }
    }
}

impl Throttle {
    /// Waits until the caller may do this much work, which it should then do without awaiting
    /// anything else. It takes no lock unless it has to wait. Cancel safe.
    pub async fn admit(&self, work: usize) {
        if !self.try_admit(work) {
            // The box keeps the futures of idle connections small.
            Box::pin(self.wait(work)).await;
        }
    }

    fn try_admit(&self, work: usize) -> bool {
        let (queue, work) = self.queue_for(work);
        queue.try_acquire_many(work).map(SemaphorePermit::forget).is_ok()
    }

    fn queue_for(&self, work: usize) -> (&Semaphore, u32) {
        let queue = &self.queues[QUEUES.partition_point(|(most, _)| *most < work)];
        (queue, u32::try_from(work).unwrap_or(u32::MAX))
    }

    async fn wait(&self, work: usize) {
        let (queue, work) = self.queue_for(work);
        // The piece must be in its queue before `run` looks, and tokio's own budget could otherwise
        // keep the first poll from putting it there.
        let mut acquiring = pin!(unconstrained(queue.acquire_many(work)));
        let acquired = match poll!(&mut acquiring) {
            Poll::Ready(acquired) => acquired,
            Poll::Pending => {
                self.wanted.notify_one();
                acquiring.await
            }
        };
        acquired.expect("the queues are never closed").forget();
    }

    /// Admits the work that waits, for as long as the member lives.
    pub async fn run(self: Arc<Self>) {
        let workers = Handle::current().metrics().num_workers();
        loop {
            // A queue in which anything waits has no permits left.
            if self.queues.iter().all(|queue| queue.available_permits() > 0) {
                self.wanted.notified().await;
            }
            tokio::task::yield_now().await;
            for (queue, (_, allowed)) in self.queues.iter().zip(QUEUES) {
                queue.add_permits((allowed * workers).saturating_sub(queue.available_permits()));
            }
        }
    }
}

/// Takes a long job through the throttle, one slice at a time.
///
/// Unlike a [`Meter`], it always waits in the queue of whole slices, however small its steps are.
/// So small requests never wait behind long jobs.
pub struct Pacer<'a> {
    throttle: &'a Throttle,
    /// How much of the admitted work has not been done.
    left: usize,
}

impl<'a> Pacer<'a> {
    pub fn new(throttle: &'a Throttle) -> Self {
        Self { throttle, left: 0 }
    }

    /// Counts one step of the job, and waits for more slices if it needs them.
    pub async fn spend(&mut self, work: usize) {
        while self.left < work {
            self.throttle.admit(SLICE).await;
            self.left += SLICE;
        }
        self.left -= work;
    }
}

/// One task's account with the throttle, for small pieces of work that come between its waits.
///
/// The meter has work admitted in larger amounts, and keeps what is left as credit. Credit lapses
/// whenever the task waits, or a crowd of tasks could save it up and spend it together.
pub struct Meter<'a> {
    throttle: &'a Throttle,
    credit: usize,
    next_credit: usize,
}

impl<'a> Meter<'a> {
    pub fn new(throttle: &'a Throttle) -> Self {
        Self { throttle, credit: 0, next_credit: LEAST_CREDIT }
    }

    /// Counts a piece of work, unless that would mean waiting.
    #[inline]
    pub fn try_spend(&mut self, work: usize) -> bool {
        let is_paid = self.credit >= work || self.try_prepay(work);
        if is_paid {
            self.credit -= work;
        }
        is_paid
    }

    /// Waits until the task may do a piece of work. Cancel safe.
    pub async fn spend(&mut self, work: usize) {
        self.prepay(work).await;
        self.credit -= work;
    }

    /// Waits until the task has this much credit. Cancel safe.
    pub async fn prepay(&mut self, work: usize) {
        if self.credit < work && !self.try_prepay(work) {
            self.forget_credit();
            let credit = work.max(LEAST_CREDIT);
            self.throttle.admit(credit).await;
            self.credit = credit;
        }
    }

    fn try_prepay(&mut self, work: usize) -> bool {
        let more = (work - self.credit).max(self.next_credit);
        let is_admitted = self.throttle.try_admit(more);
        if is_admitted {
            self.credit += more;
            self.next_credit = MOST_CREDIT.min(2 * self.next_credit);
        }
        is_admitted
    }

    /// Adds work that the task has just had admitted by itself.
    pub fn add_credit(&mut self, work: usize) {
        self.credit += work;
    }

    pub fn forget_credit(&mut self) {
        *self = Self::new(self.throttle);
    }

    /// Runs a future, each poll of which may take this much work.
    pub async fn pace<F: Future>(&mut self, work: usize, future: Pin<&mut F>) -> F::Output {
        self.pace_with(work, future, |_| ()).await
    }

    /// Like [`Meter::pace`], and also tells `on_wait` when the future begins and ceases to wait.
    /// Time in the throttle's queue is no part of that wait.
    pub async fn pace_with<F: Future>(
        &mut self,
        work: usize,
        mut future: Pin<&mut F>,
        on_wait: impl Fn(bool),
    ) -> F::Output {
        loop {
            if !self.try_spend(work) {
                self.spend(work).await;
            }
            if let Poll::Ready(output) = poll!(&mut future) {
                return output;
            }
            self.forget_credit();
            on_wait(true);
            pending!();
            on_wait(false);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use tokio::sync::watch;
    use tokio::task::yield_now;

    use super::*;

    const CROWD: usize = 500;

    /// Starts a crowd of tasks that each do one piece of work, and counts those that have.
    fn start_crowd(work: usize) -> (Arc<Throttle>, Arc<AtomicUsize>) {
        let throttle = Arc::new(Throttle::default());
        tokio::spawn(throttle.clone().run());
        let done = Arc::new(AtomicUsize::new(0));
        for _ in 0..CROWD {
            let throttle = throttle.clone();
            let done = done.clone();
            tokio::spawn(async move {
                throttle.admit(work).await;
                done.fetch_add(1, Relaxed);
            });
        }
        (throttle, done)
    }

    #[tokio::test]
    async fn another_task_runs_between_any_few_slices_of_a_crowds_work() {
        for work in [SLICE / 4, SLICE, 3 * SLICE] {
            let (_, done) = start_crowd(work);
            let mut seen = 0;
            while seen < CROWD {
                yield_now().await;
                let now = done.load(Relaxed);
                assert!((now - seen) * work <= 3 * SLICE, "{} pieces ran at once", now - seen);
                seen = now;
            }
        }
    }

    #[tokio::test]
    async fn paced_tasks_that_are_woken_together_run_a_slice_at_a_time() {
        let throttle = Arc::new(Throttle::default());
        tokio::spawn(throttle.clone().run());
        let (start, started) = watch::channel(());
        let waiting = Arc::new(AtomicUsize::new(0));
        for _ in 0..CROWD {
            let throttle = throttle.clone();
            let waiting = waiting.clone();
            let mut started = started.clone();
            tokio::spawn(async move {
                let waking = async {
                    waiting.fetch_add(1, Relaxed);
                    started.changed().await.unwrap();
                    waiting.fetch_sub(1, Relaxed);
                };
                Meter::new(&throttle).pace(SLICE / 4, pin!(waking)).await;
            });
        }
        while waiting.load(Relaxed) < CROWD {
            yield_now().await;
        }

        start.send_replace(());
        while let before @ 1.. = waiting.load(Relaxed) {
            yield_now().await;
            assert!(before - waiting.load(Relaxed) <= 12);
        }
    }

    #[tokio::test]
    async fn small_pieces_do_not_wait_behind_a_crowd_of_large_ones() {
        let (throttle, done) = start_crowd(SLICE);
        while done.load(Relaxed) < 10 {
            yield_now().await;
        }
        for _ in 0..100 {
            throttle.admit(SLICE / 8).await;
        }
        assert!(done.load(Relaxed) < 30);
    }
}
