//! Inspects locks from outside: lists who holds and who waits, and takes a lock away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use paddock_proto::lock_names::{
    LockKind, UNFAIR_MARKER, UNFAIR_QUEUE_SUFFIX, label_in, lock_of, token_in,
};
use paddock_proto::lock_queue::LockQueue;
use paddock_proto::path;
use paddock_proto::request::{ANY_VERSION, Owned, Versioned, Write};
use paddock_proto::wait_graph::{SessionGraph, SuspectedWait};
use paddock_proto::{ErrorCode, SessionId, Stat, Zxid};

use crate::error::unless;
use crate::walk::READS_AT_ONCE;
use crate::{Client, Error};

/// One holder of a lock, or one waiter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contender {
    /// The path of the contender's node.
    pub path: String,
    /// The label that the contender gave itself. By default it names the host and the process.
    pub label: String,
    /// What the contender has asked for, unless its node is foreign.
    pub kind: Option<LockKind>,
    /// Whether the contender holds the lock. Otherwise it is waiting for its turn.
    pub holds: bool,
    /// Whether the contender is a reader.
    pub shared: bool,
    /// Whether the node was made by something other than a known lock library, as a job in a queue
    /// of sequential nodes is. Such a node still blocks any lock at its parent's path.
    pub is_foreign: bool,
    /// When the contender asked for the lock, by the leader's clock.
    pub since: SystemTime,
    /// When a holder was granted the lock, by the leader's clock. A waiter has `None`.
    pub held_since: Option<SystemTime>,
    /// The fencing token that the contender has, or will have once it holds the lock.
    pub token: u64,
    /// The highest token that the contender may have. It is above `token` only if the contender's
    /// client can pass an unfair lock among its tasks.
    pub last_token: u64,
    /// The contender's session.
    pub session: SessionId,
    /// Tells this contender apart from a later one at the same path.
    czxid: Zxid,
}

impl Contender {
    /// Describes a node as the only holder of its lock. For a queue, [`in_order`] corrects that.
    pub(crate) fn new(path: String, data: &[u8], stat: &Stat) -> Self {
        let time =
            |millis: i64| SystemTime::UNIX_EPOCH + Duration::from_millis(millis.max(0) as u64);
        let is_in_queue = stat.is_ephemeral() && !data.starts_with(UNFAIR_MARKER.as_bytes());
        let kind = lock_of(&path).and(LockKind::of_contender(&path)).filter(|_| is_in_queue);
        let token = token_in(&path).unwrap_or(stat.czxid.0);
        Self {
            label: label_in(data),
            kind,
            holds: true,
            shared: false,
            is_foreign: kind.is_none(),
            since: time(stat.ctime),
            held_since: Some(time(stat.mtime)),
            token,
            last_token: if kind == Some(LockKind::Unfair) { last_token_in(stat) } else { token },
            session: stat.ephemeral_owner,
            czxid: stat.czxid,
            path,
        }
    }

    /// Describes the ephemeral node at an unfair lock's own path.
    fn at_locks_path(path: String, data: &[u8], stat: &Stat) -> Self {
        Self {
            kind: Some(LockKind::Unfair),
            is_foreign: false,
            last_token: last_token_in(stat),
            ..Self::new(path, data, stat)
        }
    }
}

/// The end of the run of tokens that an unfair lock's contender has reserved.
fn last_token_in(stat: &Stat) -> u64 {
    if stat.version == 0 { stat.mzxid.0 } else { stat.czxid.0 }
}

/// Finds the rings in a [listing](Client::locks) in which each session has waited for a second or
/// more for a lock that the next holds. `now` should agree with the leader's clock.
///
/// A ring is only a suspicion, because the task that holds a lock need not be the task of the same
/// session that waits. It covers the contenders of Curator and kazoo too. Elections and semaphores
/// are left out, since their waiters may wait for ever by design or need only one holder to finish.
pub fn suspected_deadlocks(
    locks: &BTreeMap<String, Vec<Contender>>,
    now: SystemTime,
) -> Vec<Vec<SuspectedWait<&str, &Contender>>> {
    let mut graph = SessionGraph::default();
    for (path, queue) in locks {
        for contender in queue.iter().filter(|it| it.kind.is_some_and(LockKind::raises_suspicion)) {
            let waited = now.duration_since(contender.since).unwrap_or_default();
            let waited_ms = (!contender.holds).then_some(waited.as_millis() as u64);
            graph.add(path.as_str(), contender.session, contender, waited_ms);
        }
    }
    graph.suspected_deadlocks()
}

