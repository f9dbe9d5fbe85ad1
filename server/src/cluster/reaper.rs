//! The leader's reaper, which decides when TTL nodes and empty containers are removed.
//!
//! An empty container is kept for a few seconds. So a busy lock does not make and remove its path
//! for every grant, and a client that has just made a container can still use it.

use std::collections::VecDeque;
use std::time::Duration;

use paddock_platform::Moment;
use paddock_proto::Zxid;

use crate::state::{Command, State};

const KEEP_EMPTY_CONTAINERS_FOR: Duration = Duration::from_secs(5);

/// A command holds the state's write lock, so it removes about this many znodes at most.
const NODES_PER_COMMAND: usize = 2000;

#[derive(Default)]
pub struct Reaper {
    /// The zxid at each recent tick. The state has no clock, and knows only at which zxid a
    /// container became empty.
    recent_zxids: VecDeque<(Moment, Zxid)>,
}

impl Reaper {
    /// Returns the commands that remove what is due. Call it regularly.
    pub fn tick(&mut self, state: &State, now: Moment, unix_ms: i64) -> Vec<Command<'static>> {
        let mut commands = Vec::new();
        let due_times = state.tree().expiring().map(|(due_ms, _)| due_ms);
        for due_by_ms in split_into_commands(due_times, unix_ms - 1) {
            commands.push(Command::ReapTtlNodes { due_by_ms });
        }

        self.recent_zxids.push_back((now, state.zxid()));
        if let Some(old_zxid) = self.take_zxid_from_long_ago(now) {
            let emptied_at = state.tree().empty_containers().map(|(zxid, _)| zxid);
            for emptied_by in split_into_commands(emptied_at, old_zxid) {
                commands.push(Command::ReapContainers { emptied_by });
            }
        }
        commands
    }

    /// The latest zxid by which an empty container has been kept long enough.
    fn take_zxid_from_long_ago(&mut self, now: Moment) -> Option<Zxid> {
        let is_old = |(then, _): &(Moment, Zxid)| now.since(*then) >= KEEP_EMPTY_CONTAINERS_FOR;
        let old = self.recent_zxids.partition_point(is_old);
        let (_, zxid) = self.recent_zxids.drain(..old).next_back()?;
        Some(zxid)
    }
}

/// Splits the rising keys up to `last` among commands, and gives each command's highest key.
fn split_into_commands<T: Copy + Ord>(keys: impl Iterator<Item = T>, last: T) -> Vec<T> {
    let due: Vec<_> = keys.take_while(|key| *key <= last).collect();
    due.chunks(NODES_PER_COMMAND).filter_map(<[T]>::last).copied().collect()
}
