//! A member's settings, whether they come from code or from a file.
//!
//! [`Config`] holds every setting. Its builder methods are in `builder.rs` and `security.rs`, and
//! `zoo_cfg/` reads and prints it in ZooKeeper's format. However it was made, a configuration must
//! pass `validate.rs` before a server starts.

mod builder;
mod error;
mod security;
mod validate;
mod zoo_cfg;

pub(crate) use builder::Secret;
pub use builder::{Config, ServerId};
pub use error::ConfigError;
#[cfg(any(test, fuzzing))]
pub(crate) use zoo_cfg::ServerLine;
pub(crate) use zoo_cfg::server_line;