/// Sorts one queue's contenders, and marks those that have their turn.
fn in_order(mut contenders: Vec<Contender>) -> Vec<Contender> {
    // A listing can catch a writer just before its downgrade, and then also the reader that
    // replaces it and carries its token. Left in, the two would seem to wait for each other.
    let replaced: BTreeSet<_> =
        contenders.iter().filter_map(|contender| token_in(&contender.path)).map(Zxid).collect();
    contenders.retain(|contender| !replaced.contains(&contender.czxid));

    contenders.sort_by_key(|contender| (place_of(contender).number, contender.czxid));
    let mut queue = LockQueue::default();
    for (id, contender) in (0..).zip(&contenders) {
        queue.insert(id, place_of(contender));
    }
    let front = queue.front(contenders.iter().map(permits_of).max().unwrap_or(0));
    for contender in &mut contenders {
        let place = place_of(contender);
        contender.shared = place.shared;
        contender.holds = front.has_turn(place, permits_of(contender));
        contender.held_since.take_if(|_| !contender.holds);
    }
    contenders
}

fn place_of(contender: &Contender) -> path::Contender {
    path::Contender::parse(contender.path.as_bytes()).expect("only contenders were read")
}

/// A hand-made name can say zero, which would mean that the contender never waits.
fn permits_of(contender: &Contender) -> u32 {
    path::split(&contender.path).map_or(1, |(_, name)| path::permits_in(name).max(1))
}

/// These methods only read, apart from [`Client::force_release`], so dropping one has no effect.
impl Client {
    /// Lists the holders and waiters of the lock at `path`, in queue order. A task that waits
    /// for an unfair lock behind another task of its client is listed only after 100 ms.
    ///
    /// # Errors
    /// Any [`Error`], except that a missing path is a lock with no contenders.
    pub async fn contenders(&self, path: &str) -> Result<Vec<Contender>, Error> {
        let Some((data, stat)) = unless(ErrorCode::NoNode, self.get(path).await)? else {
            return Ok(Vec::new());
        };
        if !stat.is_ephemeral() {
            return self.queue(path).await;
        }

        // An ephemeral node at the lock's own path is the holder of an unfair lock.
        let holder = Contender::at_locks_path(path.into(), &data, &stat);
        let queue_path = [path, UNFAIR_QUEUE_SUFFIX].concat();
        let has_room_for_queue = self.server_path(&queue_path).is_ok();
        let mut queue =
            if has_room_for_queue { self.queue(&queue_path).await? } else { Vec::new() };
        queue.retain(|contender| contender.kind == Some(LockKind::Unfair));
        // A holder that found the lock free has no queue, or a bare place-holder at the head of
        // one.
        match queue.first_mut() {
            None => queue.push(holder),
            Some(head) if place_of(head).number == 0 => *head = holder,
            Some(_) => {}
        }
        Ok(queue)
    }

    /// Lists the contenders that are children of `path`.
    async fn queue(&self, path: &str) -> Result<Vec<Contender>, Error> {
        let client = self.local_reads();
        let mut queue = Vec::new();
        let mut seen = BTreeSet::new();
        // A downgrade can replace a node between the listing and the read of that node. So if a
        // listed node has gone, list once more to find its replacement.
        for _ in 0..2 {
            let names = unless(ErrorCode::NoNode, client.children(path).await)?.unwrap_or_default();
            let mut new_paths = Vec::new();
            for name in names {
                let is_contender = path::Contender::parse(name.as_bytes()).is_some();
                if is_contender && seen.insert(name.clone()) {
                    new_paths.push(path::join(path, &name));
                }
            }
            let reads = stream::iter(new_paths).map(|path| client.contender(path));
            let found: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
            queue.extend(found.into_iter().flatten());
            if queue.len() == seen.len() {
                break;
            }
        }
        Ok(in_order(queue))
    }

