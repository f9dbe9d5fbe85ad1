//! What a workload consists of.

use anyhow::{Result, ensure};
use futures_util::future::LocalBoxFuture;

use crate::checkers::Checker;
use crate::history::{NEMESIS, SERVICE};
use crate::process::Process;

/// What a process does. For an `async fn work(process: &Process)`, write
/// `|process| Box::pin(work(process))`.
pub type Phase = for<'a> fn(&'a Process) -> LocalBoxFuture<'a, ()>;

pub const NO_FINAL_PHASE: Phase = |_| Box::pin(async {});

/// The runner knows the first three by their names, and every cluster has a znode `/zookeeper`.
const RESERVED_NAMES: [&str; 4] = [NEMESIS, SERVICE, "restore", "zookeeper"];

/// What some processes do under faults, and the checker that judges what they have recorded.
#[must_use]
pub struct Workload {
    pub(crate) name: &'static str,
    pub(crate) category: Category,
    /// How many processes run the main phase.
    pub(crate) concurrency: u64,
    /// What each process does, under faults, until the run's time is up.
    pub(crate) main_phase: Phase,
    /// What one more process does afterwards, when the faults have been healed.
    pub(crate) final_phase: Phase,
    pub(crate) checker: Checker,
}

impl Workload {
    /// A workload in which four processes each run `main_phase`. That should perform operations
    /// while [`Process::think`] says to, and then return. With fewer than ten `ok` operations a
    /// run gets no verdict, and a panic is a violation.
    ///
    /// The name is what `--workload` takes. It may have ASCII letters, digits, `-` and `_`.
    pub const fn new(name: &'static str, main_phase: Phase, checker: Checker) -> Self {
        let category = Category::PaddockOnly;
        Self { name, category, concurrency: 4, main_phase, final_phase: NO_FINAL_PHASE, checker }
    }

    /// Sets how many processes run the main phase.
    pub const fn processes(self, concurrency: u64) -> Self {
        Self { concurrency, ..self }
    }

    /// Gives one more process something to do at the end, when the faults have been healed and the
    /// others have returned. That is usually to read what is left.
    pub const fn final_phase(self, final_phase: Phase) -> Self {
        Self { final_phase, ..self }
    }

    /// Says that the workload uses no locks or other recipes, so it can run against ZooKeeper too.
    pub const fn portable(self) -> Self {
        Self { category: Category::Portable, ..self }
    }

    /// Says that the workload is wrong on purpose, to show that its checker can fail. It then runs
    /// only when it is named, against either kind of server.
    pub const fn control(self) -> Self {
        Self { category: Category::Control, ..self }
    }
}

/// Checks that each name can be a znode's and an option's value, and is its workload's alone.
pub fn check_names(workloads: &[Workload]) -> Result<()> {
    for (index, &Workload { name, .. }) in workloads.iter().enumerate() {
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
        ensure!(
            name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed),
            "a workload cannot be named {name:?}; use ASCII letters and digits, joined by - or _"
        );
        let is_taken = RESERVED_NAMES.contains(&name)
            || workloads[..index].iter().any(|earlier| earlier.name == name);
        ensure!(!is_taken, "the name {name:?} is taken; give the workload another");
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Category {
    /// The workload needs no extension, so it runs against ZooKeeper too.
    Portable,
    PaddockOnly,
    /// The workload needs a simulated cluster.
    SimulationOnly,
    /// The workload is wrong on purpose, to show that its checker can fail. It runs only when
    /// named.
    Control,
}
