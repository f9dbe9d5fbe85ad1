//! Decides when TTL nodes and empty containers go. Containers linger, so that a busy lock does not make and remove its
//! path for every hand-off, and so that a client that has just made one can still use it.

use std::collections::VecDeque;
use std::time::Duration;

use paddock_platform::Moment;
use paddock_proto::Zxid;

use crate::state::{Command, State};

const LINGER: Duration = Duration::from_secs(5);

/// One command holds the write lock, so it takes about this many. A sweep has as many as it needs.
const NODES_PER_COMMAND: usize = 2000;

/// The state has no clock, so the sweeper remembers which zxid was current when.
#[derive(Default)]
pub struct Sweeper {
    history: VecDeque<(Moment, Zxid)>,
}

impl Sweeper {
    /// Returns the sweeps that are due. Call it regularly.
    pub fn look(&mut self, state: &State, now: Moment, unix_ms: i64) -> Vec<Command<'static>> {
        let expired = limits(state.tree().expiring().map(|(due, _)| due), unix_ms - 1);
        let expired = expired.into_iter().map(|due_by_ms| Command::SweepTtlNodes { due_by_ms });
        let emptied = self.emptied_long_ago(state, now).into_iter();
        expired.chain(emptied.map(|emptied_by| Command::SweepContainers { emptied_by })).collect()
    }

    fn emptied_long_ago(&mut self, state: &State, now: Moment) -> Vec<Zxid> {
        self.history.push_back((now, state.zxid()));
        let old = self.history.partition_point(|(then, _)| now.since(*then) >= LINGER);
        let Some((_, long_ago)) = self.history.drain(..old).next_back() else { return Vec::new() };

        limits(state.tree().empty_containers().map(|(emptied, _)| emptied), long_ago)
    }
}

/// Splits the rising keys up to `last` among commands, and gives each command's highest.
fn limits<T: Copy + Ord>(keys: impl Iterator<Item = T>, last: T) -> Vec<T> {
    let due: Vec<_> = keys.take_while(|key| *key <= last).collect();
    due.chunks(NODES_PER_COMMAND).filter_map(<[T]>::last).copied().collect()
}
