//! Small text files, such as settings, keys and credentials.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_BYTES: u64 = 4 << 20;

/// Reads a file in UTF-8, or in what its byte-order mark says. One over 4 MiB is refused.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is longer than 4 MiB"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
