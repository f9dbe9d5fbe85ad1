//! Short ways to write the commonest requests, for a [`RawClient`](crate::RawClient).

use paddock_proto::Acl;
use paddock_proto::request::{ANY_VERSION, Create, CreateFlags, Lookup, SetData, Versioned, Write};

/// Creates a znode with null data and an open ACL.
pub fn create(path: &str, flags: CreateFlags) -> Write<'_> {
    Write::Create(Create { path: path.into(), data: None, acl: Acl::open(), flags })
}

/// Creates a znode with `data` and an open ACL.
pub fn create_with_data<'a>(path: &'a str, data: &'a [u8], flags: CreateFlags) -> Write<'a> {
    Write::Create(Create { path: path.into(), data: Some(data), acl: Acl::open(), flags })
}

/// Sets a znode's data, whatever its version.
pub fn set<'a>(path: &'a str, data: &'a [u8]) -> Write<'a> {
    Write::SetData(SetData { path: path.into(), data: Some(data), version: ANY_VERSION })
}

/// Deletes a znode, whatever its version.
pub fn delete(path: &str) -> Write<'_> {
    Write::Delete(Versioned { path: path.into(), version: ANY_VERSION })
}

/// The body of a read that sets no watch, as in `Read::GetData(lookup("/a"))`.
pub fn lookup(path: &str) -> Lookup<'_> {
    Lookup { path: path.into(), watch: false }
}

/// The body of a read that sets a watch, as in `Read::Exists(watching("/a"))`.
pub fn watching(path: &str) -> Lookup<'_> {
    Lookup { path: path.into(), watch: true }
}
