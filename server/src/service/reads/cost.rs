//! Finds the znodes that a read names, and tells from them what answering it would cost.
//!
//! Nothing here changes anything, so a read that cannot be afforded is simply tried again later.
//! Work is in the units of the [`throttle`](crate::throttle).

use paddock_proto::request::{MultiRead, Read};
use paddock_proto::{ErrorCode, Identity, MAX_MULTI_STEPS, Permissions, SessionId};

use crate::state::{NodeId, Tree};
use crate::throttle::SLICE;

/// A multiRead or a list of ephemeral znodes can be far larger than the tree, by naming one znode
/// many times or by repeating one long parent. A reply that would be larger than this is refused.
pub const MAX_GATHERED_BYTES: usize = 64 << 20;

/// A frame's length is signed, so no reply can be much longer than this.
const MAX_REPLY_BYTES: usize = 2047 << 20;

/// A reply that takes more work is a [long one](super::gather::LongReply).
const MAX_WORK_AT_ONCE: usize = 8 * SLICE;

/// A reply's header and a stat, or a step's header and a stat.
const FIXED_BYTES: usize = 96;

/// Visiting a znode in a large tree misses the processor's caches.
pub const CHILD_WORK: usize = 48;
pub const PATH_WORK: usize = 384;
const ACL_ENTRY_WORK: usize = 128;

/// Setting a watch allocates, and takes its part in the growth of a large table.
pub const WATCH_WORK: usize = 4 << 10;

/// What it takes to answer a request.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// The work that is done at once.
    pub work: usize,
    /// The size of the buffer that must be made for the reply, if one must.
    pub bytes: usize,
    /// Whether the reply is made in slices.
    pub is_long: bool,
}

impl Cost {
    pub fn of_work(work: usize) -> Self {
        Self { work, ..Self::default() }
    }

    /// The work of setting the watch that a read asks for, if any.
    #[inline]
    pub fn work_of_watch(read: &Read<'_>) -> usize {
        let sets_watch = match read {
            Read::Exists(lookup)
            | Read::GetData(lookup)
            | Read::GetChildren(lookup)
            | Read::GetChildren2(lookup) => lookup.watch,
            _ => matches!(read, Read::AddWatch(_) | Read::WatchTurn(_)),
        };
        if sets_watch { WATCH_WORK } else { 0 }
    }

    /// The cost of decoding a request and finding its znodes, each of whose ACLs may be searched
    /// for every identity.
    #[inline]
    pub fn of_finding(request: &[u8], identities: &[Identity]) -> Self {
        Self::of_work(64 + request.len() * 2 * (1 + identities.len()))
    }
}

/// How large a reply is.
#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: usize,
    /// This includes copying the bytes.
    pub work: usize,
}

impl Size {
    fn new(bytes: usize, other_work: usize) -> Self {
        Self { bytes: FIXED_BYTES + bytes, work: FIXED_BYTES + bytes + other_work }
    }

    /// The size of a reply that is an error, or has no more than a stat.
    #[inline]
    pub fn least() -> Self {
        Self::new(0, 0)
    }

    pub fn is_long(self) -> bool {
        self.work > MAX_WORK_AT_ONCE
    }

    /// The part of the work that is done under the state's lock.
    pub fn work_at_once(self) -> usize {
        self.work.min(MAX_WORK_AT_ONCE)
    }
}

/// What the cost of one session's reads depends on.
#[derive(Clone, Copy)]
pub struct Sizer<'a> {
    pub tree: &'a Tree,
    pub session: SessionId,
    pub identities: &'a [Identity],
}

/// What a read has found: a znode, or the root if it names none.
pub type Found = Result<NodeId, ErrorCode>;

/// `find_node` gives the znode at a path, if the reader has any of the permissions.
#[inline]
pub fn find(read: &Read<'_>, find_node: impl FnOnce(&str, Permissions) -> Found) -> Found {
    subject(read).map_or(Ok(NodeId::ROOT), |(path, any_of)| find_node(path, any_of))
}

