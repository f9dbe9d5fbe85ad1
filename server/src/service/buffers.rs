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
use tokio::time::{sleep, timeout};

use super::budget::{Budget, Pool, UNIT_BYTES};
use super::connection::{Connection, Phase};
use super::connections::Connections;
use super::ending::Limit;

/// A buffer of up to this size need not queue behind larger ones, which leave a quarter of each
/// pool free for it.
const SMALL_BYTES: usize = 256 << 10;

/// A client has stalled if it moves too little in this time, while no room comes free. TCP shows
/// progress only once in a round trip, so a shorter time would close far clients at any speed.
const STALL: Duration = Duration::from_millis(500);

/// That time begins after this, in which the newest replies fill their sockets' buffers.
const SETTLE: Duration = Duration::from_millis(50);

/// Too little is less than a unit, or than this fraction of what the connection holds. So no client
/// keeps room for much more than so many times [`STALL`], while others wait for it.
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
    queues: [Mutex<()>; 2],
}

/// The first place in a queue for room. Keep it until the new buffer has been recorded.
pub struct Room<'a> {
    _first: MutexGuard<'a, ()>,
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
        let first = self.queues[purpose as usize].lock().await;
        let mut leaves_quarter = bytes > SMALL_BYTES;
        loop {
            let comes_free = |within| timeout(within, until_fits(pool, bytes, leaves_quarter));
            if comes_free(SETTLE).await.is_ok() {
                break;
            }
            let suspects = self.awaiting_clients(pool);
            if comes_free(STALL).await.is_ok() {
                break;
            }
            if !close_stalled(suspects) {
                // Small buffers that come and go must not keep a large one out for ever.
                leaves_quarter = false;
            }
        }
        Room { _first: first }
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

#[cfg(test)]
mod tests {
    use paddock_proto::{SessionId, Zxid};

    use super::*;
    use crate::service::budget::Buffer;
    use crate::state::Caller;

    const MIB: usize = 1 << 20;

    /// Adds a connection that waits for its client to take a reply of a mebibyte.
    fn add_reader(buffers: &Buffers, number: u64) -> Arc<Connection> {
        let caller = Caller { session: SessionId(number), connection: Zxid(1) };
        let connection =
            Arc::new(Connection::new(caller, Duration::from_secs(30), buffers.budget.clone()));
        connection.lock().share.record(Buffer::Output, MIB);
        connection.progress.await_client(true);
        buffers.connections.insert(connection.clone());
        connection
    }

    #[tokio::test(start_paused = true)]
    async fn a_far_client_that_keeps_reading_outlasts_a_crowd_that_stalls() {
        const ROUND_TRIP: Duration = Duration::from_millis(300);
        let buffers = Buffers::new(Arc::new(Budget::new(6 * MIB)), Arc::default());
        let far = add_reader(&buffers, 0);
        let reading = async {
            loop {
                sleep(ROUND_TRIP).await;
                far.progress.add(UNIT_BYTES);
            }
        };
        let crowd = async {
            for number in 1..20 {
                let _room = buffers.until_room(Purpose::Reply, MIB).await;
                let stalled = add_reader(&buffers, number);
                let connections = buffers.connections.clone();
                tokio::spawn(async move {
                    stalled.closed().await;
                    connections.remove(stalled.caller);
                });
            }
        };
        tokio::select! {
            () = reading => {}
            ended = timeout(Duration::from_secs(20), crowd) => ended.expect("room is made"),
        }
        assert!(far.lock().phase() == Phase::Open);
    }
}
