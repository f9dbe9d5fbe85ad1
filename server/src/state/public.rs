//! What a client with no identity at all could find out, in amounts that are quick to gather.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use paddock_proto::admin::SessionInfo;
use paddock_proto::lock_names::{UNFAIR_MARKER, label_in, queue_of, token_in};
use paddock_proto::{ErrorCode, SessionId, Stat, path};
use serde::Serialize;

use super::{NodeId, Tree};

/// Writes wait while these are gathered.
const MOST_EPHEMERALS: usize = 20_000;
const MOST_CHILDREN: usize = 500;
const MOST_LOCKS: usize = 100;
const MOST_CONTENDERS: usize = 20;
const MOST_DATA_BYTES: usize = 4096;
const MOST_LABEL_BYTES: usize = 200;

#[derive(Serialize)]
pub struct NodeView {
    /// The start of the data, if that is text.
    text: Option<String>,
    stat: Stat,
    /// Some of them, if there are many.
    children: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct LockView {
    path: String,
    /// How many there are, of which only the first are in the queue.
    contenders: usize,
    queue: Vec<ContenderView>,
}

#[derive(Serialize)]
struct ContenderView {
    label: String,
    holds: bool,
    token: u64,
    since_ms: i64,
    session: SessionId,
}

pub fn node(tree: &Tree, path: &str) -> Result<NodeView, ErrorCode> {
    let id = tree.find(path).ok_or(ErrorCode::NoNode)?;
    if !tree[id].acl.is_public() {
        return Err(ErrorCode::NoAuth);
    }
    let start = start_of_data(tree, id, MOST_DATA_BYTES);
    let is_text = str::from_utf8(start).map_or_else(|error| error.error_len().is_none(), |_| true);
    let names = tree.children(id).map(|child| String::from_utf8_lossy(tree[child].name()).into());
    Ok(NodeView {
        text: is_text.then(|| String::from_utf8_lossy(start).into()),
        stat: tree.stat(id),
        children: names.take(MOST_CHILDREN).collect(),
    })
}

/// Whether [`sessions`] and [`locks`] look at every ephemeral node.
pub fn is_whole(tree: &Tree) -> bool {
    tree.all_ephemerals().len() <= MOST_EPHEMERALS
}

pub fn sessions(tree: &Tree) -> Vec<SessionInfo> {
    let mut counts = BTreeMap::new();
    ephemerals(tree).for_each(|(session, _)| *counts.entry(session).or_default() += 1);
    let info =
        |(id, ephemerals)| SessionInfo { id, ephemerals, timeout_ms: None, identities: Vec::new() };
    counts.into_iter().map(info).collect()
}

pub fn locks(tree: &Tree) -> Vec<LockView> {
    let lock_of = |(_, id): (_, NodeId)| match tree[id].data() {
        Some(data) if data.starts_with(UNFAIR_MARKER.as_bytes()) => Some((id, false)),
        _ => queue_of(&own_name(tree, id)).map(|_| (tree[id].parent, true)),
    };
    let view = |(id, is_queue): (NodeId, bool)| {
        let queue = tree.queue_from(id, 0).take(MOST_CONTENDERS).map(|(_, id)| id);
        let queue = if is_queue { queue.collect() } else { vec![id] };
        let readable = queue.into_iter().filter(|id| tree[*id].acl.is_public());
        let queue = readable.map(|id| contender(tree, id, is_queue)).collect();
        LockView { path: tree.path(id), contenders: tree.child_count(id).max(1), queue }
    };
    let locks = BTreeSet::from_iter(ephemerals(tree).filter_map(lock_of));
    let mut locks: Vec<_> = locks.into_iter().take(MOST_LOCKS).map(view).collect();
    locks.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    locks
}

fn contender(tree: &Tree, id: NodeId, is_queued: bool) -> ContenderView {
    let (name, stat) = (own_name(tree, id), tree.stat(id));
    ContenderView {
        label: label_in(start_of_data(tree, id, MOST_LABEL_BYTES)),
        holds: !is_queued || tree.has_turn(id, path::permits_in(&name)),
        token: token_in(&name).unwrap_or(stat.czxid.0),
        since_ms: stat.ctime,
        session: stat.ephemeral_owner,
    }
}

/// Only those that can be found by listing from the root down, since a name may be a secret too.
fn ephemerals(tree: &Tree) -> impl Iterator<Item = (SessionId, NodeId)> {
    let mut known = HashMap::default();
    let first = tree.all_ephemerals().take(MOST_EPHEMERALS);
    first.filter(move |(_, id)| is_reachable(tree, *id, &mut known))
}

/// Whether anyone may read the node and all of its ancestors. Each is looked at once.
fn is_reachable(tree: &Tree, id: NodeId, known: &mut HashMap<NodeId, bool>) -> bool {
    if let Some(answer) = known.get(&id) {
        return *answer;
    }
    let answer = tree[id].acl.is_public()
        && (id == NodeId::ROOT || is_reachable(tree, tree[id].parent, known));
    known.insert(id, answer);
    answer
}

/// As a path with one segment.
fn own_name(tree: &Tree, id: NodeId) -> String {
    format!("/{}", String::from_utf8_lossy(tree[id].name()))
}

fn start_of_data(tree: &Tree, id: NodeId, most: usize) -> &[u8] {
    let data = tree[id].data().unwrap_or_default();
    &data[..data.len().min(most)]
}
