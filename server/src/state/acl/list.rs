//! A stored ACL, and what it grants to a set of identities.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use ipnet::IpNet;
use paddock_proto::{Acl, ErrorCode, Identity, Permissions};

use super::schemes::{SUPER, digest_user, parse_network};

/// What an entry counts for on top of its identity's length.
const ENTRY_BYTES: usize = 64;

/// A list up to this size costs a znode nothing, because short lists are nearly always shared.
const FREE_BYTES: usize = 512;

const NO_PERMISSIONS: Permissions = Permissions(0);

/// A list of entries, indexed so that a check need not compare every entry with every identity.
#[derive(Debug)]
pub struct AccessList {
    entries: Vec<Acl>,
    /// What the list grants to anyone. This alone decides nearly every check.
    public: Permissions,
    /// One entry for each user or certificate, under its [`Lookup::Name`].
    named: HashTable<Named>,
    /// The `ip` entries, parsed.
    networks: Box<[(IpNet, Permissions)]>,
    /// The sum of [`entry_bytes`] over the entries.
    bytes: usize,
}

/// What a list grants to one user or certificate.
#[derive(Debug)]
struct Named {
    hash: u64,
    /// The index of an entry that names the identity.
    index: u32,
    permissions: Permissions,
}

/// How to find one of a client's identities in any list. Identities can be long, so a request that
/// meets many lists works this out once.
#[derive(Clone, Copy)]
pub(super) enum Lookup {
    Super,
    Address(Option<IpAddr>),
    /// The identity's hash.
    Name(u64),
}

impl Lookup {
    pub fn of(identity: &Identity) -> Self {
        match identity.scheme.as_str() {
            SUPER => Self::Super,
            "ip" => Self::Address(identity.id.parse().ok()),
            _ => Self::Name(hash(identity)),
        }
    }
}

impl AccessList {
    pub(super) fn new(entries: &[Acl]) -> Self {
        let mut public = NO_PERMISSIONS;
        let mut named = HashTable::<Named>::new();
        let mut networks = Vec::new();
        for (index, Acl { permissions, identity }) in (0u32..).zip(entries) {
            match identity.scheme.as_str() {
                "world" => public = public | *permissions,
                "ip" => {
                    // An import keeps entries that do not parse. They match nobody.
                    if let Some(network) = parse_network(&identity.id) {
                        networks.push((network, *permissions));
                    }
                }
                _ => {
                    let hash = hash(identity);
                    let is_repeat = |named: &Named| named.is(hash, identity, entries);
                    let first = Named { hash, index, permissions: NO_PERMISSIONS };
                    let entry = named.entry(hash, is_repeat, |named| named.hash);
                    let named = entry.or_insert(first).into_mut();
                    named.permissions = named.permissions | *permissions;
                }
            }
        }
        Self {
            entries: entries.to_vec(),
            public,
            named,
            networks: networks.into(),
            bytes: entries.iter().map(|entry| entry_bytes(&entry.identity)).sum(),
        }
    }

    pub fn entries(&self) -> &[Acl] {
        &self.entries
    }

    /// What the list adds to the size of each znode that has it.
    pub fn cost_bytes(&self) -> usize {
        self.bytes.saturating_sub(FREE_BYTES)
    }

    /// About how much memory the list takes.
    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.bytes + self.named.allocation_size() + size_of_val(&*self.networks)
    }

    /// Whether anyone may read the znode.
    #[inline]
    pub fn is_public(&self) -> bool {
        self.allows_anyone(Permissions::READ)
    }

    #[inline]
    pub(super) fn allows_anyone(&self, wanted: Permissions) -> bool {
        self.public.overlaps(wanted)
    }

    /// Passes if any of the identities has any of the `wanted` permissions. A request that may make
    /// many checks should go through an `AclCache` instead.
    pub fn check(&self, identities: &[Identity], wanted: Permissions) -> Result<(), ErrorCode> {
        let is_allowed = self.allows_anyone(wanted) || self.granted_to(identities).overlaps(wanted);
        if is_allowed { Ok(()) } else { Err(ErrorCode::NoAuth) }
    }

    /// All that a client with these identities may do.
    pub(super) fn granted_to(&self, identities: &[Identity]) -> Permissions {
        self.granted_by_lookups(identities.iter().map(|identity| (identity, Lookup::of(identity))))
    }

    pub(super) fn granted_by_lookups<'a>(
        &self,
        identities: impl Iterator<Item = (&'a Identity, Lookup)>,
    ) -> Permissions {
        let mut granted = self.public;
        for (identity, lookup) in identities {
            let more = match lookup {
                Lookup::Super => Permissions::ALL,
                Lookup::Address(None) => NO_PERMISSIONS,
                Lookup::Address(Some(address)) => self.granted_to_address(address),
                Lookup::Name(hash) => {
                    // Comparing two long names is worth while only if the entry grants more.
                    let missing = Permissions(Permissions::ALL.0 & !granted.0);
                    let is_match = |named: &Named| {
                        named.permissions.overlaps(missing)
                            && named.is(hash, identity, &self.entries)
                    };
                    self.named
                        .find(hash, is_match)
                        .map_or(NO_PERMISSIONS, |named| named.permissions)
                }
            };
            granted = granted | more;
        }
        granted
    }

    fn granted_to_address(&self, address: IpAddr) -> Permissions {
        let covering = self.networks.iter().filter(|(network, _)| network.contains(&address));
        covering.fold(NO_PERMISSIONS, |all, (_, more)| all | *more)
    }

    /// The entries with their password hashes hidden, for a reader who may not change the list.
    pub fn redacted(&self) -> Vec<Acl> {
        let mut entries = self.entries.clone();
        for Acl { identity, .. } in &mut entries {
            if let Some(user) = digest_user(identity) {
                identity.id = format!("{user}:x");
            }
        }
        entries
    }
}

#[cfg(test)]
thread_local! {
    /// Counts the comparisons of identities, so that tests can bound work without a clock.
    pub static COMPARISONS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

impl Named {
    fn is(&self, hash: u64, identity: &Identity, entries: &[Acl]) -> bool {
        if self.hash != hash {
            return false;
        }
        #[cfg(test)]
        COMPARISONS.set(COMPARISONS.get() + 1);
        entries[self.index as usize].identity == *identity
    }
}

/// All lists share one key. It is random, so that nobody can choose names that collide.
fn hash(identity: &Identity) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(identity)
}

/// What an entry with this identity counts for towards the limits on size.
pub(super) fn entry_bytes(identity: &Identity) -> usize {
    ENTRY_BYTES + identity.id.len()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The rule of release 0.1.0, which the index must not change.
    fn covers(named: &Identity, identity: &Identity) -> bool {
        if named.scheme == "ip" && identity.scheme == "ip" {
            let pair = parse_network(&named.id).zip(identity.id.parse::<IpAddr>().ok());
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
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(2181),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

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
