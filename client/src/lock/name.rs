//! Turning any key into the name of a lock's znode.

use paddock_proto::path::Contender;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use sha1_smol::Sha1;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@');

/// A longer name is cut to this length, and a hash of the whole key follows.
const MAX_PLAIN_BYTES: usize = 200;

/// Turns any key, such as a user's id, into a name that is one valid part of a lock's path.
///
/// Different keys get different names, and a key gets the same name in every release. Letters,
/// digits and `-_.@` of ASCII stay as they are, and other bytes are percent-encoded. A name that
/// would be longer than 200 bytes is cut there, and gets `~` and the key's SHA-1. A name that would
/// be empty, `.` or `..`, or that would end in ten digits as a contender's does, gets a final `%`.
///
/// ```
/// use paddock_client::lock_name;
///
/// let path = format!("/locks/users/{}", lock_name("../ada lovelace"));
/// assert_eq!(path, "/locks/users/..%2Fada%20lovelace");
/// ```
pub fn lock_name(key: impl AsRef<[u8]>) -> String {
    let key = key.as_ref();
    let mut name = percent_encode(key, ESCAPED).to_string();
    if name.len() > MAX_PLAIN_BYTES {
        name = format!("{}~{}", &name[..MAX_PLAIN_BYTES], Sha1::from(key).digest());
    }
    if matches!(&*name, "" | "." | "..") || Contender::parse(name.as_bytes()).is_some() {
        name.push('%');
    }
    name
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use paddock_proto::path;

    use super::*;

    #[test]
    fn names_never_change() {
        let names = ["ada@example.org", "", "..", "🐎", "a#waiters", "id1234567890"].map(lock_name);
        let expected =
            ["ada@example.org", "%", "..%", "%F0%9F%90%8E", "a%23waiters", "id1234567890%"];
        assert_eq!(names, expected);
        let long = lock_name("a".repeat(1_000_000));
        assert_eq!(long, "a".repeat(200) + "~34aa973cd4c4daa4f61eeb2bdbad27316534016f");
    }

    #[test]
    fn each_key_gets_a_valid_name_of_its_own_that_is_no_contenders() {
        let pairs = (0..=u16::MAX).map(|pair| pair.to_be_bytes().to_vec());
        let singles = (0..=u8::MAX).map(|byte| vec![byte]);
        let runs = (3..400).flat_map(|length| [b'7', b'/', b'.'].map(|byte| vec![byte; length]));
        let mut names = BTreeSet::new();
        for key in pairs.chain(singles).chain(runs) {
            let name = lock_name(&key);
            assert!(path::validate(&format!("/{name}")).is_ok() && !name.contains('/'), "{name}");
            assert!(Contender::parse(name.as_bytes()).is_none(), "{name}");
            assert!(names.insert(name), "{key:?}");
        }
    }
}
