//! The seam between Paddock and the outside world: network, disk, clocks and randomness.
//!
//! # The seam
//! The server and the client reach the outside through a [`Platform`], so a test can swap any part
//! of it and still run the shipped code. Timers and task scheduling are tokio's.
//!
//! | for | interface | in production | in memory |
//! |---|---|---|---|
//! | sockets and names | [`Network`], [`Listener`], [`Stream`] | [`SystemNetwork`] | [`MemoryNetwork`] |
//! | files | `Disk`, `File` | `SystemDisk` | `MemoryDisk` |
//! | time | [`Clock`] | [`SystemClock`] | [`TokioClock`] |
//! | randomness | [`Random`] | [`SystemRandom`] | the same |
//! | async work | [`Tasks`] | tokio's tasks | the same |
//! | blocking work | `Worker` | a thread for each worker | a task for each |
//!
//! Addresses cross the seam as text, which [`HostPort`] splits and joins. Files and blocking work
//! come with the feature `server`, which needs Unix. A client has no use for it.
//!
//! # TLS
//! [`Tls`] and [`Acceptor`] (in `tls/`) lie on top of the seam. They turn any [`Stream`] into an
//! encrypted one, whether the network under it is real or simulated. Without the feature `tls`,
//! the types are there but every attempt to use them fails.
//!
//! # Test hooks
//! A [`Gate`] imitates a partition or a pause, and [`planted_bug!`] marks where the test harness
//! can switch on a [`Bug`]. [`rare_state!`], [`rare_branch!`] and [`small_limit!`] mark where a
//! simulation watches and steers. All are in `testing/`, and do nothing unless a test asks.
//!
//! # Direct calls to the operating system
//! [`host_name`] and the other functions in `os/` bypass the seam, so no test can swap them.

#![warn(missing_debug_implementations)]

// The seam.
mod address;
mod clock;
#[cfg(feature = "server")]
mod disk;
mod memory;
mod network;
mod prompt_writer;
mod random;
mod tasks;
#[cfg(feature = "server")]
mod worker;

// What lies beside the seam.
mod os;
mod testing;
mod tls;

use std::fmt;
use std::sync::Arc;

pub use address::{HostPort, host_of};
pub use clock::{Clock, Moment, SystemClock};
pub use memory::{MemoryNetwork, TokioClock, is_memory_address, new_memory_address, stream_pair};
pub use network::{Listener, Network, Reader, Stream, SystemNetwork, Writer, send_some};
pub use os::host_name;
pub use random::{Random, SystemRandom};
pub use tasks::Tasks;
pub use testing::{
    Bug, Gate, Observer, RareBranch, RareState, Scheduler, SmallLimit, set_observer,
};
pub use tls::{Acceptor, Certificate, ClientAuth, Tls, TlsError};
#[cfg(feature = "server")]
pub use {
    disk::{Disk, DiskLock, File, SystemDisk},
    memory::{MemoryDirectory, MemoryDisk, MemoryFile},
    os::{file_descriptors, read_secret, read_text},
    worker::{Job, Worker},
};

/// Everything outside the process. The default is the operating system.
///
/// Which fields there are depends on the features, so end a literal with `..Platform::default()`.
#[derive(Clone)]
pub struct Platform {
    /// Sockets and name resolution.
    pub network: Arc<dyn Network>,
    /// Files, and the threads that wait for them.
    #[cfg(feature = "server")]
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
            #[cfg(feature = "server")]
            disk: Arc::new(SystemDisk),
            clock: Arc::new(SystemClock),
            random: Arc::new(SystemRandom),
            scheduler: None,
        }
    }
}

impl Platform {
    /// A platform for [memory addresses](new_memory_address). It has tokio's clock, and an empty
    /// disk in memory.
    pub fn in_memory() -> Self {
        Self {
            #[cfg(feature = "server")]
            disk: Arc::new(MemoryDisk::default()),
            clock: Arc::new(TokioClock::default()),
            ..Self::default()
        }
    }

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
