//! Locks, as the user sees them.
//!
//! Every lock is a claim on an ephemeral znode. The session owns the claims, and deals with lost
//! replies, reconnects and the lease (`session/claims.rs`), so nothing here does. From the user's
//! end down to the session:
//!
//! | type | what it is |
//! |---|---|
//! | [`Lock`] | a path, a [`Kind`] and options. It holds nothing |
//! | [`LockGuard`] | the user's share in a `Hold` |
//! | `Hold` | one grant of a lock, which an [`Owner`]'s re-entries share |
//! | [`ClaimGuard`] | the guard of one of the session's claims, which it releases when dropped |

mod acquire;
mod claim_guard;
mod contenders;
mod error;
mod guard;
mod handle;
mod kind;
mod owner;
mod set;

pub(crate) use claim_guard::ClaimGuard;
pub use contenders::Contender;
pub use error::LockError;
pub use guard::LockGuard;
pub use handle::{Lock, RwLock};
pub(crate) use kind::Kind;
pub use owner::Owner;
pub use set::{LockSet, LockSetGuard};
