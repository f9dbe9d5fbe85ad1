//! The forms of identity under each authentication scheme.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use paddock_proto::Identity;
use sha1::{Digest, Sha1};

/// The scheme of an identity that passes every check. No list can name it.
pub const SUPER: &str = "super";

/// The scheme that marks a session whose client ends with its member. It grants nothing, and no
/// list can name it.
pub const EMBEDDED: &str = "embedded";

/// A longer user name is refused, because an `auth` entry copies the name into a znode's list.
const MAX_USER_BYTES: usize = 1024;

/// Whether a client may name this identity in a znode's list.
pub fn is_storable(Identity { scheme, id }: &Identity) -> bool {
    match scheme.as_str() {
        "world" => id == "anyone",
        // The form is `user:hash`. ZooKeeper checks it with Java's split, which ignores trailing
        // colons.
        "digest" => id.trim_end_matches(':').split(':').count() == 2,
        "ip" => parse_network(id).is_some(),
        "x509" => id.contains('='),
        _ => false,
    }
}

/// The identity that a `digest` credential, `user:password`, proves. No password is wrong: another
/// password just proves another identity. Returns `None` if the user name is too long.
pub fn digest_identity(secret: &[u8]) -> Option<Identity> {
    let user_bytes = secret.iter().position(|&byte| byte == b':').unwrap_or(secret.len());
    if user_bytes > MAX_USER_BYTES {
        return None;
    }
    let user = String::from_utf8_lossy(&secret[..user_bytes]);
    let hash = BASE64_STANDARD.encode(Sha1::digest(secret));
    Some(Identity::new("digest", format!("{user}:{hash}")))
}

/// The identity without the hash of its password, if it has one.
pub fn without_hash(identity: &Identity) -> Identity {
    Identity::new(&identity.scheme, digest_user(identity).unwrap_or(&identity.id))
}

/// The user name in a `digest` identity.
pub(super) fn digest_user(identity: &Identity) -> Option<&str> {
    let (user, _hash) = identity.id.split_once(':')?;
    (identity.scheme == "digest").then_some(user)
}

/// Reads the id of an `ip` entry, which is `address` or `address/bits`.
pub(super) fn parse_network(id: &str) -> Option<IpNet> {
    id.parse().ok().or_else(|| id.parse::<IpAddr>().ok().map(IpNet::from))
}
