//! The seam between Paddock and the outside world: network, disk, clocks and randomness.
//!
//! # The seam
//! The server and the client reach the outside through a [`Platform`], so a test can swap any part
//! of it and still run the shipped code. Timers and task scheduling are tokio's.
//!
//! | for | interface | in production |
//! |---|---|---|
//! | sockets and names | [`Network`], [`Listener`], [`Stream`] | [`SystemNetwork`] |
//! | files | [`Disk`], [`File`] | [`SystemDisk`] |
//! | time | [`Clock`] | [`SystemClock`] |
//! | randomness | [`Random`] | [`SystemRandom`] |
//! | async work | [`Tasks`] | tokio's tasks |
//! | blocking work | [`Worker`] | a thread for each worker |
//!
//! Addresses cross the seam as text, which [`HostPort`] splits and joins.
//!
//! # TLS
//! [`Tls`] and [`Acceptor`] (in `tls/`) lie on top of the seam. They turn any [`Stream`] into an
//! encrypted one, whether the network under it is real or simulated.
//!
//! # Test hooks
//! A [`Gate`] imitates a partition or a pause, and [`planted_bug!`] marks where the test harness
//! can switch on a [`Bug`]. [`rare_state!`], [`rare_branch!`] and [`small_limit!`] mark where a
//! simulation watches and steers. All are in `testing/`, and do nothing unless a test asks.
//!
//! # Direct calls to the operating system
//! [`read_text`], [`read_secret`], [`host_name`] and [`file_descriptors`] (in `os/`) bypass the
//! seam, so no test can swap them.

// The seam.
mod address;
mod clock;
mod disk;
mod network;
mod prompt_writer;
mod random;
mod tasks;
mod worker;

// What lies beside the seam.
mod os;
mod testing;
mod tls;

use std::fmt;
use std::sync::Arc;

pub use address::{HostPort, host_of};
pub use clock::{Clock, Moment, SystemClock};
pub use disk::{Disk, DiskLock, File, SystemDisk};
pub use network::{Listener, Network, Reader, Stream, SystemNetwork, Writer, send_some};
pub use os::{file_descriptors, host_name, read_secret, read_text};
pub use random::{Random, SystemRandom};
pub use tasks::Tasks;
pub use testing::{
    Bug, Gate, Observer, RareBranch, RareState, Scheduler, SmallLimit, set_observer,
};
pub use tls::{Acceptor, Certificate, ClientAuth, Tls, TlsError};
pub use worker::{Job, Worker};

/// Everything outside the process. The default is the operating system.
#[derive(Clone)]
pub struct Platform {
    /// Sockets and name resolution.
    pub network: Arc<dyn Network>,
    /// Files, and the threads that wait for them.
    pub disk: Arc<dyn Disk>,
    /// Monotonic and wall-clock time.
    pub clock: Arc<dyn Clock>,
    /// Random numbers for ids, passwords and jitter.
    pub random: Arc<dyn Random>,
    /// A gate that pauses all of this platform's tasks while it is shut, as `SIGSTOP` would.
    ///
    /// Only test harnesses should set it.
    pub scheduler: Option<Gate>,
}

impl Default for Platform {
    fn default() -> Self {
        Self {
            network: Arc::new(SystemNetwork),
            disk: Arc::new(SystemDisk),
            clock: Arc::new(SystemClock),
            random: Arc::new(SystemRandom),
            scheduler: None,
        }
    }
}

impl Platform {
    /// Makes an empty group of tasks that run on this platform.
    pub fn tasks(&self) -> Tasks {
        Tasks::behind(self.scheduler.clone())
    }
}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Platform").finish_non_exhaustive()
    }
}