impl Sizer<'_> {
    /// The size of the reply to a read that [`gathers`], or why it is refused. It also tells
    /// `on_found` of each step of a multiRead, or else of the read itself.
    pub fn gathered_size(
        self,
        read: &Read<'_>,
        mut find_node: impl FnMut(&str, Permissions) -> Found,
        mut on_found: impl FnMut(Found),
    ) -> Result<Size, ErrorCode> {
        let Read::MultiRead(MultiRead(steps)) = read else {
            let id = find(read, find_node)?;
            on_found(Ok(id));
            let size = self.size(read, Ok(id));
            return if size.bytes > MAX_REPLY_BYTES {
                Err(ErrorCode::BadArguments)
            } else {
                Ok(size)
            };
        };
        if steps.len() > MAX_MULTI_STEPS {
            return Err(ErrorCode::BadArguments);
        }
        let mut sum = Size::least();
        let mut gathered_bytes = 0;
        // A step that fails does not stop the others.
        for step in steps {
            let found = find(step, &mut find_node);
            on_found(found);
            let size = self.size(step, found);
            sum = Size { bytes: sum.bytes + size.bytes, work: sum.work + size.work };
            gathered_bytes += size.bytes - FIXED_BYTES;
            if gathered_bytes > MAX_GATHERED_BYTES {
                return Err(ErrorCode::BadArguments);
            }
        }
        Ok(sum)
    }

    /// The size of the reply to any read but a multiRead.
    #[inline]
    pub fn size(self, read: &Read<'_>, found: Found) -> Size {
        let Ok(id) = found else { return Size::least() };
        let tree = self.tree;
        match read {
            Read::GetData(_) => Size::new(tree[id].data().map_or(0, <[u8]>::len), 0),
            Read::GetChildren(_) | Read::GetChildren2(_) => {
                let count = tree.child_count(id);
                Size::new(tree.child_name_bytes(id) + count * size_of::<u32>(), count * CHILD_WORK)
            }
            Read::GetAcl(_) => {
                size_of_identities(tree[id].acl.entries().iter().map(|entry| &entry.identity))
            }
            Read::WhoAmI(()) => size_of_identities(self.identities.iter()),
            // Only building the paths shows their length, so these bytes are a guess.
            Read::GetEphemerals(_) => {
                let weight = tree.ephemeral_weight(self.session);
                Size::new(MAX_GATHERED_BYTES.min(32 * weight), weight * PATH_WORK)
            }
            _ => Size::least(),
        }
    }
}

/// By how much a connection's unapplied writes can enlarge what it reads behind them.
#[derive(Clone, Copy)]
pub struct Growth {
    /// The size of the largest write, which bounds any data that they store.
    pub data_bytes: usize,
    /// The size of all of them, which bounds the names that they add to a list.
    pub list_bytes: usize,
}

impl Growth {
    #[inline]
    pub(super) fn of(self, read: &Read<'_>) -> usize {
        match read {
            Read::GetData(_) | Read::GetAcl(_) => self.data_bytes,
            Read::GetChildren(_) | Read::GetChildren2(_) | Read::GetEphemerals(_) => {
                self.list_bytes
            }
            Read::MultiRead(MultiRead(steps)) => steps.iter().map(|step| self.of(step)).sum(),
            _ => 0,
        }
    }
}

/// Whether a read's reply is made by [`gather`](super::gather).
#[inline]
pub fn gathers(read: &Read<'_>) -> bool {
    matches!(
        read,
        Read::GetChildren(_) | Read::GetChildren2(_) | Read::MultiRead(_) | Read::GetEphemerals(_)
    )
}

/// The path of the znode that a read looks at, and the permissions of which it needs any.
#[inline]
fn subject<'r>(read: &'r Read<'_>) -> Option<(&'r str, Permissions)> {
    match read {
        Read::Exists(lookup)
        | Read::GetData(lookup)
        | Read::GetChildren(lookup)
        | Read::GetChildren2(lookup) => Some((&lookup.path, Permissions::READ)),
        Read::GetKind(path) | Read::GetAllChildrenNumber(path) => Some((path, Permissions::READ)),
        Read::GetAcl(path) => Some((path, Permissions::READ | Permissions::ADMIN)),
        Read::MultiRead(_)
        | Read::GetEphemerals(_)
        | Read::WhoAmI(())
        | Read::Reconfig(())
        | Read::Sasl(())
        | Read::SetWatches(_)
        | Read::SetWatches2(_)
        | Read::AddWatch(_)
        | Read::CheckWatches(_)
        | Read::RemoveWatches(_)
        | Read::WatchTurn(_) => None,
    }
}

fn size_of_identities<'a>(identities: impl ExactSizeIterator<Item = &'a Identity>) -> Size {
    let count = identities.len();
    let text_bytes: usize = identities.map(|each| each.scheme.len() + each.id.len()).sum();
    Size::new(text_bytes + count * 3 * size_of::<u32>(), count * ACL_ENTRY_WORK)
}
