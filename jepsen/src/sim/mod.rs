//! Deterministic simulation: the shipped server and client on a paused clock, with a fake network
//! and fake disks. Everything runs on one thread, and the seed decides everything.
//!
//! From the top: the [`driver`] runs a plan, [`cluster`] lets the runner and the nemesis control
//! the members, and a [`host`] runs one of them on a [`machine`] with a [`disk`]. A [`simulation`]
//! joins its machines by a [`network`], and its [`scheduler`] orders their tasks.

mod builds;
mod cluster;
#[cfg(test)]
mod crash_points;
mod disk;
mod driver;
mod host;
#[cfg(test)]
mod lock_times;
mod log_prefix;
#[cfg(test)]
mod long_hold;
mod machine;
mod network;
#[cfg(test)]
mod outages;
#[cfg(test)]
mod own_workloads;
#[cfg(test)]
mod reverts;
#[cfg(test)]
mod rounds;
#[cfg(test)]
pub(crate) mod scenario;
mod scheduler;
mod simulation;
#[cfg(test)]
mod stale_views;
mod versions;

pub use driver::{Simulated, run};
pub use log_prefix::LogPrefix;
