//! Keeps what all connections together hold within the member's [`Budget`].
//!
//! Each connection has limits of its own, but one client can open thousands. Three rules bound
//! their sum, and none of them touches a connection that holds little:
//!
//! 1. A connection waits for room before it makes a large buffer, for a request or for a reply. So
//!    clients that keep up are only slowed.
//! 2. If no room comes free for a while, the connections whose clients have stalled are closed.
//! 3. Events cannot wait. If they bring the member close to its limit, the connections that hold
//!    the most are closed.
//!
//! A closed connection counts until its task has really dropped its buffers.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, timeout};

use super::budget::{Budget, Pool, UNIT_BYTES};
use super::connection::{Connection, Phase};
use super::connections::Connections;
use super::ending::Limit;

/// A buffer of up to this size need not queue behind larger ones, which leave a quarter of each
/// pool free for it.
const SMALL_BYTES: usize = 256 << 10;

/// A client has stalled if it moves too little in this time, while no room comes free. The time
/// halves whenever closing some has only let in more that stall, or a crowd of them would
/// keep everyone behind it waiting for minutes.
const LONGEST_STALL: Duration = Duration::from_millis(250);
const SHORTEST_STALL: Duration = Duration::from_millis(10);

/// Too little is less than a unit, or than this fraction of what the connection holds. So no client
/// keeps room for much more than so many times the longest stall, while others wait for it.
const LEAST_PART_MOVED: usize = 64;

/// A search for the largest connections visits them all, so it is not repeated sooner than this.
const SEARCH_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Purpose {
    Request,
    Reply,
}

pub struct Buffers {
    pub budget: Arc<Budget>,
    connections: Arc<Connections>,
    /// For each [`Purpose`], those that wait for room. The first of them holds the lock.
    queues: [Mutex<Option<Closing>>; 2],
}

/// The last time that stalled connections were closed.
#[derive(Clone, Copy)]
struct Closing {
    at: Instant,
    stall: Duration,
}

/// The first place in a queue for room. Keep it until the new buffer has been recorded.
pub struct Room<'a> {
    _first: MutexGuard<'a, Option<Closing>>,
}

impl Buffers {
    pub fn new(budget: Arc<Budget>, connections: Arc<Connections>) -> Self {
        Self { budget, connections, queues: Default::default() }
    }

    /// Whether a buffer of this size may be made at once.
    pub fn has_room(&self, purpose: Purpose, bytes: usize) -> bool {
        let may_go_first = bytes <= SMALL_BYTES || self.queues[purpose as usize].try_lock().is_ok();
        may_go_first && fits(self.pool(purpose), bytes, bytes > SMALL_BYTES)
    }

    /// Waits until a buffer of this size may be made. Cancel safe.
    pub async fn until_room(&self, purpose: Purpose, bytes: usize) -> Room<'_> {
        let pool = self.pool(purpose);
        let mut last_closing = self.queues[purpose as usize].lock().await;
        let mut leaves_quarter = bytes > SMALL_BYTES;
        loop {
            let stall = match *last_closing {
                Some(Closing { at, stall }) if at.elapsed() < LONGEST_STALL => stall / 2,
                _ => LONGEST_STALL,
            }
            .max(SHORTEST_STALL);
            let comes_free = || timeout(stall, until_fits(pool, bytes, leaves_quarter));

            if comes_free().await.is_ok() {
                break;
            }
            let suspects = self.awaiting_clients(pool);
            if comes_free().await.is_ok() {
                break;
            }
            if close_stalled(suspects) {
                *last_closing = Some(Closing { at: Instant::now(), stall });
            } else {
                // Small buffers that come and go must not keep a large one out for ever.
                leaves_quarter = false;
            }
        }
        Room { _first: last_closing }
    }

    /// Closes the largest connections whenever the member is close to its limit, for as long as the
    /// member lives.
    pub async fn run(self: Arc<Self>) {
        loop {
            self.budget.nearly_spent().await;
            self.close_largest();
            sleep(SEARCH_EVERY).await;
        }
    }

    fn pool(&self, purpose: Purpose) -> &Pool {
        match purpose {
            Purpose::Request => &self.budget.requests,
            Purpose::Reply => &self.budget.replies,
        }
    }

    /// The connections that hold a part of `pool` and wait for their clients, each with the bytes
    /// that it has moved so far.
    fn awaiting_clients(&self, pool: &Pool) -> Vec<(Arc<Connection>, usize)> {
        let all = self.connections.all().into_iter();
        all.filter_map(|connection| {
            let moved_bytes = connection.progress.while_awaiting_client()?;
            let holds_any = connection.lock().share.holds_any_of(pool);
            holds_any.then_some((connection, moved_bytes))
        })
        .collect()
    }

    pub fn close_largest(&self) {
        let mut excess_bytes = self.budget.excess_bytes();
        let mut connections = self.connections.all();
        // Those that are closed already come first, since their memory is about to be freed.
        connections.sort_by_cached_key(|connection| {
            let locked = connection.lock();
            Reverse((locked.phase() == Phase::Closed, locked.kept_bytes()))
        });
        for connection in connections {
            let mut locked = connection.lock();
            if excess_bytes > 0 && locked.kept_bytes() > 0 {
                let bytes = locked.share.bytes() + locked.outbox.unshared_burst_memory();
                excess_bytes = excess_bytes.saturating_sub(bytes);
                locked.close_for(Limit::MemberBuffers);
                connection.wake();
            }
        }
    }
}

fn fits(pool: &Pool, bytes: usize, leaves_quarter: bool) -> bool {
    pool.fits(bytes, if leaves_quarter { pool.limit / 4 } else { 0 })
}

async fn until_fits(pool: &Pool, bytes: usize, leaves_quarter: bool) {
    while !fits(pool, bytes, leaves_quarter) {
        pool.freed().await;
    }
}

/// Closes those of the suspects that still wait for their clients, and have moved too little.
/// Returns whether there were any.
fn close_stalled(mut suspects: Vec<(Arc<Connection>, usize)>) -> bool {
    suspects.retain(|(connection, before)| {
        let moved_bytes = connection.progress.while_awaiting_client();
        let least_bytes = UNIT_BYTES.max(connection.lock().share.bytes() / LEAST_PART_MOVED);
        moved_bytes.is_some_and(|now| now.wrapping_sub(*before) < least_bytes)
    });
    for (connection, _) in &suspects {
        connection.lock().close_for(Limit::Stalled);
        connection.wake();
    }
    !suspects.is_empty()
}
