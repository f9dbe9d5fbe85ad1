//! Exhaustive checks, at small sizes, that no two clients hold a lock at once.
//!
//! Each model calls the product's own pure code for its decisions. It stands in for the tasks that
//! drive that code, for the network and for Raft, and lets their steps happen in every order.
//!
//! - [`lease`] shows that a client's lease lapses before its session's expiry is committed.
//! - [`hand_off`] takes that as given, and shows that the early hand-off is safe.
//!
//! `docs/testing.md` says what is real, what is abstracted, and how many states there are.

// Imports point one way, down this list.
mod hand_off;
mod lease;

mod checker;
mod log;
