//! The few direct calls to the operating system, which no test can swap.
//!
//! These calls do not go through a [`Platform`](crate::Platform). They read files that lie outside
//! a member's own data directory, and facts about the process.

mod process;
mod secret;
mod text;

pub(crate) use process::descriptor_limit;
pub use process::{file_descriptors, host_name};
pub use secret::read_secret;
pub use text::read_text;
