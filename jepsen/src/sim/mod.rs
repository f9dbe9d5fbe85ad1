//! Deterministic simulation: the shipped server and client on turmoil's network and scheduler, with
//! a fake disk and fake clocks. Everything runs on one thread, and the seed decides everything.
//!
//! From the top: [`driver`] steps the simulation, [`cluster`] lets the runner and the nemesis
//! control it, a [`host`] runs one member, and [`disk`], [`machine`] and [`network`] are that
//! member's hardware.

mod cluster;
#[cfg(test)]
mod crash_points;
mod disk;
mod driver;
mod host;
#[cfg(test)]
mod long_hold;
mod machine;
mod network;

pub use driver::{Simulated, run};
