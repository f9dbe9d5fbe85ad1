//! Who may do what to a node. Nothing is inherited: only the node's own list counts.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashSet;
use ipnet::IpNet;
use paddock_proto::{Acl, ErrorCode, Identity, Permissions};
use sha1::{Digest, Sha1};

/// A longer list is refused, which bounds the cost of checking one.
const MAX_ENTRIES: usize = 1024;

/// A longer user name is refused, because an `auth` entry copies it into the node's list.
const MAX_USER_BYTES: usize = 1024;

const ENTRY_BYTES: usize = 64;
const FREE_BYTES: usize = 512;

/// The scheme of an identity that passes every check. No list can name it.
pub const SUPER: &str = "super";

/// A valid list of entries, indexed so that a check need not compare each with each identity.
#[derive(Debug)]
pub struct AccessList {
    entries: Vec<Acl>,
    /// What the entries give to anyone, which settles nearly every check.
    public: Permissions,
    /// For each user or certificate, the index of an entry that names it and all that the list gives
    /// it. Sorted by [`compare`].
    named: Box<[(u32, Permissions)]>,
    /// The `ip` entries, parsed.
    networks: Box<[(IpNet, Permissions)]>,
    bytes: usize,
}

impl AccessList {
    pub(super) fn new(entries: &[Acl]) -> Self {
        let mut public = Permissions(0);
        let mut named = Vec::new();
        let mut networks = Vec::new();
        for (index, Acl { permissions, identity }) in (0u32..).zip(entries) {
            match identity.scheme.as_str() {
                "world" => public = public | *permissions,
                "ip" => networks.extend(network(&identity.id).map(|net| (net, *permissions))),
                _ => named.push((index, *permissions)),
            }
        }
        let identity = |index: u32| &entries[index as usize].identity;
        named.sort_unstable_by(|(a, _), (b, _)| compare(identity(*a), identity(*b)));
        named.dedup_by(|(later, more), (first, all)| {
            let is_repeat = identity(*later) == identity(*first);
            if is_repeat {
                *all = *all | *more;
            }
            is_repeat
        });
        Self {
            entries: entries.to_vec(),
            public,
            named: named.into(),
            networks: networks.into(),
            bytes: entries.iter().map(|entry| entry_bytes(&entry.identity)).sum(),
        }
    }

    pub fn entries(&self) -> &[Acl] {
        &self.entries
    }

    /// What a node pays for it. Short lists are nearly always shared, and so are free.
    pub fn cost_bytes(&self) -> usize {
        self.bytes.saturating_sub(FREE_BYTES)
    }

    #[inline]
    pub fn is_public(&self) -> bool {
        self.allows_anyone(Permissions::READ)
    }

    #[inline]
    pub(super) fn allows_anyone(&self, wanted: Permissions) -> bool {
        self.public.overlaps(wanted)
    }

    /// Passes if one of the identities has any of the permissions. A request that can make many checks
    /// goes through an [`AclCache`](super::AclCache).
    pub fn check(&self, identities: &[Identity], wanted: Permissions) -> Result<(), ErrorCode> {
        let is_allowed = self.allows_anyone(wanted) || self.granted_to(identities).overlaps(wanted);
        if is_allowed { Ok(()) } else { Err(ErrorCode::NoAuth) }
    }

    /// All that a client with these identities may do.
    pub(super) fn granted_to(&self, identities: &[Identity]) -> Permissions {
        let granted = identities.iter().map(|identity| match identity.scheme.as_str() {
            SUPER => Permissions::ALL,
            "ip" => self.granted_to_address(&identity.id),
            _ => self.granted_by_name(identity),
        });
        granted.fold(self.public, |all, more| all | more)
    }

    fn granted_by_name(&self, identity: &Identity) -> Permissions {
        let named = |index: u32| &self.entries[index as usize].identity;
        let found = self.named.binary_search_by(|(index, _)| compare(named(*index), identity));
        found.map_or(Permissions(0), |position| self.named[position].1)
    }

    fn granted_to_address(&self, address: &str) -> Permissions {
        if self.networks.is_empty() {
            return Permissions(0);
        }
        let Ok(address) = address.parse::<IpAddr>() else { return Permissions(0) };
        let covering = self.networks.iter().filter(|(network, _)| network.contains(&address));
        covering.fold(Permissions(0), |all, (_, more)| all | *more)
    }

    /// The entries without their password hashes, for a reader who may not change them.
    pub fn redacted(&self) -> Vec<Acl> {
        let mut entries = self.entries.clone();
        for Acl { identity, .. } in &mut entries {
            if let ("digest", Some((user, _))) = (&*identity.scheme, identity.id.split_once(':')) {
                identity.id = format!("{user}:x");
            }
        }
        entries
    }
}

