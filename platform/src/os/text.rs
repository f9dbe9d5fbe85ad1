//! Small text files, such as settings, keys and credentials.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The limit keeps a wrong path, such as that of a device or a snapshot, from filling the memory.
const MAX_BYTES: u64 = 4 << 20;

/// Reads a file as UTF-8, unless a byte-order mark names another encoding.
///
/// # Errors
/// Fails if the file cannot be read, or is longer than 4 MiB.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is longer than 4 MiB"));
    }
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into_owned())
}
