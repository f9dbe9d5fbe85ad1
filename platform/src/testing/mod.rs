//! Hooks for tests, which do nothing unless a test asks.
//!
//! A [`Gate`] holds back traffic or tasks, to imitate a partition or a paused process, and a
//! [`Scheduler`] decides the order of its tasks. A planted [`Bug`] makes the code go wrong in a
//! known way, to show that the test harness would notice.
//!
//! A simulation's [`Observer`] is told of each [`RareState`] that the code enters. It can also ask
//! for a [`RareBranch`] or a [`SmallLimit`], under which the code must still be right.

mod gate;
mod observer;
mod planted;
mod rare_branch;
mod rare_state;
mod scheduler;
mod small_limit;

pub use gate::Gate;
pub use observer::{Observer, set_observer};
pub use planted::Bug;
pub use rare_branch::RareBranch;
pub use rare_state::RareState;
pub use scheduler::Scheduler;
pub use small_limit::SmallLimit;
