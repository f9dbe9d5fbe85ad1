//! Rings in a wait-for graph.
//!
//! The server looks for a ring among the waits that clients have declared, which is a deadlock for
//! certain. Listings look for rings among sessions. Those are only suspicions, because the task
//! that holds a lock need not be the task of the same session that waits for another.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::SessionId;

/// A search for suspected deadlocks gives up after it has looked at this many holders.
const MAX_SUSPICION_STEPS: usize = 200_000;

/// The edges of a shortest ring that leads from `start` back to it. `edges_from` gives each edge
/// that leaves a vertex, with the vertex at its end. It is asked about each vertex at most once.
///
/// The replicated state machine uses this, so a change to which ring it finds needs a new cluster
/// version.
pub fn ring_through<V: Copy + Ord, E: Copy>(
    start: V,
    mut edges_from: impl FnMut(V) -> Vec<(E, V)>,
) -> Option<Vec<E>> {
    // Each vertex that has been reached, with the edge and the vertex from which that happened.
    let mut reached = BTreeMap::new();
    let mut unexplored = VecDeque::from([start]);
    while !reached.contains_key(&start) {
        let from = unexplored.pop_front()?;
        for (edge, to) in edges_from(from) {
            reached.entry(to).or_insert_with(|| {
                unexplored.push_back(to);
                (edge, from)
            });
        }
    }

    let mut ring = Vec::new();
    let mut vertex = start;
    while ring.is_empty() || vertex != start {
        let (edge, from) = reached[&vertex];
        ring.push(edge);
        vertex = from;
    }
    ring.reverse();
    Some(ring)
}

/// The holders and waiters of some locks, by session. `L` names a lock, and `C` a contender.
#[derive(Debug)]
pub struct SessionGraph<L, C> {
    holders: BTreeMap<L, Vec<(SessionId, C)>>,
    waits: BTreeMap<SessionId, Vec<(L, C)>>,
}

/// One wait in a suspected deadlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SuspectedWait<L, C> {
    /// The lock.
    pub lock: L,
    /// The contender that waits for it.
    pub waiter: C,
    /// A holder of it, whose session has the ring's next waiter.
    pub holder: C,
}

/// A shorter wait than this raises no suspicion. Busy sessions form brief rings all the time.
const SUSPICIOUS_WAIT_MS: u64 = 1000;

impl<L, C> Default for SessionGraph<L, C> {
    fn default() -> Self {
        Self { holders: BTreeMap::new(), waits: BTreeMap::new() }
    }
}

impl<L: Copy + Ord, C: Copy> SessionGraph<L, C> {
    /// Adds a contender for a lock that has one permit. `waited_ms` is `None` for a holder.
    pub fn add(&mut self, lock: L, session: SessionId, contender: C, waited_ms: Option<u64>) {
        match waited_ms {
            None => self.holders.entry(lock).or_default().push((session, contender)),
            Some(SUSPICIOUS_WAIT_MS..) => {
                self.waits.entry(session).or_default().push((lock, contender));
            }
            Some(_) => {}
        }
    }

    /// Rings of two or more sessions, in which each waits for a lock that the next holds. Each ring
    /// begins with a session that no earlier ring has.
    pub fn suspected_deadlocks(&self) -> Vec<Vec<SuspectedWait<L, C>>> {
        let holding: BTreeSet<_> = self.holders.values().flatten().map(|(id, _)| *id).collect();
        let mut steps = 0..MAX_SUSPICION_STEPS;
        let mut in_ring = BTreeSet::new();
        let mut rings = Vec::new();
        for &start in self.waits.keys().filter(|session| holding.contains(session)) {
            if in_ring.contains(&start) {
                continue;
            }
            let ring = ring_through(start, |session| {
                let edges = self.waits_of(session).zip(&mut steps);
                let to_others = edges.filter(|((_, holder), _)| *holder != session);
                to_others.map(|((wait, holder), _)| ((session, wait), holder)).collect()
            });
            if let Some(ring) = ring {
                in_ring.extend(ring.iter().map(|(session, _)| *session));
                rings.push(ring.into_iter().map(|(_, wait)| wait).collect());
            }
        }
        rings
    }

    /// Each holder that a session waits for, with that holder's session.
    fn waits_of(&self, id: SessionId) -> impl Iterator<Item = (SuspectedWait<L, C>, SessionId)> {
        self.waits.get(&id).into_iter().flatten().flat_map(|&(lock, waiter)| {
            let holders = self.holders.get(&lock).into_iter().flatten();
            holders.map(move |&(session, holder)| (SuspectedWait { lock, waiter, holder }, session))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The locks in each suspected deadlock. A hold or a wait is a session and a lock.
    fn suspected(holds: &[(u64, char)], waits: &[(u64, char)]) -> Vec<String> {
        let mut graph = SessionGraph::default();
        for &(session, lock) in holds {
            graph.add(lock, SessionId(session), (), None);
        }
        for &(session, lock) in waits {
            graph.add(lock, SessionId(session), (), Some(SUSPICIOUS_WAIT_MS));
        }
        let rings = graph.suspected_deadlocks();
        rings.iter().map(|ring| ring.iter().map(|wait| wait.lock).collect()).collect()
    }

    #[test]
    fn each_ring_is_reported_once_and_without_those_that_only_wait_behind_it() {
        let holds = [(1, 'a'), (2, 'b'), (3, 'c'), (4, 'd'), (5, 'e'), (6, 'f')];
        let waits = [(1, 'b'), (2, 'c'), (3, 'd'), (4, 'b'), (5, 'f'), (6, 'e')];
        assert_eq!(suspected(&holds, &waits), ["cdb", "fe"]);
    }

    #[test]
    fn tasks_of_one_session_that_wait_for_each_other_raise_no_suspicion() {
        assert!(suspected(&[(1, 'a')], &[(1, 'a'), (2, 'a')]).is_empty());
    }

    #[test]
    fn two_readers_that_both_ask_for_the_write_lock_are_suspected() {
        assert_eq!(suspected(&[(1, 'a'), (2, 'a')], &[(1, 'a'), (2, 'a')]), ["aa"]);
    }
}
