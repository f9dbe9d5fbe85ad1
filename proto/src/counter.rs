//! How a node holds a counter: as decimal text, so that any client can read and set it.

/// Longer data is not looked at, or a small request could cost every member a scan of a megabyte.
const MAX_BYTES: usize = 64;

/// The number in a node's data, if it is one. Blank data stands for zero.
pub fn parse(data: &[u8]) -> Option<i64> {
    if data.len() > MAX_BYTES {
        return None;
    }
    match data.trim_ascii() {
        b"" => Some(0),
        digits => str::from_utf8(digits).ok()?.parse().ok(),
    }
}
