//! The leader's reaper, which decides when TTL nodes and empty containers are removed.
//!
//! An empty container is kept for a few seconds. So a busy lock does not make and remove its path
//! for every grant, and a client that has just made a container can still use it.
//!
//! Clients' writes wait behind the reaper's commands, so each tick removes only so much.

use std::collections::VecDeque;
use std::time::Duration;

use paddock_platform::{Moment, planted_bug};
use paddock_proto::Zxid;

use crate::state::{Command, MAX_REAPED_WEIGHT, NodeId, State, Tree};

const KEEP_EMPTY_CONTAINERS_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Reaper {
    /// The zxid at each recent tick. The state has no clock, and knows only at which zxid a
    /// container became empty.
    recent_zxids: VecDeque<(Moment, Zxid)>,
}

impl Reaper {
    /// Returns the commands that remove the first of what is due. Call it regularly.
    pub fn tick(&mut self, state: &State, now: Moment, unix_ms: i64) -> Vec<Command<'static>> {
        let tree = state.tree();
        let mut commands = Vec::new();
        if let Some(due_by_ms) = bound_of_command(tree, tree.expiring(), unix_ms - 1) {
            commands.push(Command::ReapTtlNodes { due_by_ms });
        }

        self.recent_zxids.push_back((now, state.zxid()));
        if let Some(old_zxid) = self.take_zxid_from_long_ago(now)
            && let Some(emptied_by) = bound_of_command(tree, tree.empty_containers(), old_zxid)
        {
            commands.push(Command::ReapContainers { emptied_by });
        }
        commands
    }

    /// The latest zxid by which an empty container has been kept long enough.
    fn take_zxid_from_long_ago(&mut self, now: Moment) -> Option<Zxid> {
        let is_old = |(then, _): &(Moment, Zxid)| now.since(*then) >= KEEP_EMPTY_CONTAINERS_FOR;
        let old = self.recent_zxids.partition_point(is_old);
        planted_bug!(ContainerReapedAtOnce => let old = self.recent_zxids.len());
        let (_, zxid) = self.recent_zxids.drain(..old).next_back()?;
        Some(zxid)
    }
}

/// When the last znode that one command should reap is due, if any is due by `latest`.
fn bound_of_command<T: Copy + Ord>(
    tree: &Tree,
    soonest_first: impl Iterator<Item = ((T, Zxid), NodeId)>,
    latest: T,
) -> Option<T> {
    let due = soonest_first.take_while(|((at, _), _)| *at <= latest);
    tree.take_by_weight(due, MAX_REAPED_WEIGHT).last().map(|((at, _), _)| at)
}
