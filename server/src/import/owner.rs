//! Converts the `ephemeralOwner` of ZooKeeper's stored stat, which also marks containers and TTL
//! znodes.

use paddock_proto::SessionId;

use crate::state::Kind;

/// The owner of every container.
const CONTAINER: u64 = 1 << 63;
/// The owner of a TTL znode is this mark, with the time to live in the bits of [`TTL_MASK`].
const TTL_MARK: u64 = 0xff << 56;
const TTL_MASK: u64 = (1 << 40) - 1;

pub fn to_kind(owner: u64) -> Kind {
    match owner {
        0 => Kind::Persistent,
        CONTAINER => Kind::Container,
        _ if owner & !TTL_MASK == TTL_MARK => Kind::Ttl { millis: (owner & TTL_MASK) as i64 },
        _ => Kind::Ephemeral(SessionId(owner)),
    }
}

pub fn from_kind(kind: Kind) -> u64 {
    match kind {
        Kind::Persistent => 0,
        Kind::Container | Kind::ImplicitParent | Kind::UnfairQueue => CONTAINER,
        Kind::Ttl { millis } => TTL_MARK | millis as u64,
        Kind::Ephemeral(SessionId(owner)) => owner,
    }
}
