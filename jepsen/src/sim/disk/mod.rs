//! A fake disk that keeps only what has been fsynced.
//!
//! - In any crash, the I/O jobs that were queued run for a random number of further steps, and then
//!   stop.
//! - Half of all crashes are power cuts. Each sector that was not fsynced then survives or not on
//!   its own, which gives torn writes. Creations, renames and removals since the directory's last
//!   fsync are lost.
//! - A failed fsync leaves its sectors readable but never stores them, even if a later fsync
//!   succeeds. Linux does the same.
//!
//! [`device`] is the disk as the nemesis sees it, and [`mount`](mod@mount) as a server sees it. An
//! [`inode`] is one file, and a [`worker`] stands in for an I/O thread.

mod device;
mod inode;
mod mount;
mod worker;

#[cfg(test)]
pub use device::Crash;
pub use device::{FakeDisk, Health, INJECTED_ERROR};
pub use mount::mount;
