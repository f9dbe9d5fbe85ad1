//! The server's part in locks: telling a contender when its turn has come.
//!
//! A lock is a znode. Its *contenders* are its children whose names end in ten digits, which are
//! normally ephemeral sequential znodes. They form a queue in the order of those numbers. A
//! contender has its *turn* when fewer contenders block it than the lock has permits. The queue is
//! replicated like the rest of the tree, and everything here is local to one member. It is also
//! pure: `service::watches` and `service::hand_offs` take the mutexes and do the sending.
//!
//! A contender gets its turn in one of two ways. Usually its member applies the deletion of the
//! last znode that blocked it, and [`waiters`] notices. The other way saves that wait for a commit.
//!
//! # The early hand-off
//!
//! **The next contender is granted an exclusive lock before the holder's release has committed, and
//! still no two hold it at once, and each holder sees all the work that the last one did through
//! the session that held the lock.**
//!
//! ```text
//! holder      holder's member           successor's member      successor
//!   |-- release -->|                            |                   |
//!   |              |-- hint (znode, zxid) ----->|                   |
//!   |              |-- proposes the release     |-- your turn ----->|  once it has applied that zxid
//!   |<-- reply ----|   ... it commits ...       |                   |
//! ```
//!
//! A client releases a mutex or a write lock with a `HandOff` request, which is a fenced delete and
//! also a promise: *I have stopped using this lock for good, whatever becomes of this request.* The
//! holder's member checks that the promise can be taken at its word ([`hand_off`](mod@hand_off)),
//! and sends a *hint* outside the log. The successor's member grants the lock when it may
//! ([`hints`]).
//!
//! So a waiting contender ends its wait in one of two states: it *has its turn by the tree*, or it
//! was *handed the lock*. Its member remembers the latter, so that this holder can hand off too,
//! while the tree still shows it behind others.
//!
//! ## Why it is safe without consensus
//!
//! The grant rests only on facts that are already committed, and on promises that are never taken
//! back. So it does not matter who leads, or whether either member is cut off or behind.
//!
//! 1. *The order is agreed.* The holder and its successor are committed znodes, and a new contender
//!    gets a higher number than both. So no contender can ever come between the two, and if the
//!    successor has left meanwhile, the hint does nothing. Fencing tokens, which are the znodes'
//!    czxids, still rise from each holder to the next.
//! 2. *Everyone ahead of the successor is done.* The holder has promised that. If it had its turn
//!    by the tree, nobody is ahead of it. If it was handed the lock, the same argument held for
//!    that hand-off.
//! 3. *None of the holder's work is still on its way.* Its member has answered all its earlier
//!    requests, except for writes that only join a queue or hand a lock off, which are not work
//!    under the lock ([`queueing`]). Those and the release carry the session's next numbers,
//!    without a gap. So the holder's other writes are all applied on that member, and the hint
//!    carries the zxid that the member has reached.
//! 4. *The successor sees those writes,* even in local reads, because its member waits for that
//!    zxid.
//!
//! The hand-off gives the successor no lease. Its client still trusts the lock only for as long as
//! its own session's lease lasts. And as with any lock that is built on ZooKeeper, a client that
//! makes a znode with a low number by hand can jump the queue. Only the lock's ACL prevents that.
//!
//! ## When things go wrong
//!
//! - *The release never commits.* The grant stands, since it rests on the promise. The old znode
//!   stays in listings until the client's resent release or the end of its session deletes it.
//! - *The holder's member dies.* Before it sent the hint, there was no hand-off. Afterwards, it is
//!   the case above.
//! - *The successor's member dies, or the successor reconnects.* A client that was told keeps the
//!   lock, and can hand it off only once the tree shows nobody ahead of it. One that was not told
//!   sets its turn watch again, and waits for the tree.
//! - *The hint is lost or dropped.* The successor gets its turn when the release commits.
//! - *The hint is early: it comes before its zxid is applied.* It is kept until then.
//! - *The hint is late, or comes twice.* The successor has its turn or is gone, so nothing happens.
//!   The hint names the czxid, so it cannot reach a later znode at the same path.

mod hand_off;
mod hints;
mod queueing;
#[cfg(test)]
mod tests;
mod waiters;

pub use hand_off::{HandOff, Release, Releaser, hand_off};
pub use hints::{EarlyHints, is_due, recipient};
pub use queueing::{LockWrite, Unanswered};
pub use waiters::{Waiters, work_of_counting};
