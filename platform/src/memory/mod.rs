//! A network and a disk in memory, and a clock that follows tokio's.
//!
//! Nothing here waits for the operating system or for another thread. So a paused tokio runtime
//! knows when everything is idle, and may move its clock on. The simulator adds its faults on top
//! of the same network and files.

mod clock;
#[cfg(feature = "server")]
mod disk;
mod network;
#[cfg(feature = "server")]
mod worker;

pub use clock::TokioClock;
#[cfg(feature = "server")]
pub use disk::{MemoryDirectory, MemoryDisk, MemoryFile};
pub use network::{MemoryNetwork, is_memory_address, new_memory_address, stream_pair};
pub(crate) use network::{PROCESS_NETWORK, is_memory_ip};