    /// Lists every lock at or below `root` that has a contender, by path. This reads the whole
    /// subtree.
    ///
    /// # Errors
    /// Any [`Error`]. Nodes that may not be read are left out.
    pub async fn locks(&self, root: &str) -> Result<BTreeMap<String, Vec<Contender>>, Error> {
        let mut paths = BTreeSet::new();
        self.walk(root, |path, data, stat| {
            let is_unfair = data.starts_with(UNFAIR_MARKER.as_bytes()) || path == root;
            let lock = if is_unfair { Some(&*path) } else { lock_of(&path) };
            if let Some(lock) = lock
                && stat.is_ephemeral()
            {
                paths.insert(String::from(lock));
            }
        })
        .await?;
        let client = self.local_reads();
        let locks = stream::iter(paths)
            .map(async |path| client.contenders(&path).await.map(|queue| (path, queue)));
        let mut locks: BTreeMap<_, _> = locks.buffered(READS_AT_ONCE).try_collect().await?;
        locks.retain(|_, queue| !queue.is_empty());
        Ok(locks)
    }

    /// Takes a lock away from a holder, or removes a waiter. Returns whether the contender was
    /// still there. A later contender at the same path is never removed in its place.
    ///
    /// The next holder may begin before the old one has heard of its loss, so only fencing protects
    /// the work. The same goes for a waiter, which may be granted the lock just as it is removed.
    ///
    /// # Errors
    /// Any [`Error`].
    ///
    /// # Cancel safety
    /// As for any write: see [`Client`].
    pub async fn force_release(&self, contender: &Contender) -> Result<bool, Error> {
        let path = self.server_path(&contender.path)?;
        let is_same = Write::CheckCzxid(Owned { path: path.clone(), czxid: contender.czxid });
        let delete = Write::Delete(Versioned { path, version: ANY_VERSION });
        match self.multi(vec![is_same, delete]).await? {
            Ok(_) => Ok(true),
            Err((_, ErrorCode::NoNode)) => Ok(false),
            Err((_, code)) => Err(Error::refused(&contender.path)(code)),
        }
    }

    /// Reads the contender at `path`, unless it has left.
    async fn contender(&self, path: String) -> Result<Option<Contender>, Error> {
        let node = unless(ErrorCode::NoNode, self.get(&path).await)?;
        Ok(node.map(|(data, stat)| Contender::new(path, &data, &stat)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each of these nodes, created in this order, is listed as a holder.
    fn holders(names: &[&str]) -> Vec<bool> {
        let contenders = (1..).zip(names).map(|(czxid, name)| {
            let stat = Stat { czxid: Zxid(czxid), ..Stat::default() };
            Contender::new(path::join("/lock", name), b"", &stat)
        });
        in_order(contenders.collect()).iter().map(|contender| contender.holds).collect()
    }

    #[test]
    fn contenders_with_one_number_are_listed_as_waiting_for_each_other() {
        assert_eq!(holders(&["lock-0000000001", "by-hand-0000000001"]), [false, false]);
        assert_eq!(holders(&["__READ__0000000001", "by-hand-0000000001"]), [false, false]);
    }

    #[test]
    fn a_writer_that_was_read_just_before_its_downgrade_gives_way_to_its_reader() {
        let reader = format!("{}__READ__0000000001", paddock_proto::lock_names::token_marker(1));
        assert_eq!(holders(&["__WRIT__0000000001", "__WRIT__0000000003", &reader]), [true, false]);
    }

    #[test]
    fn a_name_that_claims_no_permits_still_waits() {
        assert_eq!(holders(&["lock-0000000001", "permits0-x-0000000002"]), [true, false]);
    }

    #[test]
    fn a_semaphore_is_listed_with_as_many_holders_as_its_names_have_permits() {
        let names = [1, 2, 3].map(|number| format!("permits2-lease-{number:010}"));
        assert_eq!(holders(&names.each_ref().map(String::as_str)), [true, true, false]);
    }
}
