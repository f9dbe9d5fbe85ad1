//! The workloads. Each file defines one or more [`Workload`]s: a generator that draws operations, a
//! client that performs and records them, and the checker that will judge them.
//!
//! To add a workload, write its file here and its checker in [`crate::checkers`], and list it in
//! [`ALL`]. It then runs against real processes and in simulation, and `--workload` and `--model`
//! know its name.

mod bank;
mod hand_off;
mod holder;
mod lock;
mod register;
mod restore;
mod rogue;
mod service;
mod sessions;
mod set;
mod stock;
mod watches;
mod workload;
mod znodes;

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
    lock::FAIR_LOCK,
    lock::UNFAIR_LOCK,
    lock::RW_LOCK,
    lock::SEMAPHORE,
    hand_off::HAND_OFF,
    restore::RESTORE,
    register::LOCAL_READS,
    lock::UNFENCED_COUNTER,
];
