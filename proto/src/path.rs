//! Node paths, and the names that make a node a contender for a lock.

/// The longest path, in bytes.
pub const MAX_BYTES: usize = 16_384;

/// The most segments in a path.
pub const MAX_DEPTH: usize = 512;

/// How many digits a sequential node's name ends in.
pub const SEQUENCE_DIGITS: usize = 10;

/// Why a string is not a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PathError {
    #[error("it must start with a slash")]
    NotAbsolute,
    #[error("it has a trailing or doubled slash")]
    EmptySegment,
    #[error("it has a `.` or `..` segment")]
    RelativeSegment,
    #[error("it holds {0:?}, which ZooKeeper's paths may not")]
    BannedCharacter(char),
    #[error("it is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("it has more than {MAX_DEPTH} segments")]
    TooDeep,
}

/// Checks a path against ZooKeeper's rules and Paddock's limits.
pub fn validate(path: &str) -> Result<(), PathError> {
    if path.len() > MAX_BYTES {
        return Err(PathError::TooLong);
    }
    let segments = path.strip_prefix('/').ok_or(PathError::NotAbsolute)?;
    if segments.is_empty() {
        return Ok(());
    }
    for (depth, segment) in segments.as_bytes().split(|&byte| byte == b'/').enumerate() {
        match segment {
            b"" => return Err(PathError::EmptySegment),
            b"." | b".." => return Err(PathError::RelativeSegment),
            _ if depth == MAX_DEPTH => return Err(PathError::TooDeep),
            _ => {}
        }
    }
    // Nearly every path is printable ASCII. The fold has no early exit, which lets the compiler
    // check many bytes at a time.
    if path.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~')) {
        return Ok(());
    }
    match path.chars().find(|character| is_banned(*character)) {
        Some(banned) => Err(PathError::BannedCharacter(banned)),
        None => Ok(()),
    }
}

/// ZooKeeper bans control characters, the private use area, and everything from U+FFF0 up.
fn is_banned(character: char) -> bool {
    matches!(character, '\0'..='\u{1f}' | '\u{7f}'..='\u{9f}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
}

/// Splits a path at its last slash, into the parent's path and the name.
pub fn split(path: &str) -> Option<(&str, &str)> {
    let slash = path.bytes().rposition(|byte| byte == b'/')?;
    Some((if slash == 0 { "/" } else { &path[..slash] }, &path[slash + 1..]))
}

/// The last part of a path.
pub fn name(path: &str) -> &str {
    split(path).map_or(path, |(_, name)| name)
}

/// The path of the child `name` of `parent`.
pub fn join(parent: &str, name: &str) -> String {
    [parent.strip_suffix('/').unwrap_or(parent), "/", name].concat()
}

/// The path itself, then its parent, and so on up to the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| match *path {
        "/" => None,
        path => split(path).map(|(parent, _)| parent),
    })
}

/// A place in a lock's queue. Any node whose name ends in ten digits has one, whoever made the
/// node. [`crate::lock_queue`] says which contenders hold the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contender {
    /// The number that the digits spell. Lower numbers go first.
    pub number: u64,
    /// Whether the name is that of a reader, as Curator or kazoo names one.
    pub shared: bool,
}

impl Contender {
    /// Finds the place of a node from its name or its whole path.
    pub fn parse(name: &[u8]) -> Option<Self> {
        let (prefix, digits) = name.split_last_chunk::<SEQUENCE_DIGITS>()?;
        let number = digits.iter().try_fold(0, |number, digit| {
            digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0'))
        })?;
        let shared = prefix.ends_with(b"__READ__") || prefix.ends_with(b"__rlock__");
        Some(Self { number, shared })
    }
}

/// The part of a contender's name that says how many permits its semaphore has.
pub fn permits_marker(permits: u32) -> String {
    format!("permits{permits}-")
}

/// Reads the number in a name's [`permits_marker`]. A name without a marker stands for one permit.
pub fn permits_in(name: &str) -> u32 {
    stated_permits(name).unwrap_or(1)
}

pub(crate) fn stated_permits(name: &str) -> Option<u32> {
    let digits = name.rsplit_once("permits").and_then(|(_, rest)| rest.split_once('-'));
    digits.and_then(|(digits, _)| digits.parse().ok())
}
