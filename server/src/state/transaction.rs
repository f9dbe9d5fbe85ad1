//! The rules of each write. Checks come in ZooKeeper's order, since the first failure is the answer.

use std::borrow::Cow;
use std::sync::Arc;

use paddock_platform::Bug;
use paddock_proto::path::{self, SEQUENCE_DIGITS};
use paddock_proto::reply::{MultiReply, Written};
use paddock_proto::request::{
    ANY_VERSION, Add, Contend, Create, CreateFlags, CreateTtl, CreateWithParents, MAX_TTL_MS,
    Multi, Owned, SetAcl, SetData, Versioned, Write,
};
use paddock_proto::{
    Acl, ErrorCode, EventKind, Identity, MAX_MULTI_STEPS, Permissions, SessionId, Zxid, counter,
};

use super::acl::{self, AccessList};
use super::branches::Leaf;
use super::node::{Contents, Kind, Meta, Node, NodeId};
use super::tree::{NODE_BYTES, RESERVED};
use super::{AclCache, ClusterVersion, Outcome, Tree};

/// An eleventh digit would put a name out of order, so the parent takes no more sequential children.
const SEQUENCE_LIMIT: u64 = 10u64.pow(SEQUENCE_DIGITS as u32);

/// Missing parents and `auth` entries make a write larger than its request. Past this it is refused,
/// or one request could exhaust the memory of every member.
const MAX_EXPANSION_BYTES: usize = 4 << 20;

/// What the `auth` entries of one write may stand for: this much, and so much more for each byte of the
/// request. A limit for each write alone would be multiplied by the tiny writes that fit in a batch.
const BASE_AUTH_BYTES: usize = 128 << 10;
const AUTH_BYTES_PER_REQUEST_BYTE: usize = 32;

/// What a request of this length starts with as [`Transaction::auth_bytes_left`].
pub fn auth_budget(request_bytes: usize) -> usize {
    BASE_AUTH_BYTES + AUTH_BYTES_PER_REQUEST_BYTE * request_bytes
}

/// Only hand-made nodes can share a place in a queue. If more than this tie for its head, a contender
/// is refused instead of being compared with each.
const MAX_TIED_CONTENDERS: usize = 16;

/// One client's write, at one zxid.
pub struct Transaction<'a> {
    pub tree: &'a mut Tree,
    pub version: ClusterVersion,
    pub max_tree_bytes: usize,
    pub zxid: Zxid,
    pub time_ms: i64,
    pub session: SessionId,
    pub identities: &'a [Identity],
    pub outcome: &'a mut Outcome,
    /// How much of [`MAX_EXPANSION_BYTES`] it has used.
    pub expanded_bytes: usize,
    pub auth_bytes_left: usize,
    pub acl_cache: AclCache,
    /// The path of an implicit parent that the write was refused for, with "node exists".
    pub reported_to_exist: Option<String>,
}

