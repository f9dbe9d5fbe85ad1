//! How a node holds a counter: as decimal text, so that any client can read and set it.

/// Longer data is never a number. Otherwise a small request could make every member scan a
/// megabyte.
const MAX_BYTES: usize = 64;

/// Reads the number in a node's data, if the data is a number. Blank data stands for zero.
pub fn parse(data: &[u8]) -> Option<i64> {
    if data.len() > MAX_BYTES {
        return None;
    }
    match data.trim_ascii() {
        b"" => Some(0),
        digits => str::from_utf8(digits).ok()?.parse().ok(),
    }
}
