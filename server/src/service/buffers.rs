//! The limit on what all connections together have buffered.
//!
//! Each connection has limits of its own, but one client can open thousands. Past the member's
//! limit, the connections that hold the most are closed, so that quiet clients do not pay for them.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::connection::Connection;
use super::connections::Connections;
use super::ending::Limit;

/// A connection's bytes are counted in whole units of this size. Most connections hold less than
/// one unit, so they never write to the shared count, and are never closed for it.
pub const UNIT_BYTES: usize = 16 << 10;

pub struct BufferBudget {
    max_bytes: usize,
    /// The sum of every connection's `buffered_bytes`.
    used_bytes: AtomicUsize,
    connections: Arc<Connections>,
}

impl BufferBudget {
    pub fn new(max_bytes: usize, connections: Arc<Connections>) -> Self {
        Self { max_bytes, used_bytes: AtomicUsize::new(0), connections }
    }

    /// Records what a connection holds now. Only the connection's own task records growth, and with
    /// no mutex held, since that may close any connection.
    pub fn record(&self, connection: &Connection, bytes: usize) {
        let before = connection.buffered_bytes.load(Relaxed);
        let now = bytes - bytes % UNIT_BYTES;
        if now == before {
            return;
        }
        connection.buffered_bytes.store(now, Relaxed);
        if now < before {
            self.used_bytes.fetch_sub(before - now, Relaxed);
            return;
        }
        let growth = now - before;
        let used_bytes = self.used_bytes.fetch_add(growth, Relaxed) + growth;
        if used_bytes > self.max_bytes {
            // Going well below the limit keeps the next request from starting another search.
            let target_bytes = self.max_bytes / 4 * 3;
            self.close_largest(used_bytes - target_bytes);
        }
    }

    fn close_largest(&self, bytes_to_free: usize) {
        let mut connections = self.connections.all();
        connections
            .sort_by_cached_key(|connection| Reverse(connection.buffered_bytes.load(Relaxed)));
        let mut freed_bytes = 0;
        for connection in connections {
            let bytes = connection.buffered_bytes.load(Relaxed);
            if bytes == 0 || freed_bytes >= bytes_to_free {
                return;
            }
            freed_bytes += bytes;
            connection.lock().close_for(Limit::MemberBuffers);
            connection.wake();
        }
    }
}
