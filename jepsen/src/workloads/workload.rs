//! What a workload consists of.

use futures_util::future::LocalBoxFuture;

use crate::checkers::Checker;
use crate::process::Process;

pub type Phase = for<'a> fn(&'a Process) -> LocalBoxFuture<'a, ()>;

pub const NO_FINAL_PHASE: Phase = |_| Box::pin(async {});

pub struct Workload {
    pub name: &'static str,
    pub category: Category,
    /// How many processes run the main phase.
    pub concurrency: u64,
    /// What each process does, under faults, until the run's time is up.
    pub main_phase: Phase,
    /// What one more process does afterwards, when the faults have been healed.
    pub final_phase: Phase,
    pub checker: Checker,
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
