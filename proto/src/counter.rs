//! How a node holds a counter: as decimal text, so that any client can read and set it.

/// The number in a node's data, if it is one. Blank data stands for zero.
pub fn parse(data: &[u8]) -> Option<i64> {
    match data.trim_ascii() {
        b"" => Some(0),
        digits => str::from_utf8(digits).ok()?.parse().ok(),
    }
}
