//! Wakes a crowd of connections a few at a time.
//!
//! Each connection that is woken writes to its socket. If one change woke tens of thousands at
//! once, Raft and every other client would wait in the runtime's queue behind them all.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::connection::{Connection, ConnectionState};
use crate::throttle::{SLICE, Throttle};

/// About this many writes to sockets take a slice.
const WAKES_PER_SLICE: usize = 64;

#[derive(Default)]
pub struct WakeQueue {
    /// Oldest first. A connection is here at most once.
    waiting: Mutex<VecDeque<Arc<Connection>>>,
    has_grown: Notify,
}

impl WakeQueue {
    /// Wakes a connection after those that wait already.
    pub fn push(&self, connection: &Arc<Connection>, locked: &mut ConnectionState) {
        if locked.is_in_wake_queue {
            return;
        }
        locked.is_in_wake_queue = true;
        let mut waiting = self.waiting.lock();
        waiting.push_back(connection.clone());
        if waiting.len() == 1 {
            self.has_grown.notify_one();
        }
    }

    /// Wakes the connections that wait, for as long as the member lives.
    pub async fn run(&self, throttle: &Throttle) {
        loop {
            self.has_grown.notified().await;
            while !self.waiting.lock().is_empty() {
                throttle.admit(SLICE).await;
                for connection in self.take_next() {
                    connection.lock().is_in_wake_queue = false;
                    connection.wake();
                }
            }
        }
    }

    fn take_next(&self) -> Vec<Arc<Connection>> {
        let mut waiting = self.waiting.lock();
        let count = waiting.len().min(WAKES_PER_SLICE);
        waiting.drain(..count).collect()
    }
}
