//! The limit on what all connections together have buffered.
//!
//! Each connection has limits of its own, but one client can open thousands. Past the member's limit,
//! the connections that hold the most are closed, so that quiet clients do not pay for them.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use super::Service;
use super::pipeline::Connection;

/// Amounts are rounded down to this, so that most connections never touch the shared count.
pub const GRAIN_BYTES: usize = 16 << 10;

pub const HOLDS_MOST: &str =
    "the member's buffers are at `maxBufferedBytes`, and it is among those that hold most";

impl Service {
    /// Only the connection's own task calls this, and with no lock held.
    pub(super) fn count_buffered(&self, connection: &Connection, bytes: usize) {
        let (now, before) = (bytes - bytes % GRAIN_BYTES, connection.buffered_bytes.load(Relaxed));
        if now == before {
            return;
        }
        connection.buffered_bytes.store(now, Relaxed);
        let change = now.wrapping_sub(before);
        let total = self.buffered_bytes.fetch_add(change, Relaxed).wrapping_add(change);
        if now > before && total > self.config.max_buffered_bytes {
            self.close_largest(total - self.config.max_buffered_bytes / 4 * 3);
        }
    }

    fn close_largest(&self, mut bytes_to_free: usize) {
        let mut connections = self.all_connections();
        connections
            .sort_by_cached_key(|connection| Reverse(connection.buffered_bytes.load(Relaxed)));
        for connection in connections {
            let bytes = connection.buffered_bytes.load(Relaxed);
            if bytes == 0 || bytes_to_free == 0 {
                return;
            }
            bytes_to_free = bytes_to_free.saturating_sub(bytes);
            connection.close_for(HOLDS_MOST);
        }
    }
}
