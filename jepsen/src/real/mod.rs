//! A cluster of real processes on loopback.
//!
//! From the top: [`cluster`] lays the members out and lets the nemesis control them, a [`child`] is
//! one member's process, and a [`program`] is what that process runs. The members reach each other
//! through a [`proxy`] for each link. For Paddock the program is this binary again, which then runs
//! [`member`] on a [`slow_disk`].

mod child;
mod cluster;
mod member;
mod program;
mod proxy;
mod slow_disk;

pub use cluster::RealCluster;
pub use member::serve_as_member;
pub use program::Program;
