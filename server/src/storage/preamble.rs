//! The first bytes of every file that holds records: a magic string, and the format's version.

use std::path::Path;

use super::error::StorageError;
use super::record::FORMAT_VERSION;

const MAGIC: &[u8; 8] = b"paddock\n";

pub const BYTES: usize = MAGIC.len() + size_of::<u32>();

/// The preamble that this build writes.
pub fn current() -> Vec<u8> {
    [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes()].concat()
}

/// Checks that `bytes`, which were read from `path`, begin with a preamble that this build can
/// read.
pub fn check(path: &Path, bytes: &[u8]) -> Result<(), StorageError> {
    let version = bytes.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk);
    match version.map(|version| u32::from_le_bytes(*version)) {
        Some(1..=FORMAT_VERSION) => Ok(()),
        Some(version) => Err(StorageError::UnknownFormat { path: path.into(), version }),
        None => Err(StorageError::damaged(path, "it does not begin as Paddock's files do")),
    }
}
