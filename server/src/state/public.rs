//! Views of the tree for callers without a credential, such as the dashboard.
//!
//! A view shows only what a client with no identity could find out for itself. Writes wait while a
//! view is gathered under the state's lock, so every view is cut off at a limit.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use paddock_proto::admin::SessionInfo;
use paddock_proto::lock_names::{LockKind, label_in, token_in};
use paddock_proto::wait_graph::{SessionGraph, SuspectedWait};
use paddock_proto::{ErrorCode, SessionId, Stat, path};
use serde::{Serialize, Serializer};

use super::locks::unfair;
use super::tree::{Kind, NodeId, Tree};
use super::work;

/// The [weight](Tree::weight) of the ephemeral znodes that a view looks at.
const MAX_EPHEMERAL_WEIGHT: usize = 40_000;
const MAX_CHILDREN: usize = 500;
const MAX_NAMES_BYTES: usize = 128 << 10;
const MAX_LOCKS: usize = 100;
const MAX_CONTENDERS: usize = 20;
const MAX_DATA_BYTES: usize = 4096;
const MAX_LABEL_BYTES: usize = 200;

/// About the most work that [`node`] takes, with the encoding of its view.
pub const NODE_WORK: usize = work::NODE / 4 * MAX_CHILDREN + 4 * MAX_NAMES_BYTES;

/// About the most work that [`sessions`] and [`locks`] take. The number of ephemeral znodes cannot
/// tell it, since a few with long paths cost as much as many.
pub const VIEWS_WORK: usize = work::NODE * MAX_EPHEMERAL_WEIGHT;

#[derive(Serialize)]
pub struct NodeView {
    /// The start of the data, if that is text.
    text: Option<String>,
    stat: Stat,
    /// The names of up to [`MAX_CHILDREN`] children, within [`MAX_NAMES_BYTES`].
    children: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct LockView {
    path: String,
    /// How many contenders the lock has. `queue` shows only the first few.
    contenders: usize,
    queue: Vec<ContenderView>,
}

#[derive(Serialize)]
struct ContenderView {
    label: String,
    /// This is `None` for a znode that no known lock library has made.
    #[serde(serialize_with = "as_text")]
    kind: Option<LockKind>,
    holds: bool,
    token: u64,
    /// When the contender asked for the lock.
    since_ms: i64,
    /// For how long a holder has held the lock, or a waiter has waited.
    elapsed_ms: u64,
    session: SessionId,
}

/// One wait in a suspected deadlock.
#[derive(Serialize)]
pub struct WaitView<'a> {
    lock: &'a str,
    waiter: &'a str,
    holder: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lock {
    /// The znode at the lock's path.
    id: NodeId,
    /// A fair lock's contenders are the children of that znode. An unfair lock's holder has the
    /// znode itself, and any waiters are in a queue beside it.
    is_fair: bool,
}

pub fn node(tree: &Tree, path: &str) -> Result<NodeView, ErrorCode> {
    let id = tree.find(path).ok_or(ErrorCode::NoNode)?;
    if !tree[id].acl.is_public() {
        return Err(ErrorCode::NoAuth);
    }
    let start = start_of_data(tree, id, MAX_DATA_BYTES);
    let is_text = match str::from_utf8(start) {
        Ok(_) => true,
        // The cut may have split the last character.
        Err(error) => error.error_len().is_none(),
    };
    let mut children = BTreeSet::new();
    let mut names_bytes = 0;
    for child in tree.children(id).take(MAX_CHILDREN) {
        let name = tree[child].name();
        names_bytes += name.len();
        if names_bytes > MAX_NAMES_BYTES {
            break;
        }
        children.insert(String::from_utf8_lossy(name).into());
    }
    Ok(NodeView {
        text: is_text.then(|| String::from_utf8_lossy(start).into()),
        stat: tree.stat(id),
        children,
    })
}

/// Whether [`sessions`] and [`locks`] look at every ephemeral znode.
pub fn is_whole(tree: &Tree) -> bool {
    first_ephemerals(tree).count() == tree.all_ephemerals().len()
}

/// The sessions that own a visible ephemeral znode, by id.
pub fn sessions(tree: &Tree) -> Vec<SessionInfo> {
    let mut counts = BTreeMap::new();
    for (session, _) in visible_ephemerals(tree) {
        *counts.entry(session).or_default() += 1;
    }
    let info = |(id, ephemerals)| {
        let mut info = SessionInfo::default();
        info.id = id;
        info.ephemerals = ephemerals;
        info
    };
    counts.into_iter().map(info).collect()
}

/// The locks that have a visible contender, by path.
pub fn locks(tree: &Tree, now_ms: i64) -> Vec<LockView> {
    let locks: BTreeSet<_> =
        visible_ephemerals(tree).filter_map(|(_, id)| lock_of(tree, id)).collect();
    let mut views: Vec<_> =
        locks.into_iter().take(MAX_LOCKS).map(|lock| lock_view(tree, lock, now_ms)).collect();
    views.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    views
}

/// The rings among these locks in which each session waits for a lock that the next holds.
pub fn suspected_deadlocks(locks: &[LockView]) -> Vec<Vec<WaitView<'_>>> {
    let mut graph = SessionGraph::default();
    for LockView { path, queue, .. } in locks {
        for contender in queue.iter().filter(|it| it.kind.is_some_and(LockKind::raises_suspicion)) {
            let waited_ms = (!contender.holds).then_some(contender.elapsed_ms);
            graph.add(&**path, contender.session, &*contender.label, waited_ms);
        }
    }
    let view = |SuspectedWait { lock, waiter, holder }| WaitView { lock, waiter, holder };
    let rings = graph.suspected_deadlocks().into_iter();
    rings.map(|ring| ring.into_iter().map(view).collect()).collect()
}

