//! The systems under test, as processes on loopback.
//!
//! From the top: a [`cluster`] starts, signals and observes its members, [`launch`] builds each
//! member's command and files, and [`system`] names what can be started. [`slow_link`] delays the
//! traffic between members, [`strace`] delays their fsyncs, and [`procfs`] reads a member's memory
//! and processor time.

mod cluster;
mod launch;
mod procfs;
mod slow_link;
mod strace;
mod system;

pub use cluster::Cluster;
pub use system::{Environment, Paddock, System};
