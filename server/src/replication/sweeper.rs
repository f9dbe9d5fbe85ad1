//! Decides when empty containers go. They linger, so that a busy lock does not make and remove its
//! path for every hand-off, and so that a client that has just made one can still use it.

use std::collections::VecDeque;
use std::time::Duration;

use paddock_platform::Moment;
use paddock_proto::Zxid;

use crate::state::{Command, State};

const LINGER: Duration = Duration::from_secs(5);

/// One command holds the write lock, so it takes about this many. A sweep has as many as it needs.
const CONTAINERS_PER_COMMAND: usize = 2000;

/// The state has no clock, so the sweeper remembers which zxid was current when.
#[derive(Default)]
pub struct Sweeper {
    history: VecDeque<(Moment, Zxid)>,
}

impl Sweeper {
    /// Returns the sweeps that are due. Call it regularly.
    pub fn look(&mut self, state: &State, now: Moment) -> Vec<Command<'static>> {
        self.history.push_back((now, state.zxid()));
        let old = self.history.partition_point(|(then, _)| now.since(*then) >= LINGER);
        let Some((_, long_ago)) = self.history.drain(..old).next_back() else { return Vec::new() };

        let emptied = state.tree().empty_containers().map(|(emptied, _)| emptied);
        let due: Vec<_> = emptied.take_while(|emptied| *emptied <= long_ago).collect();
        let limits = due.chunks(CONTAINERS_PER_COMMAND).filter_map(<[Zxid]>::last);
        limits.map(|&emptied_by| Command::SweepContainers { emptied_by }).collect()
    }
}
