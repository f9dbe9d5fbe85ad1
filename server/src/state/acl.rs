//! Who may do what to a node. Nothing is inherited: only the node's own list counts.

use std::borrow::{Borrow, Cow};
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashSet;
use ipnet::IpNet;
use paddock_proto::{Acl, ErrorCode, Identity, Permissions};
use sha1::{Digest, Sha1};

/// A longer list is refused, because every request on its node walks it.
const MAX_ENTRIES: usize = 1024;

/// A longer user name is refused, because an `auth` entry copies it into the node's list.
const MAX_USER_BYTES: usize = 1024;

const ENTRY_BYTES: usize = 64;
const FREE_BYTES: usize = 512;

/// The scheme of an identity that passes every check. No list can name it.
pub const SUPER: &str = "super";

/// A valid list of entries.
#[derive(Debug)]
pub struct AccessList {
    entries: Vec<Acl>,
    /// What the entries give to anyone, which settles nearly every check.
    public: Permissions,
    bytes: usize,
}

impl AccessList {
    pub fn entries(&self) -> &[Acl] {
        &self.entries
    }

    /// What a node pays for it. Short lists are nearly always shared, and so are free.
    pub fn cost_bytes(&self) -> usize {
        self.bytes.saturating_sub(FREE_BYTES)
    }

    pub fn is_public(&self) -> bool {
        self.public.overlaps(Permissions::READ)
    }

    /// Passes if one of the identities has any of the permissions.
    pub fn check(&self, identities: &[Identity], wanted: Permissions) -> Result<(), ErrorCode> {
        let grants = |entry: &Acl| {
            entry.permissions.overlaps(wanted)
                && identities.iter().any(|identity| covers(&entry.identity, identity))
        };
        let allowed = self.public.overlaps(wanted)
            || self.entries.iter().any(grants)
            || identities.iter().any(|identity| identity.scheme == SUPER);
        if allowed { Ok(()) } else { Err(ErrorCode::NoAuth) }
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

fn covers(named: &Identity, identity: &Identity) -> bool {
    if named.scheme == "ip" && identity.scheme == "ip" {
        let address = identity.id.parse::<IpAddr>().ok();
        return network(&named.id)
            .zip(address)
            .is_some_and(|(net, address)| net.contains(&address));
    }
    named == identity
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
            "auth" => {
                identities.iter().filter(|own| ["digest", "x509"].contains(&&*own.scheme)).collect()
            }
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

/// Keeps one copy of each distinct list, since most nodes have the same one.
#[derive(Default)]
pub(super) struct Interner {
    lists: HashSet<Interned>,
    /// When there are more lists than this, those that no node uses are dropped.
    prune_above: usize,
}

impl Interner {
    pub fn intern(&mut self, entries: &[Acl]) -> Arc<AccessList> {
        if let Some(Interned(list)) = self.lists.get(entries) {
            return list.clone();
        }
        if self.lists.len() > self.prune_above {
            self.lists.retain(|Interned(list)| Arc::strong_count(list) > 1);
            self.prune_above = 2 * self.lists.len();
        }
        let for_anyone = entries.iter().filter(|entry| entry.identity.scheme == "world");
        let public = for_anyone.fold(Permissions(0), |all, entry| all | entry.permissions);
        let bytes = entries.iter().map(|entry| ENTRY_BYTES + entry.identity.id.len()).sum();
        let list = Arc::new(AccessList { entries: entries.to_vec(), public, bytes });
        self.lists.insert(Interned(list.clone()));
        list
    }
}

/// Compares and hashes as its entries do.
struct Interned(Arc<AccessList>);

impl Borrow<[Acl]> for Interned {
    fn borrow(&self) -> &[Acl] {
        self.0.entries()
    }
}

impl Hash for Interned {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.entries().hash(hasher);
    }
}

impl PartialEq for Interned {
    fn eq(&self, other: &Self) -> bool {
        self.0.entries() == other.0.entries()
    }
}

impl Eq for Interned {}
