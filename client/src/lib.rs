#![doc = include_str!("../README.md")]
//!
//! # Where to look
//!
//! | to | use |
//! |---|---|
//! | connect | [`Client::connect`], or [`Client::builder`] for timeouts, credentials and TLS |
//! | read and write znodes | [`Client::get`], [`Client::create`], [`Client::put`], [`Client::update`], [`Transaction`] |
//! | hear of changes | [`Watch`], [`PersistentWatch`], [`SubtreeCache`] |
//! | take a lock | [`Lock`], [`RwLock`], [`LockSet`] |
//! | coordinate in other ways | [`Election`], [`WorkQueue`], [`Group`], [`Barrier`], [`Counter`] |
//! | manage the cluster | [`Admin`] |
//! | do without async | [`blocking`] |

#![warn(clippy::missing_errors_doc, missing_debug_implementations, unnameable_types)]

#[cfg(feature = "admin")]
mod admin;
#[cfg(feature = "blocking")]
pub mod blocking;
mod builder;
mod client;
mod connect_string;
mod create_options;
mod embedded;
mod error;
mod keyed_mutex;
mod lock;
mod read_modify_write;
mod reads;
mod recipes;
mod session;
mod subtree;
mod transaction;
mod walk;
mod watch;
mod writes;

#[cfg(feature = "admin")]
pub use admin::{Admin, AdminError};
pub use builder::ClientBuilder;
pub use client::Client;
pub use create_options::{CreateMode, CreateOptions};
pub use error::{Error, Outcome};
pub use lock::{
    Contender, Deadlock, DeadlockedWait, GuardView, Lock, LockError, LockEvent, LockGuard,
    LockOutcome, LockSet, LockSetGuard, Owner, RunError, RwLock, WorkError, lock_name,
    suspected_deadlocks,
};
/// What a test can swap, with [`ClientBuilder::platform`].
pub use paddock_platform as platform;
#[cfg(feature = "tls")]
pub use paddock_platform::{Tls, TlsError};
#[cfg(feature = "admin")]
pub use paddock_proto::admin::{
    ClusterStatus, MemberStatus, Order, Problem, Refusal, Role, SessionInfo, Status,
};
pub use paddock_proto::lock_names::LockKind;
pub use paddock_proto::path::PathError;
pub use paddock_proto::reply::NodeKind;
pub use paddock_proto::wait_graph::SuspectedWait;
pub use paddock_proto::{
    Acl, ClusterId, ErrorCode, Identity, Malformed, Permissions, SessionId, Stat, Zxid,
};
pub use recipes::{
    Barrier, CacheChange, CachedNode, Counter, Election, Group, Job, Member, Membership,
    SubtreeCache, WorkQueue,
};
pub use session::{
    Change, ConnectionState, Event, LossReason, SessionEvent, SessionEvents, Update,
};
pub use subtree::Subtree;
pub use transaction::Transaction;
pub use watch::{PersistentWatch, Watch};
pub use writes::{Created, StepResult};
