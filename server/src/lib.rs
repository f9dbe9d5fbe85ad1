#![doc = include_str!("../README.md")]
//!
//! # Where to look
//!
//! | to | use |
//! |---|---|
//! | run a member | [`Config`], [`Server`] |
//! | test against a cluster | [`LocalCluster`], [`ClientLink`] |
//! | start a cluster from old data | [`NewCluster`] |

// The layers below `http/` and `import/` keep a few methods that only those use.
#![cfg_attr(not(all(feature = "http", feature = "import")), allow(dead_code, unused_imports))]

// Imports point one way, down this list.
#[cfg(test)]
mod models;

#[cfg(feature = "import")]
mod import;
mod local;
mod recovery;
mod server;

mod embedded;
#[cfg(feature = "http")]
mod http;
mod peer_port;

mod client_port;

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
#[cfg(feature = "import")]
pub use import::{ImportError, ImportStep, Imported, import};
pub use local::{ClientLink, LocalCluster, LocalClusterBuilder};
/// The client that [`Server::client`] and [`LocalCluster::client`] give.
pub use paddock_client as client;
/// What a test can swap, with [`Config::platform`].
pub use paddock_platform as platform;
pub use paddock_platform::TlsError;
#[cfg(feature = "tls")]
pub use paddock_platform::{ClientAuth, Tls};
pub use paddock_proto::admin::{
    ClusterStatus, MemberStatus, Order, Problem, Refusal, Role, Status,
};
pub use paddock_proto::{ClusterId, SessionId, Zxid};
pub use recovery::{NewCluster, Restored, Survivor, inspect_backup, recover, restore};
pub use server::Server;
pub use storage::StorageError;
