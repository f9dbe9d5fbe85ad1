//! A member's files: its identity, its write-ahead log (WAL) and its snapshot.
//!
//! This layer knows bytes, checksums and the order of fsyncs, and nothing of Raft or the tree. It
//! makes two promises. Whatever it has reported as durable survives a crash. And it repairs only
//! what a crash can leave behind: corruption is reported with the file's name, and the file is not
//! changed.
//!
//! There are two kinds of file, and both are made of checksummed [`record`]s:
//!
//! - An [`immutable`] file is written under a temporary name, fsynced and then renamed. A crash
//!   leaves either the old file or the new one, so any flaw is corruption.
//! - The [`wal`] is appended to in place, in [`segment`]s. A crash can leave a torn write at its
//!   end, which [`recovery`] tells from corruption.
//!
//! [`DataDir`] owns the locked directories. Its [`identity`] file ties them to one member, and
//! [`incarnation`]s reveal a directory that has been replaced by an old copy of itself.
//! `docs/formats.md` describes the bytes.
//!
//! Nothing here blocks a runtime thread, not even in a drop. Async code holds an [`AsyncDir`] and
//! [`OpenFile`]s, and only a job on an I/O thread gets a [`BlockingDir`] and [`BlockingFile`]s.

mod async_dir;
mod blocking_dir;
mod data_dir;
mod error;
mod file;
mod folder;
mod fsync_timer;
mod identity;
mod immutable;
mod incarnation;
mod layout;
mod ownership;
mod preamble;
mod record;
mod recovery;
mod segment;
mod segments;
mod start_marker;
#[cfg(test)]
mod tests;
mod threads;
mod voters;
mod wal;

pub use async_dir::{AsyncDir, DiskUse};
pub use blocking_dir::BlockingDir;
pub use data_dir::DataDir;
pub use error::{Doing, StorageError, is_out_of_room};
pub use file::{BlockingFile, OpenFile};
pub use fsync_timer::FsyncTimer;
pub use identity::{Disqualification, MemberId};
pub use immutable::{ImmutableReader, ImmutableWriter};
pub use incarnation::{Incarnations, Watermark};
pub use layout::{BOOTSTRAP_SNAPSHOT, PEER_KEY, SNAPSHOT};
pub use segment::Position;
pub use threads::on_own_thread;
pub use wal::{Wal, WalThreads};
