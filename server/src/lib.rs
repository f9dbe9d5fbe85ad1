//! Paddock's server as a library: one member in your own service, or a whole cluster in a test.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), paddock_server::ServerError> {
//! let cluster = paddock_server::LocalCluster::start(3).await?;
//! println!("connect to {}", cluster.connect_string());
//! cluster.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! The library runs on the caller's tokio runtime and logs through `tracing`. It never exits the
//! process, and installs no logger or signal handler.

// Imports point one way, down this list.
#[cfg(test)]
mod models;

mod import;
mod local;
mod recovery;
mod server;

mod client_port;
mod http;
mod peer_port;

mod admin;

mod service;

mod cluster;

mod raft;

mod storage;

mod config;

mod state;

mod accept;
mod encoding;
mod error;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod listeners;
mod recent;
mod sharded;
mod throttle;

pub use config::{Config, ConfigError, ServerId};
pub use error::ServerError;
pub use import::{ImportError, ImportStep, Imported, import};
pub use local::{ClientLink, LocalCluster, LocalClusterBuilder};
pub use paddock_platform::{ClientAuth, Tls, TlsError};
pub use paddock_proto::admin::{
    ClusterStatus, MemberStatus, Order, Problem, Refusal, Role, Status,
};
pub use recovery::{NewCluster, Restored, Survivor, inspect_backup, recover, restore};
pub use server::Server;
pub use storage::StorageError;
