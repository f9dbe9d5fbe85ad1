//! The workloads. Each file defines one or more [`Workload`]s: a generator that draws operations, a
//! client that performs and records them, and the checker that will judge them.
//!
//! To add a workload, write its file here and its checker in [`crate::checkers`], and list it in
//! [`ALL`]. It then runs against real processes and in simulation, and `--workload` and `--model`
//! know its name.

mod acl;
mod bank;
mod barging;
mod catch_up;
mod deadlocks;
mod election;
mod hand_off;
mod holder;
mod large_values;
mod lock;
mod lock_set;
mod reaping;
mod recipes;
mod register;
mod restore;
mod rogue;
mod service;
mod sessions;
mod set;
mod stock;
mod watch_streams;
mod watches;
mod work_queue;
mod workload;
mod znodes;

pub use large_values::LARGE_VALUES;
pub use restore::{Drill, RESTORE};
pub use service::PROBES;
pub use workload::{Category, Phase, Workload, check_names};

/// A seed picks workloads by position, so a change here changes which ones each seed runs by
/// default.
pub const ALL: &[Workload] = &[
    register::REGISTER,
    set::SET,
    bank::BANK,
    sessions::SESSIONS,
    watches::WATCHES,
    stock::STOCK,
    watch_streams::WATCH_STREAMS,
    acl::ACL,
    LARGE_VALUES,
    reaping::REAPING,
    lock::FAIR_LOCK,
    lock::UNFAIR_LOCK,
    barging::BARGING,
    lock::RW_LOCK,
    lock::SEMAPHORE,
    hand_off::HAND_OFF,
    lock_set::LOCK_SET,
    deadlocks::DEADLOCKS,
    election::ELECTION,
    work_queue::WORK_QUEUE,
    recipes::RECIPES,
    restore::RESTORE,
    register::LOCAL_READS,
    lock::UNFENCED_COUNTER,
];
