//! The seam between Paddock and the outside: network, disk, clocks and randomness.
//!
//! The server and the client reach the outside only through a [`Platform`], so a test can swap any
//! part of it and still run the shipped code. Timers and task scheduling are tokio's.

mod clock;
mod disk;
mod gate;
mod network;
mod planted;
mod process;
mod tasks;
mod text;
mod tls;
mod worker;

use std::fmt;
use std::sync::Arc;

pub use clock::{Clock, Moment, SystemClock};
pub use disk::{Disk, DiskLock, File, SystemDisk, read_secret};
pub use gate::Gate;
pub use network::{Listener, Network, Reader, Stream, SystemNetwork, Writer, host_of, send_some};
pub use planted::Bug;
pub use process::{file_descriptors, host_name};
pub use tasks::Tasks;
pub use text::read_text;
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
    /// Ids, passwords and jitter.
    pub random: Arc<dyn Random>,
    /// While this is shut no task runs, as in a process that has been paused. It is for test harnesses:
    /// a task that panics behind it never ends, and only the panic hook tells of that.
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
    /// A new group of tasks that run on this platform.
    pub fn tasks(&self) -> Tasks {
        Tasks::behind(self.scheduler.clone())
    }
}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Platform").finish_non_exhaustive()
    }
}

/// A source of random numbers.
pub trait Random: Send + Sync {
    /// The next 64 random bits.
    fn u64(&self) -> u64;

    /// The next 128 random bits.
    fn u128(&self) -> u128 {
        u128::from(self.u64()) << 64 | u128::from(self.u64())
    }
}

/// A cryptographically strong generator, seeded by the operating system.
#[derive(Debug)]
pub struct SystemRandom;

impl Random for SystemRandom {
    fn u64(&self) -> u64 {
        rand::random()
    }
}