impl Transaction<'_> {
    /// Makes the write, or nothing of it, and puts the answer in the outcome.
    pub fn run(&mut self, write: &Write<'_>) {
        self.answer(write);
        // Callers take "exists" to mean that they have their node, so it stays although their write
        // was refused, and after any rollback.
        if let Some(path) = &self.reported_to_exist
            && let Some(id) = self.tree.find(path)
        {
            self.keep(id);
        }
    }

    fn answer(&mut self, write: &Write<'_>) {
        let result = match write {
            Write::Multi(Multi(steps)) if steps.len() > MAX_MULTI_STEPS => {
                Err(ErrorCode::BadArguments)
            }
            Write::Multi(Multi(steps)) => {
                let reply = self.multi(steps);
                return self.outcome.answer(Ok(reply));
            }
            Write::HandOff(node) => {
                let delete =
                    Write::Delete(Versioned { path: node.path.clone(), version: ANY_VERSION });
                return self.answer(&Write::Multi(Multi(vec![Write::Fence(node.clone()), delete])));
            }
            Write::Check(_) | Write::CheckCzxid(_) | Write::Fence(_) => {
                Err(ErrorCode::Unimplemented)
            }
            Write::CreateWithParents(_) | Write::Contend(_) => self.atomically(|t| t.step(write)),
            // These make all their checks before their one change.
            _ => self.step(write),
        };
        self.outcome.answer(result);
    }

    fn multi<'w>(&mut self, steps: &'w [Write<'_>]) -> MultiReply<'w> {
        let results = self.atomically(|transaction| {
            let numbered = steps.iter().enumerate();
            numbered
                .map(|(index, step)| transaction.step(step).map_err(|code| (index, code)))
                .collect()
        });
        match results {
            Ok(results) => MultiReply::Committed(results),
            Err((failed, code)) => MultiReply::Aborted { steps: steps.len(), failed, code },
        }
    }

    fn atomically<T, E>(
        &mut self,
        changes: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.tree.begin();
        let result = changes(self);
        if result.is_ok() || Bug::MultiNotRolledBack.is_planted() {
            self.tree.commit();
        } else {
            self.tree.roll_back();
            self.outcome.forget_changes();
        }
        result
    }

    fn step<'w>(&mut self, write: &'w Write<'_>) -> Result<Written<'w>, ErrorCode> {
        let (path, id) = match write {
            Write::Create(node) => {
                return Ok(Written::Created(self.create(node, self.kind(node.flags)?, None)?.0));
            }
            Write::Create2(node) => self.create(node, self.kind(node.flags)?, None)?,
            Write::CreateContainer(node) => {
                self.create(node, (Kind::Container, self.kind(node.flags)?.1), None)?
            }
            Write::CreateTtl(CreateTtl { node, ttl_ms }) => {
                let has_ttl = [CreateFlags::TTL, CreateFlags::TTL_SEQUENTIAL].contains(&node.flags);
                if !has_ttl || !(1..=MAX_TTL_MS).contains(ttl_ms) {
                    return Err(ErrorCode::BadArguments);
                }
                self.create(
                    node,
                    (Kind::Ttl { millis: *ttl_ms }, node.flags == CreateFlags::TTL_SEQUENTIAL),
                    None,
                )?
            }
            Write::CreateWithParents(CreateWithParents { node, containers }) => {
                let parents =
                    if *containers { self.temporary_parent_kind() } else { Kind::Persistent };
                self.create(node, self.kind(node.flags)?, Some(parents))?
            }
            Write::Contend(request) => self.contend(request)?,
            Write::Delete(request) => return self.delete(request),
            Write::SetData(request) => return self.set_data(request),
            Write::Add(request) => return self.add(request),
            Write::SetAcl(request) => return self.set_acl(request),
            Write::Check(request) => return self.check(request),
            Write::CheckCzxid(request) => return self.check_czxid(request),
            Write::Fence(request) => return self.fence(request),
            Write::Multi(_) | Write::HandOff(_) | Write::CloseSession(()) => {
                return Err(ErrorCode::Marshalling);
            }
        };
        Ok(Written::CreatedWithStat(path, self.tree.stat(id)))
    }

    /// The kind of node that flags ask for, and whether it is sequential.
    fn kind(&self, flags: CreateFlags) -> Result<(Kind, bool), ErrorCode> {
        match flags {
            CreateFlags::PERSISTENT => Ok((Kind::Persistent, false)),
            CreateFlags::SEQUENTIAL => Ok((Kind::Persistent, true)),
            CreateFlags::EPHEMERAL => Ok((Kind::Ephemeral(self.session), false)),
            CreateFlags::EPHEMERAL_SEQUENTIAL => Ok((Kind::Ephemeral(self.session), true)),
            // Outside a multi, ZooKeeper makes a container only for the opcode that names one.
            CreateFlags::CONTAINER if self.tree.is_in_transaction() => Ok((Kind::Container, false)),
            CreateFlags::CONTAINER => Ok((Kind::Persistent, false)),
            _ => Err(ErrorCode::BadArguments),
        }
    }

    /// Creates a node, and any missing parents if it is given a kind for them.
    fn create<'w>(
        &mut self,
        request: &'w Create<'_>,
        (kind, sequential): (Kind, bool),
        parents: Option<Kind>,
    ) -> Result<(Cow<'w, str>, NodeId), ErrorCode> {
        let parent_path = parent_of(&request.path)?;
        let acl = self.resolve(&request.acl)?;
        let parent = match (self.tree.find(parent_path), parents) {
            (Some(parent), Some(Kind::Persistent)) if self.is_on_implicit_path(parent) => {
                self.create_parents(parent_path, Kind::Persistent, &acl)?
            }
            (Some(parent), _) => parent,
            (None, Some(kind)) => self.create_parents(parent_path, kind, &acl)?,
            (None, None) => return Err(ErrorCode::NoNode),
        };
        self.permit(parent, Permissions::CREATE)?;
        let path = match self.tree[parent].meta.children_created {
            _ if !sequential => Cow::from(&*request.path),
            SEQUENCE_LIMIT.. => return Err(ErrorCode::BadArguments),
            number => format!("{}{number:0SEQUENCE_DIGITS$}", request.path).into(),
        };
        validate(&path)?;
        let id = self.add_child(parent, &path, request.data, acl, kind)?;
        self.tree.count_inserted(id);
        // Stock clients create a parent only if it is missing, and then count on it to stay.
        if kind == Kind::Persistent {
            self.keep(parent);
        }
        Ok((path, id))
    }

    fn contend<'w>(
        &mut self,
        request: &'w Contend<'_>,
    ) -> Result<(Cow<'w, str>, NodeId), ErrorCode> {
        let parents = Some(self.temporary_parent_kind());
        let (path, id) = self.create(&request.node, self.kind(request.node.flags)?, parents)?;
        // Each contender agreed with one before it, so the first speaks for all. Hand-made nodes can
        // share its number, and their order differs between members, so each of those is asked.
        let name = |other: NodeId| self.tree[other].name();
        let number = |other| path::Contender::parse(name(other)).map(|place| place.number);
        let first = self.tree.blockers(id).next().and_then(number);
        let foremost = || self.tree.blockers(id).take_while(|other| number(*other) == first);
        let has_too_many_ties =
            || self.version >= ClusterVersion::V2 && foremost().nth(MAX_TIED_CONTENDERS).is_some();
        let disagrees =
            |other| path::permits_in(&String::from_utf8_lossy(name(other))) != request.permits;
        if request.permits > 0 && (has_too_many_ties() || foremost().any(disagrees)) {
            return Err(ErrorCode::OtherPermits);
        }
        Ok((path, id))
    }

    fn create_parents(
        &mut self,
        path: &str,
        kind: Kind,
        acl: &Arc<AccessList>,
    ) -> Result<NodeId, ErrorCode> {
        validate(path)?;
        let mut parent = NodeId::ROOT;
        let mut end = 0;
        for name in path.split('/').skip(1) {
            end += 1 + name.len();
            parent = match self.tree.child(parent, name.as_bytes()) {
                Some(child) if kind == Kind::Persistent && self.is_implicit(child) => {
                    self.create_through(child, &path[..end], acl)?;
                    child
                }
                Some(child) => child,
                None => {
                    self.permit(parent, Permissions::CREATE)?;
                    self.expand_by(NODE_BYTES + end)?;
                    self.add_child(parent, &path[..end], Some(&[]), acl.clone(), kind)?
                }
            };
        }
        Ok(parent)
    }

    fn add_child(
        &mut self,
        parent: NodeId,
        path: &str,
        data: Option<&[u8]>,
        acl: Arc<AccessList>,
        kind: Kind,
    ) -> Result<NodeId, ErrorCode> {
        let name = path::split(path).ok_or(ErrorCode::BadArguments)?.1.as_bytes();
        if path == "/" {
            return Err(ErrorCode::NodeExists);
        }
        match self.tree.child(parent, name) {
            None => {}
            Some(id) if !self.is_implicit(id) => return Err(ErrorCode::NodeExists),
            Some(id) if self.tree.child_count(id) > 0 => {
                return self
                    .create_over(id, path, data.unwrap_or_default(), acl, kind)
                    .map(|()| id);
            }
            // An empty implicit parent was about to be swept. The check below then passes too.
            Some(id) => {
                self.allow_growth(true)?;
                self.remove(path, id);
            }
        }
        if let Kind::Ephemeral(_) = self.tree[parent].meta.kind {
            return Err(ErrorCode::NoChildrenForEphemerals);
        }
        self.allow_growth(true)?;
        let meta = Meta::new(kind, self.zxid, self.time_ms);
        let id = self.tree.insert(Node::new(parent, Contents::new(name, data), acl, meta));
        self.outcome.created(path, self.tree, id);
        Ok(id)
    }

    fn delete(&mut self, request: &Versioned<'_>) -> Result<Written<'static>, ErrorCode> {
        let parent_path = parent_of(&request.path)?;
        if RESERVED.contains(&&*request.path) {
            return Err(ErrorCode::BadArguments);
        }
        let id = self.tree.find(&request.path);
        let parent = id.map(|id| self.tree[id].parent).or_else(|| self.tree.find(parent_path));
        self.permit(parent.ok_or(ErrorCode::NoNode)?, Permissions::DELETE)?;
        let id = id.ok_or(ErrorCode::NoNode)?;
        expect_version(request.version, self.tree[id].meta.version)?;
        if self.tree.child_count(id) > 0 {
            return Err(ErrorCode::NotEmpty);
        }
        self.remove(&request.path, id);
        Ok(Written::Deleted)
    }

    fn remove(&mut self, path: &str, id: NodeId) {
        self.outcome.deleted(Leaf { id, path, shared_bytes: 0 }, self.tree);
        self.tree.remove(id, self.zxid);
    }

    fn set_data(&mut self, request: &SetData<'_>) -> Result<Written<'static>, ErrorCode> {
        let id = self.find(&request.path, Permissions::WRITE)?;
        self.allow_growth(
            request.data.map(<[u8]>::len) > Some(self.tree[id].data().map_or(0, <[u8]>::len)),
        )?;
        expect_version(request.version, self.tree[id].meta.version)?;
        self.tree.update(id, |node| {
            node.set_data(request.data);
            node.meta.keep_if_implicit();
            node.meta.version = next_version(node.meta.version);
            node.meta.mzxid = self.zxid;
            node.meta.mtime = self.time_ms;
        });
        self.outcome.note(EventKind::DataChanged, &request.path, self.tree, id);
        Ok(Written::Updated(self.tree.stat(id)))
    }

    fn add(&mut self, Add { path, delta }: &Add<'_>) -> Result<Written<'static>, ErrorCode> {
        let id = self.find(path, Permissions::READ)?;
        let value = counter::parse(self.tree[id].data().unwrap_or_default());
        let sum =
            value.ok_or(ErrorCode::NotANumber)?.checked_add(*delta).ok_or(ErrorCode::OutOfRange)?;
        let (path, text) = (Cow::from(&**path), sum.to_string());
        self.set_data(&SetData { path, data: Some(text.as_bytes()), version: ANY_VERSION })?;
        Ok(Written::Sum(sum))
    }

    fn set_acl(&mut self, request: &SetAcl<'_>) -> Result<Written<'static>, ErrorCode> {
        validate(&request.path)?;
        let acl = self.resolve(&request.acl)?;
        let id = self.find(&request.path, Permissions::ADMIN)?;
        self.allow_growth(acl.cost_bytes() > self.tree[id].acl.cost_bytes())?;
        expect_version(request.version, self.tree[id].meta.aversion)?;
        self.tree.update(id, |node| {
            node.acl = acl;
            node.meta.keep_if_implicit();
            node.meta.aversion = next_version(node.meta.aversion);
        });
        Ok(Written::Updated(self.tree.stat(id)))
    }

    fn check(&mut self, request: &Versioned<'_>) -> Result<Written<'static>, ErrorCode> {
        let id = self.find(&request.path, Permissions::READ)?;
        expect_version(request.version, self.tree[id].meta.version).map(|()| Written::Checked)
    }

    fn check_czxid(&mut self, node: &Owned<'_>) -> Result<Written<'static>, ErrorCode> {
        let id = self.find(&node.path, Permissions::READ)?;
        if self.tree[id].meta.czxid == node.czxid {
            Ok(Written::Checked)
        } else {
            Err(ErrorCode::NoNode)
        }
    }

    fn fence(&self, node: &Owned<'_>) -> Result<Written<'static>, ErrorCode> {
        match self.tree.find(&node.path) {
            Some(id) if self.tree[id].is_owned(self.session, node.czxid) => Ok(Written::Checked),
            _ => Err(ErrorCode::Fenced),
        }
    }

    /// The node at a valid path, if the caller has `permission` on it.
    fn find(&mut self, path: &str, permission: Permissions) -> Result<NodeId, ErrorCode> {
        // Every stored path is valid, so only a miss needs the check.
        let found = self.tree.find(path).filter(|_| !path.is_empty());
        let id = found.ok_or_else(|| validate(path).err().unwrap_or(ErrorCode::NoNode))?;
        self.permit(id, permission).map(|()| id)
    }

    pub(super) fn permit(&mut self, id: NodeId, permission: Permissions) -> Result<(), ErrorCode> {
        self.acl_cache.check(&self.tree[id].acl, self.session, self.identities, permission)
    }

    fn resolve(&mut self, requested: &[Acl]) -> Result<Arc<AccessList>, ErrorCode> {
        if self.version >= ClusterVersion::V2 {
            let bytes = acl::auth_bytes(requested, self.identities);
            self.auth_bytes_left =
                self.auth_bytes_left.checked_sub(bytes).ok_or(ErrorCode::BadArguments)?;
        }
        let entries = acl::resolve(requested, self.identities)?;
        if *entries != *requested {
            self.expand_by(entries.iter().map(|entry| entry.identity.id.len()).sum())?;
        }
        Ok(self.tree.intern(&entries))
    }

    /// A tree at its limit takes only the writes that do not make it larger.
    pub(super) fn allow_growth(&self, grows: bool) -> Result<(), ErrorCode> {
        let is_full = self.tree.approximate_bytes() >= self.max_tree_bytes;
        if grows && is_full { Err(ErrorCode::QuotaExceeded) } else { Ok(()) }
    }

    fn expand_by(&mut self, bytes: usize) -> Result<(), ErrorCode> {
        self.expanded_bytes += bytes;
        if self.expanded_bytes <= MAX_EXPANSION_BYTES {
            Ok(())
        } else {
            Err(ErrorCode::BadArguments)
        }
    }
}

/// Creates and deletes check only this much of a path before they look for its parent.
fn parent_of(path: &str) -> Result<&str, ErrorCode> {
    let split = path::split(path).filter(|_| !path.contains('\0'));
    split.map(|(parent, _)| parent).ok_or(ErrorCode::BadArguments)
}

fn validate(path: &str) -> Result<(), ErrorCode> {
    path::validate(path).map_err(|_| ErrorCode::BadArguments)
}

fn expect_version(expected: i32, actual: i32) -> Result<(), ErrorCode> {
    if expected == ANY_VERSION || expected == actual { Ok(()) } else { Err(ErrorCode::BadVersion) }
}

/// Versions wrap around, but skip the one that means "any".
pub(super) fn next_version(version: i32) -> i32 {
    match version.wrapping_add(1) {
        ANY_VERSION => 0,
        next => next,
    }
}
