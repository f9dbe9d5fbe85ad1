//! Hooks for tests, which do nothing unless a test asks.
//!
//! A [`Gate`] holds back traffic or tasks, to imitate a partition or a paused process, and a
//! [`Scheduler`] decides the order of its tasks. A planted [`Bug`] makes the code go wrong in a
//! known way, to show that the test harness would notice.

mod gate;
mod planted;
mod scheduler;

pub use gate::Gate;
pub use planted::Bug;
pub use scheduler::Scheduler;
