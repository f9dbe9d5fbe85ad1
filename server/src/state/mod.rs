//! The replicated state machine: the tree of znodes, the sessions, and the rules that change them.
//!
//! [`State::apply`] depends only on the state, the command, and the time that the leader stamped on
//! the command. So every member that applies the same log holds the same state. Nothing here does
//! I/O, reads a clock or is async. Session deadlines belong to the leader's session tracker and
//! watches belong to connections, so neither is part of the state.
//!
//! # How a command is applied
//!
//! 1. A committed log entry holds a batch of [`Command`]s. [`State::apply`] gives each one the next
//!    zxid, whether or not it succeeds, and [`machine`] has one match arm for each kind.
//! 2. A client's write arrives as [`Command::Write`], still in the bytes that the client sent. It
//!    is void unless it came from the connection that has the session at this point in the log.
//! 3. If the write is numbered and was applied before, the [`session`] repeats its recorded reply.
//! 4. Otherwise the write is decoded, and [`writes`] runs ZooKeeper's checks on it and changes the
//!    [`tree`]. A write that fails a check is answered with an error code.
//! 5. The [`Outcome`] holds the reply and the changes. The caller sends the one and fires watches
//!    for the other.
//!
//! ZooKeeper's leader judges a write before it logs the result. We log the request and let every
//! member judge it, so the leader keeps no view of uncommitted changes. The price is that the rules
//! must never change under an existing log, which [`version`] ensures.
//!
//! # Where a new operation goes
//!
//! - **A write** is a variant of `paddock_proto::request::Write`, a function in [`writes`] with an
//!   arm in each of that module's three matches, and a story in `stories/`. It needs a
//!   [`ClusterVersion`] that has not been released. `CONTRIBUTING.md` has all the steps.
//! - **A read** changes nothing, so it needs no cluster version. It goes into `crate::service`, and
//!   looks at the [`Tree`] from there.
//! - **A decision of the leader's** is a new variant at the end of [`Command`] and an arm in
//!   [`machine`]. The leader may propose it only once a new cluster version is in force.
//!
//! Anything new that the state remembers must also be stored by [`snapshot`] and read by
//! [`loader`].

// Imports point one way, down this list.
mod bootstrap;
mod loader;
pub mod public;

pub mod work;

mod machine;

mod snapshot;
mod writes;

mod locks;

mod outcome;
mod session;

mod branches;
mod command;

mod settings;
mod tree;
mod version;

pub mod acl;

#[cfg(test)]
mod cost_tests;
#[cfg(test)]
mod story_tests;

pub use acl::AclCache;
pub use branches::Branches;
pub use command::{Arrival, Caller, Command};
pub use loader::Loader;
pub use locks::LockCounts;
pub use locks::unfair::acl_for_deletes;
pub use machine::{MAX_REAPED_WEIGHT, State};
pub use outcome::{Change, Outcome, Verdict};
pub use session::{MAX_IDENTITIES, Session};
pub use snapshot::{Record, StateSnapshot};
pub use tree::{CONFIG_NODE, Kind, Meta, NodeId, Pages, Tree};
pub use version::ClusterVersion;