#[cfg(test)]
thread_local! {
    /// Counts the calls of [`compare`], so that tests can bound work without a clock.
    pub(super) static COMPARISONS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

fn compare(a: &Identity, b: &Identity) -> Ordering {
    #[cfg(test)]
    COMPARISONS.set(COMPARISONS.get() + 1);
    (&a.id, &a.scheme).cmp(&(&b.id, &b.scheme))
}

/// Reads `address` or `address/bits`.
fn network(id: &str) -> Option<IpNet> {
    id.parse().ok().or_else(|| id.parse::<IpAddr>().ok().map(IpNet::from))
}

/// An identity without its password's hash.
pub fn without_hash(identity: &Identity) -> Identity {
    let user = identity.id.split_once(':').filter(|_| identity.scheme == "digest");
    Identity::new(&identity.scheme, user.map_or(&*identity.id, |(user, _)| user))
}

/// The identity that a `digest` credential proves. A wrong password is just another identity.
pub fn digest_identity(secret: &[u8]) -> Option<Identity> {
    let user = secret.split(|&byte| byte == b':').next().filter(|u| u.len() <= MAX_USER_BYTES)?;
    let hash = BASE64_STANDARD.encode(Sha1::digest(secret));
    Some(Identity::new("digest", format!("{}:{hash}", String::from_utf8_lossy(user))))
}

/// The size of the entries that a list's `auth` entries stand for, found without making them.
pub(super) fn auth_bytes(requested: &[Acl], identities: &[Identity]) -> usize {
    match requested.iter().filter(|entry| entry.identity.scheme == "auth").count() {
        0 => 0,
        count => count * named_by_auth(identities).map(entry_bytes).sum::<usize>(),
    }
}

fn named_by_auth(identities: &[Identity]) -> impl Iterator<Item = &Identity> {
    identities.iter().filter(|own| ["digest", "x509"].contains(&&*own.scheme))
}

fn entry_bytes(identity: &Identity) -> usize {
    ENTRY_BYTES + identity.id.len()
}

/// Validates a client's list, expands `auth` into the client's identities and drops repeats.
pub(super) fn resolve<'a>(
    requested: &'a [Acl],
    identities: &[Identity],
) -> Result<Cow<'a, [Acl]>, ErrorCode> {
    if let [only] = requested
        && is_storable(&only.identity)
    {
        return Ok(requested.into());
    }
    let (mut entries, mut seen, mut considered) = (Vec::new(), HashSet::default(), 0);
    for Acl { permissions, identity } in requested {
        let named: Vec<_> = match identity.scheme.as_str() {
            "auth" => named_by_auth(identities).collect(),
            _ => Vec::from_iter(is_storable(identity).then_some(identity)),
        };
        considered += named.len();
        if named.is_empty() || considered > MAX_ENTRIES {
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

pub fn is_storable(Identity { scheme, id }: &Identity) -> bool {
    match scheme.as_str() {
        "world" => id == "anyone",
        "digest" => id.trim_end_matches(':').split(':').count() == 2,
        "ip" => network(id).is_some(),
        "x509" => id.contains('='),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    /// The rule of release 0.1.0, which the index must not change.
    fn covers(named: &Identity, identity: &Identity) -> bool {
        if named.scheme == "ip" && identity.scheme == "ip" {
            let pair = network(&named.id).zip(identity.id.parse::<IpAddr>().ok());
            return pair.is_some_and(|(network, address)| network.contains(&address));
        }
        named == identity
    }

    fn identity() -> impl Strategy<Value = Identity> {
        let schemes =
            select(&["digest", "digest", "ip", "ip", "ip", "x509", "sasl", "world", SUPER]);
        let ids = select(&["a:1", "b:1", "10.0.0.1", "10.0.0.2", "10.0.0.0/31", "::1", "::/0"]);
        (schemes, ids).prop_map(|(scheme, id)| Identity::new(scheme, id))
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_index_grants_what_a_search_of_every_entry_does(
            entries in vec((identity(), 0..32), 0..12),
            identities in vec(identity(), 0..4),
        ) {
            let entry = |(identity, bits)| Acl { permissions: Permissions(bits), identity };
            let entries = Vec::from_iter(entries.into_iter().map(entry));
            let list = AccessList::new(&entries);
            for wanted in [1, 2, 4, 8, 16, 17].map(Permissions) {
                let grants = |Acl { permissions, identity: named }: &Acl| {
                    permissions.overlaps(wanted)
                        && (named.scheme == "world" || identities.iter().any(|own| covers(named, own)))
                };
                let is_super = identities.iter().any(|own| own.scheme == SUPER);
                let expected = is_super || entries.iter().any(grants);
                prop_assert_eq!(list.check(&identities, wanted).is_ok(), expected);
            }
        }
    }
}
