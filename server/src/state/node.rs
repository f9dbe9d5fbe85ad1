//! One node of the tree, laid out to be small: a million of them is a normal load.

use std::sync::Arc;

use paddock_proto::{SessionId, Zxid, path};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_bytes::Bytes;
use triomphe::ThinArc;

use super::acl::AccessList;

/// Where a node is stored. Ids are reused and differ between members, so no rule may depend on one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    pub const ROOT: Self = Self(0);
    pub const MAX: Self = Self(u32::MAX);
    /// No tree within the highest limit on its size has this many nodes.
    pub const LIMIT: Self = Self(1 << 28);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Persistent,
    Ephemeral(SessionId),
    /// Swept once it has had a child and has none.
    Container,
    /// Swept once it has no children and its data has not been set for this long.
    Ttl {
        millis: i64,
    },
    /// A missing parent that Paddock made by itself. It is swept like a container, unless someone
    /// shows that they want it: see `implicit_parents`.
    ImplicitParent,
}

/// The stored part of a node's stat.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Meta {
    pub kind: Kind,
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub aversion: i32,
    /// How many children were ever created, and so the next sequence number.
    pub children_created: u64,
}

impl Meta {
    pub fn new(kind: Kind, zxid: Zxid, time_ms: i64) -> Self {
        let (czxid, mzxid, pzxid) = (zxid, zxid, zxid);
        Self { kind, czxid, mzxid, pzxid, ctime: time_ms, mtime: time_ms, ..Self::default() }
    }

    /// Makes an implicit parent persistent, and leaves any other kind alone.
    pub(super) fn keep_if_implicit(&mut self) {
        if self.kind == Kind::ImplicitParent {
            self.kind = Kind::Persistent;
        }
    }
}

#[derive(Clone)]
pub struct Node {
    pub parent: NodeId,
    pub meta: Meta,
    pub acl: Arc<AccessList>,
    // The fields of its `Contents`, which pack better here.
    bytes: ThinArc<(), u8>,
    name_len: u16,
    has_data: bool,
}

/// A node's name and data.
pub struct Contents {
    /// The name and then the data, in one allocation.
    bytes: ThinArc<(), u8>,
    name_len: u16,
    /// Null data differs from empty data.
    has_data: bool,
}

const _: () = assert!(path::MAX_BYTES <= u16::MAX as usize);

impl Node {
    pub(super) fn new(
        parent: NodeId,
        contents: Contents,
        acl: Arc<AccessList>,
        meta: Meta,
    ) -> Self {
        let Contents { bytes, name_len, has_data } = contents;
        Self { parent, meta, acl, bytes, name_len, has_data }
    }

    pub(super) fn contents(&self) -> Contents {
        Contents { bytes: self.bytes.clone(), name_len: self.name_len, has_data: self.has_data }
    }

    pub fn name(&self) -> &[u8] {
        &self.bytes.slice[..self.name_len.into()]
    }

    pub fn data(&self) -> Option<&[u8]> {
        self.has_data.then(|| &self.bytes.slice[self.name_len.into()..])
    }

    pub(super) fn set_data(&mut self, data: Option<&[u8]>) {
        self.has_data = data.is_some();
        let data = data.unwrap_or_default();
        let name_len = usize::from(self.name_len);
        let overwritten = self.bytes.with_arc_mut(|bytes| {
            let room = &mut triomphe::Arc::get_mut(bytes)?.slice_mut()[name_len..];
            (room.len() == data.len()).then(|| room.copy_from_slice(data))
        });
        if overwritten.is_none() {
            self.bytes = join(self.name(), data);
        }
    }

    /// Whether this is the node that `session` created at `czxid`, and not a later one at its path.
    pub fn is_owned(&self, session: SessionId, czxid: Zxid) -> bool {
        self.meta.kind == Kind::Ephemeral(session) && self.meta.czxid == czxid
    }
}

impl Contents {
    pub(super) fn new(name: &[u8], data: Option<&[u8]>) -> Self {
        let bytes = join(name, data.unwrap_or_default());
        Self { bytes, name_len: name.len() as u16, has_data: data.is_some() }
    }
}

impl Serialize for Contents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (name, data) = self.bytes.slice.split_at(self.name_len.into());
        (Bytes::new(name), self.has_data.then(|| Bytes::new(data))).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Contents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (name, data) = <(&[u8], Option<&[u8]>)>::deserialize(deserializer)?;
        if name.len() > path::MAX_BYTES {
            return Err(de::Error::custom("a node's name is too long"));
        }
        Ok(Self::new(name, data))
    }
}

fn join(name: &[u8], data: &[u8]) -> ThinArc<(), u8> {
    ThinArc::from_header_and_slice((), &[name, data].concat())
}
