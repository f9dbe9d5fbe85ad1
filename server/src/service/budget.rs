//! Counts what a member's connections hold, against `maxBufferedBytes`.
//!
//! Requests and replies have a [`Pool`] each. With only one, requests could take all the room that
//! their own replies wait for. [`buffers`](super::buffers) decides who waits and who is closed.
//!
//! | share of the limit | is for |
//! |---|---|
//! | 1/2 | replies and events that have not been sent |
//! | 1/4 | requests that have not been answered |
//! | the rest | what cannot wait for room: more events, and the replies that the apply loop makes |

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Notify;

use crate::throttle::SLICE;

/// Each buffer is counted in whole units of this size. Most are smaller than one unit, so their
/// connections never write to a shared count, never wait for room and are never closed for it.
pub const UNIT_BYTES: usize = 16 << 10;

/// The most work that the apply loop is ever promised for [reads ahead of
/// writes](super::reads_ahead).
const MAX_PROMISED_WORK: usize = 16 * SLICE;

pub struct Budget {
    max_bytes: usize,
    /// The sum of every share's bytes, and of every [`Charge`].
    used_bytes: AtomicUsize,
    pub requests: Pool,
    pub replies: Pool,
    /// The sum of every share's `apply_work`.
    apply_work: AtomicUsize,
    /// Notified when `used_bytes` has come close to `max_bytes`.
    nearly_spent: Notify,
}

pub struct Pool {
    pub limit: usize,
    /// This can pass `limit`, since not everything can wait for room.
    used: AtomicUsize,
    freed: Notify,
}

/// The buffers that a connection has.
#[derive(Clone, Copy)]
pub enum Buffer {
    Input,
    Pipeline,
    Outbox,
    Output,
}

/// What one connection counts for. Dropping this gives it back.
pub struct Share {
    budget: Arc<Budget>,
    /// The counted bytes of each [`Buffer`].
    bytes: [usize; 4],
    /// The work that the apply loop has been promised for this connection's reads, or has done
    /// since the connection's own task last ran.
    apply_work: usize,
}

/// Memory that several connections keep in use, outside the pools. Dropping this gives it back.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            used_bytes: AtomicUsize::new(0),
            requests: Pool::new(max_bytes / 4),
            replies: Pool::new(max_bytes / 2),
            apply_work: AtomicUsize::new(0),
            nearly_spent: Notify::new(),
        }
    }

    fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    /// How much must be freed. That is nothing until the limit is close, and then enough that the
    /// next event does not start another search.
    pub fn excess_bytes(&self) -> usize {
        let used_bytes = self.used_bytes();
        if used_bytes > self.max_bytes / 8 * 7 { used_bytes - self.max_bytes / 4 * 3 } else { 0 }
    }

    pub fn is_overspent(&self) -> bool {
        self.used_bytes() > self.max_bytes
    }

    fn note_growth(&self) {
        if self.excess_bytes() > 0 {
            self.nearly_spent.notify_one();
        }
    }

    /// Waits until there may be [excess bytes](Self::excess_bytes).
    pub fn nearly_spent(&self) -> impl Future<Output = ()> {
        self.nearly_spent.notified()
    }

    fn pool_of(&self, buffer: Buffer) -> &Pool {
        match buffer {
            Buffer::Input | Buffer::Pipeline => &self.requests,
            Buffer::Outbox | Buffer::Output => &self.replies,
        }
    }

    fn max_promised_work(&self) -> usize {
        MAX_PROMISED_WORK.min(self.max_bytes / 32)
    }
}

impl Pool {
    fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0), freed: Notify::new() }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// What a buffer takes of the pool. However large it is, it takes just over half, so that it
    /// can fit and leave room for small ones, but not for a second like it.
    fn taken_by(&self, bytes: usize) -> usize {
        bytes.min(self.limit / 2 + 1)
    }

    /// Whether a buffer of this size can be made, and leave so much of the pool free.
    pub fn fits(&self, bytes: usize, left_free: usize) -> bool {
        bytes < UNIT_BYTES || self.used() + self.taken_by(bytes) + left_free <= self.limit
    }

    /// Whether a connection may keep this much that it does not need, to save allocating it again.
    /// Nothing takes such memory back from an idle connection, so it is a small part of the pool.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.used() + bytes <= self.limit / 8
    }

    /// Waits until some bytes have been freed, which may have happened already. Only one task at a
    /// time may call this. Cancel safe.
    pub fn freed(&self) -> impl Future<Output = ()> {
        self.freed.notified()
    }
}

