//! Turns the ACL in a client's request into the entries to store.

use std::borrow::Cow;

use foldhash::HashSet;
use paddock_proto::{Acl, ErrorCode, Identity};

use super::list::entry_bytes;
use super::schemes::is_storable;

/// A list with more entries is refused, which bounds the cost of checking one.
const MAX_ENTRIES: usize = 1024;

/// Validates a list, replaces each `auth` entry with the client's `identities`, and drops repeats.
pub fn resolve<'a>(
    requested: &'a [Acl],
    identities: &[Identity],
) -> Result<Cow<'a, [Acl]>, ErrorCode> {
    // Nearly every list has one plain entry, and needs no copy.
    if let [only] = requested
        && is_storable(&only.identity)
    {
        return Ok(requested.into());
    }
    let mut entries = Vec::new();
    let mut seen = HashSet::default();
    let mut count_with_repeats = 0;
    for Acl { permissions, identity } in requested {
        let named = match identity.scheme.as_str() {
            "auth" => named_by_auth(identities).collect(),
            _ if is_storable(identity) => vec![identity],
            _ => return Err(ErrorCode::InvalidAcl),
        };
        count_with_repeats += named.len();
        if named.is_empty() || count_with_repeats > MAX_ENTRIES {
            return Err(ErrorCode::InvalidAcl);
        }
        for identity in named {
            if seen.insert((permissions, identity)) {
                entries.push(Acl { permissions: *permissions, identity: identity.clone() });
            }
        }
    }
    if entries.is_empty() { Err(ErrorCode::InvalidAcl) } else { Ok(entries.into()) }
}

/// The size of the entries that a list's `auth` entries stand for, found without making them.
pub fn auth_bytes(requested: &[Acl], identities: &[Identity]) -> usize {
    match requested.iter().filter(|entry| entry.identity.scheme == "auth").count() {
        0 => 0,
        count => count * named_by_auth(identities).map(entry_bytes).sum::<usize>(),
    }
}

/// An `auth` entry stands for the identities that the client has proved, and so not for its
/// address.
fn named_by_auth(identities: &[Identity]) -> impl Iterator<Item = &Identity> {
    identities.iter().filter(|own| matches!(own.scheme.as_str(), "digest" | "x509"))
}
