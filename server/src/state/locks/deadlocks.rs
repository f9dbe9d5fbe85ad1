//! Finds deadlocks among the waits that clients have declared.
//!
//! The tree says who waits for whom, but not which holds and waits belong to one piece of work. So
//! a client whose wait has gone on for a while *declares* it: *this contender waits without a
//! limit, and these holds will not be released before that wait ends.*
//!
//! **A declaration that would close a ring is refused, and its reply describes the ring.** So the
//! declared waits never form a ring, and the log decides which one waiter of a deadlock fails. They
//! are replicated, so an election changes nothing. A declaration ends when its contender gets its
//! turn or leaves.
//!
//! One declared wait leads to another in two ways:
//!
//! - It is blocked by a hold that the other has declared.
//! - It is a reader's, and the other is that of a writer ahead in the same queue. Readers that hold
//!   the lock block the reader only through that writer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use paddock_platform::{planted_bug, rare_state};
use paddock_proto::lock_names::{label_in, lock_of};
use paddock_proto::path::Contender;
use paddock_proto::reply::{MAX_RING_BYTES, Ring, RingLink};
use paddock_proto::request::{DeclareWait, Owned};
use paddock_proto::wait_graph::ring_through;
use paddock_proto::{ErrorCode, Zxid};
use serde::{Deserialize, Serialize};

use super::{Place, unfair};
use crate::state::tree::{Kind, NodeId, Tree};

/// A search gives up after this many steps, and then reports no deadlock. A step looks at one hold
/// or one waiter, and a long path takes a step for each run of so many bytes.
pub const MAX_SEARCH_STEPS: usize = 2000;
const PATH_BYTES_PER_STEP: usize = 128;

/// The most that all declarations may count for, by [`Declaration::bytes`].
const MAX_DECLARED_BYTES: usize = 32 << 20;
const ENTRY_BYTES: usize = 128;

/// A ring shows at most this much of a label.
const MAX_LABEL_BYTES: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct Declaration {
    /// The path of the waiter's znode.
    waiter: Arc<str>,
    holds: Vec<HeldNode>,
}

/// A znode by which a waiter holds a lock. Snapshots store the fields by position.
#[derive(Serialize, Deserialize)]
struct HeldNode {
    lock: Arc<str>,
    node: Arc<str>,
    czxid: Zxid,
}

/// A declared hold. The fields are paths and not ids, so every member searches in the same order.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Hold {
    lock: Arc<str>,
    node: Arc<str>,
    czxid: Zxid,
    /// The waiter that declared it.
    waiter: Arc<str>,
}

#[derive(Default)]
pub struct DeclaredWaits {
    by_place: BTreeMap<Place, Arc<Declaration>>,
    /// The places of the declared waiters that are no readers.
    exclusive: BTreeSet<Place>,
    holds: BTreeSet<Hold>,
    bytes: usize,
}

/// A waiter, and a contender that blocks it.
#[derive(Clone, Copy)]
struct Link {
    waiter: NodeId,
    blocker: NodeId,
}

impl Declaration {
    fn bytes(&self) -> usize {
        let holds = self.holds.iter().map(|held| ENTRY_BYTES + 2 * held.node.len());
        ENTRY_BYTES + self.waiter.len() + holds.sum::<usize>()
    }

    fn holds(&self) -> impl Iterator<Item = Hold> {
        self.holds.iter().map(|HeldNode { lock, node, czxid }| Hold {
            lock: lock.clone(),
            node: node.clone(),
            czxid: *czxid,
            waiter: self.waiter.clone(),
        })
    }
}

impl DeclaredWaits {
    /// Replaces the declaration of the waiter at `place`, whose znode the request names.
    pub fn declare(
        &mut self,
        tree: &Tree,
        place: Place,
        request: &DeclareWait<'_>,
        may_read: impl FnMut(NodeId) -> bool,
    ) -> Result<Ring, ErrorCode> {
        // Holds that do not exist would only use up the steps of others' searches.
        let holds = request.holds.iter().filter_map(|Owned { path, czxid }| {
            let id = tree.find(path).filter(|id| tree[*id].meta.czxid == *czxid)?;
            let lock = lock_path(tree, id, path)?.into();
            Some(HeldNode { lock, node: path.as_ref().into(), czxid: *czxid })
        });
        let declaration =
            Declaration { waiter: request.waiter.path.as_ref().into(), holds: holds.collect() };
        self.remove(place);
        if self.bytes + declaration.bytes() > MAX_DECLARED_BYTES {
            return Err(ErrorCode::QuotaExceeded);
        }
        self.insert(place, Arc::new(declaration));

        let mut steps = 0..MAX_SEARCH_STEPS;
        let ring =
            ring_through(&*request.waiter.path, |waiter| self.links_from(tree, waiter, &mut steps));
        let Some(links) = ring else { return Ok(Ring::default()) };
        rare_state!(DeadlockFound);
        planted_bug!(DeadlockUnreported => return Ok(Ring::default()));
        self.remove(place);
        Ok(describe(tree, &links, may_read))
    }

