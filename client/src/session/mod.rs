//! The session: everything that must survive a lost connection, so that no caller has to deal with
//! one.
//!
//! The logic is pure, with no sockets and no clock of its own. The stories in `stories/` test it
//! without a cluster.
//!
//! - [`calls`] makes each write exactly-once and each read linearizable.
//! - [`lease`] says how long the session is certain to last.
//! - [`claims`] owns the znodes of locks, and decides when a lock is held and when it is lost.
//! - [`cohorts`] lets the tasks that want one unfair lock share its znode.
//! - [`watches`] delivers events, and sets the watches again on each connection.
//! - [`core`] holds all of these, and applies each reply, reconnect and clock reading to them.
//!
//! The I/O is at the edge.
//!
//! - [`handle`] puts the core behind a mutex, for the callers' tasks to share.
//! - [`driver`] is the session's one task. It finds a server with the [`dialer`], carries the
//!   core's bytes over the [`connection`], and starts over when that fails.

mod alarm;
mod call;
mod calls;
mod claim;
mod claims;
mod cohorts;
mod connection;
mod core;
mod dialer;
mod driver;
mod effect;
mod events;
mod handle;
mod lease;
mod request;
#[cfg(test)]
mod scripts;
mod settings;
mod watches;

pub use self::core::{Core, Generation};
pub use call::Answer;
pub use claim::{ClaimId, ClaimOptions, ClaimState, HoldPolicy, LossReason, Release, Znode};
pub use cohorts::CohortKey;
pub use driver::open;
pub use effect::Effect;
pub use events::{Change, ConnectionState, Event, SessionEvent, SessionEvents, Update};
pub use handle::{FOREVER, Session};
pub use request::{Consistency, Request};
pub use settings::Settings;
pub use watches::{Sink, WatchKey};
