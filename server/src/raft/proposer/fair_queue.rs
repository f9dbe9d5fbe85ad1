//! Holds writes back while the log has enough work ahead of it, and lets them go on fairly.
//!
//! Whatever is in the log is applied before any later write. So the wait for costly writes must
//! happen here, where a quiet connection can still get ahead of a busy one. A connection's own
//! writes keep their order.
//!
//! This is self-clocked fair queueing. A clock counts work, and each connection's next writes are
//! due when the clock has advanced by their work. So cheap writes go first, and costly ones are
//! never starved.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

use crate::encoding;
use crate::state::{Caller, Command, work};

/// A connection's consecutive writes go on together up to this much work, because the apply loop
/// answers a run of them faster.
const RUN_WORK: usize = 64 * work::NODE;

#[derive(Default)]
pub struct FairQueue {
    /// Oldest first. A connection with nothing held has no entry.
    runs: HashMap<Caller, VecDeque<Run>>,
    /// When the first run of each connection is due.
    order: BTreeSet<(u64, Caller)>,
    clock: u64,
    bytes: usize,
}

/// Consecutive commands of one connection.
#[derive(Default)]
pub struct Run {
    /// The encoded commands, back to back.
    pub commands: Vec<u8>,
    pub work: usize,
}

impl FairQueue {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, caller: Caller, command: &Command<'_>, work: usize) {
        let runs = self.runs.entry(caller).or_default();
        if runs.is_empty() {
            self.order.insert((self.clock + work as u64, caller));
        }
        if runs.back().is_none_or(|last| last.work + work > RUN_WORK) {
            runs.push_back(Run::default());
        }
        let run = runs.back_mut().expect("there is a run with room");
        let bytes_before = run.commands.len();
        encoding::encode_into(&mut run.commands, command);
        run.work += work;
        self.bytes += run.commands.len() - bytes_before;
    }

    pub fn pop(&mut self) -> Option<Run> {
        let (due, caller) = self.order.pop_first()?;
        self.clock = due;
        let runs = self.runs.get_mut(&caller).expect("a connection in the order has runs");
        let run = runs.pop_front().expect("no queue of runs is empty");
        if let Some(next) = runs.front() {
            self.order.insert((self.clock + next.work as u64, caller));
        } else {
            self.runs.remove(&caller);
        }
        self.bytes -= run.commands.len();
        Some(run)
    }
}