    pub fn get(&self, place: &Place) -> Option<Arc<Declaration>> {
        self.by_place.get(place).cloned()
    }

    pub fn insert(&mut self, place: Place, declaration: Arc<Declaration>) {
        self.bytes += declaration.bytes();
        self.holds.extend(declaration.holds());
        if !is_reader(&declaration.waiter) {
            self.exclusive.insert(place);
        }
        self.by_place.insert(place, declaration);
    }

    pub fn remove(&mut self, place: Place) {
        let Some(declaration) = self.by_place.remove(&place) else { return };
        self.bytes -= declaration.bytes();
        self.exclusive.remove(&place);
        for hold in declaration.holds() {
            self.holds.remove(&hold);
        }
    }

    /// The declared waits that must end before that of the contender at `path` can.
    fn links_from(&self, tree: &Tree, path: &str, steps: &mut Range<usize>) -> Vec<(Link, &str)> {
        let mut take_step = |path: &str| steps.nth(path.len() / PATH_BYTES_PER_STEP).is_some();
        let mut links = Vec::new();
        if take_step(path)
            && let Some(waiter) = tree.find(path)
            && let Some(own) = Contender::parse(path.as_bytes())
            && let Some(lock) = lock_of(path)
        {
            let from_lock_on = self.holds.range(Hold { lock: lock.into(), ..Hold::default() }..);
            for hold in from_lock_on.take_while(|hold| *hold.lock == *lock && take_step(&hold.node))
            {
                if let Some(blocker) = tree.find(&hold.node)
                    && tree[blocker].meta.czxid == hold.czxid
                    && blocks(tree, blocker, waiter, own)
                {
                    links.push((Link { waiter, blocker }, &*hold.waiter));
                }
            }

            let queue = tree[waiter].parent;
            if own.shared
                && let Some(place) = self.exclusive.range((queue, 0)..(queue, own.number)).next()
                && let writer = &*self.by_place[place].waiter
                && let Some(blocker) = tree.find(writer)
            {
                links.push((Link { waiter, blocker }, writer));
            }
        }
        links
    }
}

/// Whether the znode of a hold keeps `waiter`, which has the place `own`, from its turn.
fn blocks(tree: &Tree, hold: NodeId, waiter: NodeId, own: Contender) -> bool {
    let queue = tree[waiter].parent;
    if tree[hold].parent != queue {
        return tree[queue].meta.kind == Kind::UnfairQueue
            && unfair::lock_of(tree, queue) == Some(hold);
    }
    Contender::parse(tree[hold].name())
        .is_some_and(|other| other.number < own.number && !(other.shared && own.shared))
}

fn is_reader(path: &str) -> bool {
    Contender::parse(path.as_bytes()).is_some_and(|contender| contender.shared)
}

/// The path of the lock for which the znode `id` at `path` contends, if it does.
fn lock_path<'a>(tree: &Tree, id: NodeId, path: &'a str) -> Option<&'a str> {
    if unfair::is_lock(tree, id) { Some(path) } else { lock_of(path) }
}

/// Names the locks and the labels of a ring, apart from those that the caller may not read.
fn describe(tree: &Tree, links: &[Link], mut may_read: impl FnMut(NodeId) -> bool) -> Ring {
    let label = |id: NodeId| {
        let data = tree[id].data().unwrap_or_default();
        label_in(&data[..data.len().min(MAX_LABEL_BYTES)])
    };
    let mut ring = Ring { length: links.len() as u32, links: Vec::new() };
    let mut bytes = 0;
    for &Link { waiter, blocker } in links {
        let mut link = RingLink::default();
        if may_read(tree[waiter].parent) {
            link.lock = lock_of(&tree.path(waiter)).unwrap_or_default().into();
        }
        if may_read(waiter) {
            link.waiter = label(waiter);
        }
        if may_read(blocker) {
            link.blocker = label(blocker);
        }
        bytes += size_of::<[u32; 3]>() + link.lock.len() + link.waiter.len() + link.blocker.len();
        if bytes > MAX_RING_BYTES {
            break;
        }
        ring.links.push(link);
    }
    ring
}
