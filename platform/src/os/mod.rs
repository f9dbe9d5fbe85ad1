//! The few direct calls to the operating system, which no test can swap.
//!
//! These calls do not go through a [`Platform`](crate::Platform). They read files that lie outside
//! a member's own data directory, and facts about the process.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "not_unix.rs")]
mod process;
#[cfg(feature = "server")]
mod secret;
#[cfg(any(feature = "server", feature = "tls"))]
mod text;

pub use process::host_name;
pub(crate) use process::{monotonic_time, reserve_left_percent};
#[cfg(any(feature = "server", feature = "tls"))]
pub use text::read_text;
#[cfg(feature = "server")]
pub use {process::file_descriptors, secret::read_secret};
