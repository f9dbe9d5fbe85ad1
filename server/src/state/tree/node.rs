//! One znode. The layout is compact, because a million znodes is a normal load.

use std::sync::Arc;

use paddock_proto::lock_names::{LockKind, UNFAIR_MARKER};
use paddock_proto::{SessionId, Stat, Zxid, path};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_bytes::Bytes;
use triomphe::ThinArc;

use crate::state::acl::AccessList;

/// What a znode counts for on top of its name, data and ACL. Whether a write is refused depends on
/// this, so it is the same in every build and does not follow the real size of a [`Node`].
pub const NODE_BYTES: usize = 128;

/// The slot in which a znode is stored. Ids are reused and differ between members, so no result of
/// a command may depend on one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    pub const ROOT: Self = Self(0);
    pub const MAX: Self = Self(u32::MAX);
    /// Every id is below this, even in a tree of the largest size that can be configured.
    pub const LIMIT: Self = Self(1 << 28);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What ends a znode's life, other than a delete. Snapshots store the variants by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Persistent,
    Ephemeral(SessionId),
    /// The znode is reaped once it has had a child and has none left.
    Container,
    /// The znode is reaped once it has no children and its data has not been set for this long.
    Ttl {
        millis: i64,
    },
    /// Paddock created the znode by itself, as a missing parent. It is reaped like a container,
    /// unless a client shows that it wants the znode. `writes::implicit_parents` has the rules.
    ImplicitParent,
    /// The znode is the queue of an unfair lock, and goes with its last child. `locks::unfair` has
    /// the rules.
    UnfairQueue,
}

/// The part of a znode's stat that is stored. [`Node::stat`] derives the rest.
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
    /// How many children were ever created. This is also the next sequence number.
    pub children_created: u64,
}

impl Meta {
    /// The stat of a znode that has just been created.
    pub fn new(kind: Kind, zxid: Zxid, time_ms: i64) -> Self {
        Self {
            kind,
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: time_ms,
            mtime: time_ms,
            ..Self::default()
        }
    }

    /// Makes an implicit parent persistent, and leaves any other kind alone.
    pub fn keep_if_implicit(&mut self) {
        if self.kind == Kind::ImplicitParent {
            self.kind = Kind::Persistent;
        }
    }
}

#[derive(Clone)]
pub struct Node {
    /// The root is its own parent.
    pub parent: NodeId,
    pub meta: Meta,
    pub acl: Arc<AccessList>,
    // These are the fields of a `Contents`. Nesting that struct would waste its padding in every
    // znode.
    bytes: ThinArc<(), u8>,
    name_len: u16,
    has_data: bool,
}

/// A znode's name and data.
pub struct Contents {
    /// The name and then the data, in one allocation.
    bytes: ThinArc<(), u8>,
    name_len: u16,
    /// Whether the data is present. As in ZooKeeper, null data differs from empty data.
    has_data: bool,
}

/// The longest name must fit in `name_len`.
const _: () = assert!(path::MAX_BYTES <= u16::MAX as usize);

impl Node {
    pub fn new(parent: NodeId, contents: Contents, acl: Arc<AccessList>, meta: Meta) -> Self {
        let Contents { bytes, name_len, has_data } = contents;
        Self { parent, meta, acl, bytes, name_len, has_data }
    }

    /// Shares the name and the data, and does not copy them.
    pub fn contents(&self) -> Contents {
        Contents { bytes: self.bytes.clone(), name_len: self.name_len, has_data: self.has_data }
    }

    pub fn name(&self) -> &[u8] {
        &self.bytes.slice[..self.name_len.into()]
    }

    pub fn data(&self) -> Option<&[u8]> {
        self.has_data.then(|| &self.bytes.slice[self.name_len.into()..])
    }

    pub fn set_data(&mut self, data: Option<&[u8]>) {
        self.has_data = data.is_some();
        let data = data.unwrap_or_default();
        if !self.overwrite_data(data) {
            self.bytes = join(self.name(), data);
        }
    }

    /// Copies `data` over the old data without allocating, and returns whether it could. It cannot
    /// if the length differs, or if a snapshot or the journal shares the allocation.
    fn overwrite_data(&mut self, data: &[u8]) -> bool {
        let name_len = usize::from(self.name_len);
        self.bytes.with_arc_mut(|bytes| {
            let Some(unshared) = triomphe::Arc::get_mut(bytes) else { return false };
            let old_data = &mut unshared.slice_mut()[name_len..];
            let fits = old_data.len() == data.len();
            if fits {
                old_data.copy_from_slice(data);
            }
            fits
        })
    }

    pub(super) fn stat(&self, num_children: u32) -> Stat {
        let Meta { kind, czxid, mzxid, pzxid, ctime, mtime, version, aversion, children_created } =
            self.meta;
        Stat {
            czxid,
            mzxid,
            ctime,
            mtime,
            version,
            // Each child was created once, and each child that is gone was also deleted once.
            cversion: (2 * children_created).wrapping_sub(num_children.into()) as i32,
            aversion,
            ephemeral_owner: if let Kind::Ephemeral(owner) = kind { owner } else { SessionId(0) },
            data_length: self.data().map_or(0, |data| data.len() as u32),
            num_children,
            pzxid,
        }
    }

    /// What the znode adds to the size of the tree.
    pub(super) fn cost_bytes(&self) -> usize {
        NODE_BYTES + self.name().len() + self.data().map_or(0, <[u8]>::len) + self.acl.cost_bytes()
    }

    pub fn is_implicit(&self) -> bool {
        self.meta.kind == Kind::ImplicitParent
    }

    /// Whether this is the znode at an unfair lock's path.
    pub fn is_unfair_lock(&self) -> bool {
        matches!(self.meta.kind, Kind::Ephemeral(_))
            && self.data().is_some_and(|data| data.starts_with(UNFAIR_MARKER.as_bytes()))
    }

    /// What the znode asks for, if a known lock library has put it in a queue.
    pub fn contender_kind(&self) -> Option<LockKind> {
        let Kind::Ephemeral(_) = self.meta.kind else { return None };
        path::Contender::parse(self.name())?;
        LockKind::of_contender(str::from_utf8(self.name()).ok()?)
    }

    /// Whether this is the ephemeral znode that `session` created at `czxid`, and not a later znode
    /// at the same path.
    pub fn is_owned(&self, session: SessionId, czxid: Zxid) -> bool {
        self.meta.kind == Kind::Ephemeral(session) && self.meta.czxid == czxid
    }
}

impl Contents {
    pub fn new(name: &[u8], data: Option<&[u8]>) -> Self {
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
