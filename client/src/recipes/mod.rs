//! The recipes other than locks.
//!
//! No recipe deals with a lost reply or a reconnect, because the session hides both. Those that
//! work in the background only have to start again in each new session ([`retry`]).

mod barrier;
mod cache;
mod counter;
mod election;
mod group;
mod retry;
mod work_queue;

pub use barrier::Barrier;
pub use cache::{CacheChange, CachedNode, SubtreeCache};
pub use counter::Counter;
pub use election::Election;
pub use group::{Group, Member, Membership};
pub use work_queue::{Job, WorkQueue};
