//! Locks, as the user sees them.
//!
//! Every lock is a claim on an ephemeral znode. The session owns the claims, and deals with lost
//! replies, reconnects and the lease (`session/claims.rs`), so nothing here does. From the user's
//! end down to the session:
//!
//! | type | what it is |
//! |---|---|
//! | [`Lock`] | a path, a kind and options. It holds nothing |
//! | [`LockGuard`] | the user's share in a `Hold` |
//! | `Hold` | one grant of a lock, which an [`Owner`]'s re-entries share |
//! | [`ClaimGuard`] | the guard of one of the session's claims, which it releases when dropped |
//! | `ClaimView` | the state of that claim, which a [`GuardView`] shows to the user |

mod acquire;
mod claim_guard;
mod claim_view;
mod contenders;
mod deadlock;
mod error;
mod guard;
mod handle;
mod name;
mod owner;
mod run;
mod set;
mod trace;
mod unfair;
mod view;

pub(crate) use claim_guard::ClaimGuard;
pub use contenders::{Contender, suspected_deadlocks};
pub use deadlock::{Deadlock, DeadlockedWait};
pub use error::LockError;
pub use guard::LockGuard;
pub use handle::{Lock, RwLock};
pub use name::lock_name;
pub use owner::Owner;
pub use run::{RunError, WorkError};
pub use set::{LockSet, LockSetGuard};
pub(crate) use trace::LockObserver;
pub use trace::{LockEvent, LockOutcome};
pub use view::GuardView;
