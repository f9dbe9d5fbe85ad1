//! The operations that create a znode. They differ in how they choose its kind, and in whether they
//! also create missing parents. All of them end in [`create`].

use std::borrow::Cow;
use std::sync::Arc;

use paddock_proto::path::{self, SEQUENCE_DIGITS};
use paddock_proto::reply::Written;
use paddock_proto::request::{Create, CreateFlags, CreateTtl, CreateWithParents, MAX_TTL_MS};
use paddock_proto::{ErrorCode, Permissions};

use super::implicit_parents;
use super::transaction::{Transaction, check_path, parent_of};
use crate::state::acl::AccessList;
use crate::state::tree::{Contents, Kind, Meta, NODE_BYTES, Node, NodeId, Tree};

/// A parent that has had this many children takes no more sequential ones, because a name with an
/// eleventh digit would sort out of order.
pub const SEQUENCE_LIMIT: u64 = 10u64.pow(SEQUENCE_DIGITS as u32);

/// A znode that was created.
pub struct Created<'w> {
    /// The path in the request, with the sequence number if the znode has one.
    pub path: Cow<'w, str>,
    pub id: NodeId,
}

impl<'w> Created<'w> {
    pub fn with_stat(self, tree: &Tree) -> Written<'w> {
        Written::CreatedWithStat(self.path, tree.stat(self.id))
    }
}

/// What a request's opcode and flags ask for.
struct Mode {
    kind: Kind,
    is_sequential: bool,
}

pub fn plain<'w>(
    txn: &mut Transaction<'_>,
    request: &'w Create<'_>,
) -> Result<Created<'w>, ErrorCode> {
    let mode = mode_of(txn, request.flags)?;
    create(txn, request, mode, None)
}

pub fn container<'w>(
    txn: &mut Transaction<'_>,
    request: &'w Create<'_>,
) -> Result<Created<'w>, ErrorCode> {
    let mode = Mode { kind: Kind::Container, ..mode_of(txn, request.flags)? };
    create(txn, request, mode, None)
}

pub fn with_ttl<'w>(
    txn: &mut Transaction<'_>,
    request: &'w CreateTtl<'_>,
    parent_kind: Option<Kind>,
) -> Result<Created<'w>, ErrorCode> {
    let is_sequential = match request.node.flags {
        CreateFlags::TTL => false,
        CreateFlags::TTL_SEQUENTIAL => true,
        _ => return Err(ErrorCode::BadArguments),
    };
    if !(1..=MAX_TTL_MS).contains(&request.ttl_ms) {
        return Err(ErrorCode::BadArguments);
    }
    let mode = Mode { kind: Kind::Ttl { millis: request.ttl_ms }, is_sequential };
    create(txn, &request.node, mode, parent_kind)
}

pub fn with_parents<'w>(
    txn: &mut Transaction<'_>,
    request: &'w CreateWithParents<'_>,
) -> Result<Created<'w>, ErrorCode> {
    let parent_kind = if request.containers {
        implicit_parents::temporary_kind(txn.context.cluster_version)
    } else {
        Kind::Persistent
    };
    with_parents_of_kind(txn, &request.node, parent_kind)
}

pub fn with_parents_of_kind<'w>(
    txn: &mut Transaction<'_>,
    request: &'w Create<'_>,
    parent_kind: Kind,
) -> Result<Created<'w>, ErrorCode> {
    let mode = mode_of(txn, request.flags)?;
    create(txn, request, mode, Some(parent_kind))
}

fn mode_of(txn: &Transaction<'_>, flags: CreateFlags) -> Result<Mode, ErrorCode> {
    let kind = match flags {
        CreateFlags::PERSISTENT | CreateFlags::SEQUENTIAL => Kind::Persistent,
        CreateFlags::EPHEMERAL | CreateFlags::EPHEMERAL_SEQUENTIAL => {
            Kind::Ephemeral(txn.context.session)
        }
        // ZooKeeper honours this flag in a multi, and ignores it in a lone create unless the opcode
        // also names a container. Our creates with parents run atomically, and so honour it as a
        // multi does.
        CreateFlags::CONTAINER if txn.tree.is_in_transaction() => Kind::Container,
        CreateFlags::CONTAINER => Kind::Persistent,
        _ => return Err(ErrorCode::BadArguments),
    };
    let is_sequential =
        matches!(flags, CreateFlags::SEQUENTIAL | CreateFlags::EPHEMERAL_SEQUENTIAL);
    Ok(Mode { kind, is_sequential })
}