impl Share {
    const BUFFERS: [Buffer; 4] = [Buffer::Input, Buffer::Pipeline, Buffer::Outbox, Buffer::Output];

    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, bytes: [0; 4], apply_work: 0 }
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub fn bytes(&self) -> usize {
        self.bytes.iter().sum()
    }

    pub fn holds_any_of(&self, pool: &Pool) -> bool {
        let is_in_pool = |buffer: &Buffer| std::ptr::eq(self.budget.pool_of(*buffer), pool);
        Self::BUFFERS.into_iter().filter(is_in_pool).any(|buffer| self.bytes[buffer as usize] > 0)
    }

    /// Records a buffer's size. Returns whether it has grown beyond the member's whole limit.
    pub fn record(&mut self, buffer: Buffer, bytes: usize) -> bool {
        let now = bytes - bytes % UNIT_BYTES;
        let before = std::mem::replace(&mut self.bytes[buffer as usize], now);
        if now == before {
            return false;
        }
        let budget = &self.budget;
        let pool = budget.pool_of(buffer);
        // Adding a wrapped difference subtracts, if the buffer has shrunk.
        budget.used_bytes.fetch_add(now.wrapping_sub(before), Relaxed);
        pool.used.fetch_add(pool.taken_by(now).wrapping_sub(pool.taken_by(before)), Relaxed);
        if now < before {
            pool.freed.notify_one();
            return false;
        }
        budget.note_growth();
        budget.is_overspent()
    }

    /// Takes a part of the work that the apply loop can be promised, if that much is left.
    pub fn try_promise(&mut self, work: usize) -> bool {
        self.try_add_apply_work(work, self.budget.max_promised_work())
    }

    /// Takes a part of the reserve for reads that cost more than was promised.
    pub fn try_overrun(&mut self, work: usize) -> bool {
        self.try_add_apply_work(work, 3 * self.budget.max_promised_work())
    }

    fn try_add_apply_work(&mut self, work: usize, limit: usize) -> bool {
        let add = |used: usize| Some(used + work).filter(|sum| *sum <= limit);
        let is_added = self.budget.apply_work.try_update(Relaxed, Relaxed, add).is_ok();
        if is_added {
            self.apply_work += work;
        }
        is_added
    }

    /// Gives back all the work but that which is still `promised`.
    pub fn keep_only_promised(&mut self, promised: usize) {
        let done = self.apply_work.checked_sub(promised).expect("each promise was counted");
        if done > 0 {
            self.budget.apply_work.fetch_sub(done, Relaxed);
            self.apply_work = promised;
        }
    }

    /// Gives everything back.
    pub fn release(&mut self) {
        for buffer in Self::BUFFERS {
            self.record(buffer, 0);
        }
        self.keep_only_promised(0);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release();
    }
}

impl Charge {
    pub fn new(budget: Arc<Budget>, bytes: usize) -> Self {
        budget.used_bytes.fetch_add(bytes, Relaxed);
        budget.note_growth();
        Self { budget, bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_buffer_that_is_larger_than_its_pool_leaves_room_for_small_ones_only() {
        let budget = Arc::new(Budget::new(48 * MIB));
        let mut share = Share::new(budget.clone());
        assert!(budget.requests.fits(32 * MIB, 0));

        share.record(Buffer::Input, 32 * MIB);
        assert!(budget.requests.fits(MIB, 0));
        assert!(!budget.requests.fits(32 * MIB, 0));
        assert_eq!(budget.excess_bytes(), 0);

        drop(share);
        assert!(budget.requests.fits(32 * MIB, 0));
    }

    #[test]
    fn growth_that_cannot_wait_is_noticed_before_the_limit_and_stopped_at_it() {
        let budget = Arc::new(Budget::new(64 * MIB));
        let mut share = Share::new(budget.clone());
        assert!(!share.record(Buffer::Outbox, 60 * MIB));
        assert_eq!(budget.excess_bytes(), 12 * MIB);
        assert!(share.record(Buffer::Outbox, 66 * MIB));
        assert!(!share.record(Buffer::Outbox, 65 * MIB));
    }

    #[test]
    fn all_connections_share_the_promises_and_the_reserve() {
        let budget = Arc::new(Budget::new(1 << 30));
        let mut greedy = Share::new(budget.clone());
        let mut other = Share::new(budget);
        assert!(greedy.try_promise(MAX_PROMISED_WORK));
        assert!(!other.try_promise(1));
        assert!(other.try_overrun(2 * MAX_PROMISED_WORK));
        assert!(!greedy.try_overrun(1));

        other.keep_only_promised(0);
        greedy.keep_only_promised(1);
        assert!(other.try_promise(MAX_PROMISED_WORK - 1));
    }
}
