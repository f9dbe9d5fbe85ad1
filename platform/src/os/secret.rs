//! Reads a key file that the other end of a connection has named.

use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::{fs, io};

use rustix::fs::OFlags;

/// Reads the first `N` bytes of a file whose path came from someone who is not yet trusted.
///
/// The call blocks, as any read of a file does. It refuses a symbolic link at the end of the path,
/// and does not wait for a writer if the path names a pipe.
pub fn read_secret<const N: usize>(path: &Path) -> io::Result<[u8; N]> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = fs::OpenOptions::new().read(true).custom_flags(flags.bits() as i32).open(path)?;
    let mut secret = [0; N];
    file.read_exact_at(&mut secret, 0)?;
    Ok(secret)
}