/// The lock that an ephemeral znode shows to be in use, if a known lock library made the znode.
fn lock_of(tree: &Tree, id: NodeId) -> Option<Lock> {
    if unfair::is_lock(tree, id) {
        return Some(Lock { id, is_fair: false });
    }
    let parent = tree[id].parent;
    let is_fair =
        tree[id].contender_kind().is_some() && tree[parent].meta.kind != Kind::UnfairQueue;
    is_fair.then_some(Lock { id: parent, is_fair })
}

fn lock_view(tree: &Tree, lock: Lock, now_ms: i64) -> LockView {
    let queue = if lock.is_fair { Some(lock.id) } else { unfair::queue_of(tree, lock.id) };
    let first_contenders = match queue.filter(|queue| tree[*queue].acl.is_public()) {
        // The first place in an unfair lock's queue only stands for the lock's own znode.
        Some(queue) => (tree.queue_from(queue, 0).take(MAX_CONTENDERS))
            .map(|(number, id)| if number == 0 && !lock.is_fair { lock.id } else { id })
            .collect(),
        None => vec![lock.id],
    };
    let readable = first_contenders.into_iter().filter(|id| tree[*id].acl.is_public());
    LockView {
        path: tree.path(lock.id),
        contenders: queue.map_or(1, |queue| tree.child_count(queue)),
        queue: readable.map(|id| contender_view(tree, lock, id, now_ms)).collect(),
    }
}

fn contender_view(tree: &Tree, lock: Lock, id: NodeId, now_ms: i64) -> ContenderView {
    let name = name_as_path(tree, id);
    let stat = tree.stat(id);
    let holds = id == lock.id || tree.has_turn(id, path::permits_in(&name));
    let began_ms = if holds { stat.mtime } else { stat.ctime };
    ContenderView {
        label: label_in(start_of_data(tree, id, MAX_LABEL_BYTES)),
        kind: if lock.is_fair { tree[id].contender_kind() } else { Some(LockKind::Unfair) },
        holds,
        token: token_in(&name).unwrap_or(stat.czxid.0),
        since_ms: stat.ctime,
        elapsed_ms: now_ms.saturating_sub(began_ms).max(0) as u64,
        session: stat.ephemeral_owner,
    }
}

fn as_text<S: Serializer>(kind: &Option<LockKind>, serializer: S) -> Result<S::Ok, S::Error> {
    kind.map(|kind| kind.to_string()).serialize(serializer)
}

/// The ephemeral znodes that anyone could find by listing from the root down. Being readable is not
/// enough, because a name can be a secret too.
fn visible_ephemerals(tree: &Tree) -> impl Iterator<Item = (SessionId, NodeId)> {
    let mut known = HashMap::default();
    first_ephemerals(tree).filter(move |(_, id)| is_visible(tree, *id, &mut known))
}

fn first_ephemerals(tree: &Tree) -> impl Iterator<Item = (SessionId, NodeId)> {
    let keyed = tree.all_ephemerals().map(|ephemeral @ (_, id)| (ephemeral, id));
    tree.take_by_weight(keyed, MAX_EPHEMERAL_WEIGHT).map(|(ephemeral, _)| ephemeral)
}

/// Whether anyone may read the znode and all of its ancestors. `known` keeps the answers so far.
fn is_visible(tree: &Tree, id: NodeId, known: &mut HashMap<NodeId, bool>) -> bool {
    if let Some(answer) = known.get(&id) {
        return *answer;
    }
    let answer = tree[id].acl.is_public()
        && (id == NodeId::ROOT || is_visible(tree, tree[id].parent, known));
    known.insert(id, answer);
    answer
}

/// The znode's name behind a slash. The parsers of names take a path, and the real one can be long.
fn name_as_path(tree: &Tree, id: NodeId) -> String {
    format!("/{}", String::from_utf8_lossy(tree[id].name()))
}

fn start_of_data(tree: &Tree, id: NodeId, max_bytes: usize) -> &[u8] {
    let data = tree[id].data().unwrap_or_default();
    &data[..data.len().min(max_bytes)]
}