/// Creates a znode. If `parent_kind` is given, missing parents are created with that kind.
fn create<'w>(
    txn: &mut Transaction<'_>,
    request: &'w Create<'_>,
    mode: Mode,
    parent_kind: Option<Kind>,
) -> Result<Created<'w>, ErrorCode> {
    let parent_path = parent_of(&request.path)?;
    let acl = txn.resolve_acl(&request.acl)?;
    let parent = match (txn.tree.find(parent_path), parent_kind) {
        // The caller asks for persistent parents, so the implicit ones on the path must stay.
        (Some(parent), Some(Kind::Persistent))
            if implicit_parents::any_on_path_to(txn.tree, parent) =>
        {
            create_parents(txn, parent_path, Kind::Persistent, &acl)?
        }
        (Some(parent), _) => parent,
        (None, Some(kind)) => create_parents(txn, parent_path, kind, &acl)?,
        (None, None) => return Err(ErrorCode::NoNode),
    };
    txn.check_permission(parent, Permissions::CREATE)?;

    let path = if mode.is_sequential {
        let number = txn.tree[parent].meta.children_created;
        if number >= SEQUENCE_LIMIT {
            return Err(ErrorCode::BadArguments);
        }
        Cow::Owned(format!("{}{number:0SEQUENCE_DIGITS$}", request.path))
    } else {
        Cow::Borrowed(&*request.path)
    };
    check_path(&path)?;

    let id = add_child(txn, parent, &path, request.data, acl, mode.kind)?;
    txn.tree.count_inserted(id);
    if mode.is_sequential {
        txn.outcome.joined_queue(id, txn.tree);
    }
    // ZooKeeper's clients create a parent only if it is missing, and then count on it to stay.
    if mode.kind == Kind::Persistent {
        implicit_parents::keep(txn.tree, parent);
    }
    Ok(Created { path, id })
}

/// Creates every missing znode from the root down to `path`, and returns the one at `path`.
fn create_parents(
    txn: &mut Transaction<'_>,
    path: &str,
    kind: Kind,
    acl: &Arc<AccessList>,
) -> Result<NodeId, ErrorCode> {
    check_path(path)?;
    let mut parent = NodeId::ROOT;
    let mut end = 0;
    for name in path.split('/').skip(1) {
        end += "/".len() + name.len();
        let child_path = &path[..end];
        parent = match txn.tree.child(parent, name.as_bytes()) {
            Some(child) => {
                if kind == Kind::Persistent && txn.tree[child].is_implicit() {
                    implicit_parents::create_through(txn, child, child_path, acl)?;
                }
                child
            }
            None => {
                txn.check_permission(parent, Permissions::CREATE)?;
                txn.expand_by(NODE_BYTES + child_path.len())?;
                add_child(txn, parent, child_path, Some(&[]), acl.clone(), kind)?
            }
        };
    }
    Ok(parent)
}

/// Adds one znode at a valid path, below a parent in which the caller may create.
fn add_child(
    txn: &mut Transaction<'_>,
    parent: NodeId,
    path: &str,
    data: Option<&[u8]>,
    acl: Arc<AccessList>,
    kind: Kind,
) -> Result<NodeId, ErrorCode> {
    if path == "/" {
        return Err(ErrorCode::NodeExists);
    }
    let (_, name) = path::split(path).expect("a valid path has a slash");
    if let Some(existing) = txn.tree.child(parent, name.as_bytes()) {
        if !txn.tree[existing].is_implicit() {
            return Err(ErrorCode::NodeExists);
        }
        if txn.tree.child_count(existing) > 0 {
            let data = data.unwrap_or_default();
            implicit_parents::create_over(txn, existing, path, data, acl, kind)?;
            return Ok(existing);
        }
        // An empty implicit parent was about to be reaped, so it goes at once. A lone create cannot
        // roll that back. Checking the limits first ensures that the same check passes below.
        txn.check_room_for(kind)?;
        txn.remove(path, existing);
    }
    if let Kind::Ephemeral(_) | Kind::UnfairQueue = txn.tree[parent].meta.kind {
        return Err(ErrorCode::NoChildrenForEphemerals);
    }
    txn.check_room_for(kind)?;

    let meta = Meta::new(kind, txn.context.zxid, txn.context.time_ms);
    let id = txn.tree.insert(Node::new(parent, Contents::new(name.as_bytes(), data), acl, meta));
    txn.outcome.created(path, id, txn.tree);
    Ok(id)
}
