//! What the members do for the cluster as a whole, on top of Raft.
//!
//! | duty | who does it | where |
//! |---|---|---|
//! | forming a cluster from empty members | the lowest voter | [`bootstrap`] |
//! | opening it to clients | the leader | [`initialisation`] |
//! | ReadIndex, and the sessions' leases | any member, with the leader | [`read_index`] |
//! | expiring sessions | the leader | [`session_tracker`] |
//! | spacing out costly closes | any member, with the leader | [`closes`] |
//! | carrying sessions' idle times over a transfer | the old leader | [`idle_times`] |
//! | removing containers and TTL nodes | the leader | [`reaper`] |
//! | adding learners and giving them votes | the leader | [`membership`] |
//! | snapshots, and purging the log | every member | [`compaction`], [`disk_budget`] |
//! | noticing that a disk has lost writes | every member | [`rollback`], [`checkpoints`] |
//! | carrying hints of early hand-offs | any member | [`hints`] |
//!
//! Each duty is a small struct that holds only what it uses. [`duties`] puts them together, and
//! [`tick`] drives those that run often.

// Imports point one way, down this list.
mod duties;

mod tick;

mod idle_times;
mod leader;
pub mod read_index;

mod bootstrap;
mod checkpoints;
mod closes;
mod compaction;
mod disk_budget;
mod hints;
mod initialisation;
pub mod membership;
mod reaper;
pub mod rollback;
pub mod session_tracker;

#[cfg(test)]
mod duty_tests;

pub use checkpoints::Checkpoints;
pub use closes::{Close, Closes};
pub use duties::{Duties, Parts};
pub use hints::HintSender;
pub use initialisation::{Initialisation, LeaseWait, unrecorded_lease_bound};
pub use read_index::ReadIndex;
