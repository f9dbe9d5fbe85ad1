//! Holds writes back while the log has enough work ahead of it, and lets them go on fairly.
//!
//! Whatever is in the log is applied before any later write. So the wait for costly writes must
//! happen here, where a quiet connection can still get ahead of a busy one. A connection's own
//! writes keep their order.
//!
//! Writes of about the same cost form a class, in which connections take turns. The classes share
//! the work equally, by start-time fair queueing. So a cheap write does not wait for all the
//! costly ones, however many connections have those, and no write is starved. It still waits for
//! work that has been admitted, for the turn of each other class, and for other members' writes.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::encoding;
use crate::state::{Caller, Command, work};

/// A connection's consecutive writes go on together up to this much work, because the apply loop
/// answers a run of them faster.
const RUN_WORK: usize = 64 * work::NODE;

/// Each class is for writes that cost this many times as much as those of the class before.
const CLASS_RATIO: usize = 8;
const CLASSES: usize = 6;

#[derive(Default)]
pub struct FairQueue {
    /// Oldest first. A connection with nothing held has no entry.
    runs: HashMap<Caller, VecDeque<Run>>,
    /// Each connection in `runs` waits in the class of its first run.
    classes: [Class; CLASSES],
    /// The `served` of the last class to be served, before that was added to.
    clock: u64,
    bytes: usize,
}

#[derive(Default)]
struct Class {
    waiting: VecDeque<Caller>,
    /// The work that the class has been given. The class with the least goes next.
    served: u64,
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

    /// How many connections have writes here.
    pub fn connections(&self) -> usize {
        self.runs.len()
    }

    pub fn bytes_of(&self, caller: Caller) -> usize {
        self.runs.get(&caller).into_iter().flatten().map(|run| run.commands.len()).sum()
    }

    /// Drops all the writes of a connection.
    pub fn remove(&mut self, caller: Caller) {
        self.bytes -= self.bytes_of(caller);
        if self.runs.remove(&caller).is_some() {
            for class in &mut self.classes {
                class.waiting.retain(|waiting| *waiting != caller);
            }
        }
    }

    pub fn push(&mut self, caller: Caller, command: &Command<'_>, work: usize) {
        if !self.runs.contains_key(&caller) {
            self.wait_in_class(caller, work);
        }
        let runs = self.runs.entry(caller).or_default();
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
        let busy = self.classes.iter_mut().filter(|class| !class.waiting.is_empty());
        let class = busy.min_by_key(|class| class.served)?;
        let caller = class.waiting.pop_front().expect("the class is busy");
        let runs = self.runs.get_mut(&caller).expect("a connection that waits has runs");
        let run = runs.pop_front().expect("no queue of runs is empty");
        self.clock = class.served;
        class.served += run.work as u64;
        self.bytes -= run.commands.len();

        if let Some(work) = runs.front().map(|next| next.work) {
            self.wait_in_class(caller, work);
        } else {
            self.runs.remove(&caller);
        }
        Some(run)
    }

    fn wait_in_class(&mut self, caller: Caller, work: usize) {
        let index = (work / work::NODE).max(1).ilog(CLASS_RATIO) as usize;
        let class = &mut self.classes[index.min(CLASSES - 1)];
        // A class gains nothing by having been idle.
        class.served = class.served.max(self.clock);
        class.waiting.push_back(caller);
    }
}
