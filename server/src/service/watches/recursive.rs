//! Finds the recursive watchers of one changed path after another.
//!
//! A recursive watch on any ancestor counts, and looking up every ancestor of a deep path hashes
//! megabytes. A session's end can change millions of paths that mostly begin alike. So the
//! ancestors that a path shares with the one before it are not looked up again.

use std::collections::BTreeMap;

use super::table::{WatchKind, WatchTable};
use crate::state::Caller;

/// The result of the last search. It is valid for as long as no recursive watch is added or
/// removed.
#[derive(Default)]
pub struct RecursiveWatchers {
    path: String,
    /// The watchers of `path`, each with the length of the shortest ancestor at which it watches.
    watchers: BTreeMap<Caller, usize>,
}

impl RecursiveWatchers {
    /// The connections that have a recursive watch on `path` or on one of its ancestors.
    pub fn of(&mut self, path: &str, table: &WatchTable) -> impl Iterator<Item = Caller> {
        // An ancestor is the start of a path, so its length stands for it. The last path had the
        // same ancestor if the two also agree on the slash that follows it.
        let shared_bytes = common_prefix_bytes(path.as_bytes(), self.path.as_bytes());
        self.watchers.retain(|_, length| *length < shared_bytes);

        let root = (shared_bytes <= 1).then_some(1);
        let unshared = shared_bytes.max(1)..path.len();
        let below_root = unshared.filter(|at| path.as_bytes()[*at] == b'/');
        for length in root.into_iter().chain(below_root).chain([path.len()]) {
            let watchers = table.watchers(&path[..length], WatchKind::Recursive);
            for caller in watchers.into_iter().flatten() {
                self.watchers.entry(*caller).or_insert(length);
            }
        }
        path.clone_into(&mut self.path);
        self.watchers.keys().copied()
    }
}

fn common_prefix_bytes(a: &[u8], b: &[u8]) -> usize {
    /// Runs of bytes compare many times faster than single ones.
    const RUN_BYTES: usize = 128;
    let runs = a.chunks_exact(RUN_BYTES).zip(b.chunks_exact(RUN_BYTES));
    let start = RUN_BYTES * runs.take_while(|(a, b)| a == b).count();
    start + a[start..].iter().zip(&b[start..]).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use paddock_proto::{SessionId, Zxid, path};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Names that begin alike, that differ inside a character, and that are longer than one
    /// compared run.
    fn any_path() -> impl Strategy<Value = String> {
        let names = vec!["a".into(), "ab".into(), "é".into(), "è".into(), "a".repeat(200)];
        let names = vec(proptest::sample::select(names), 0..4);
        names.prop_map(|names| format!("/{}", names.join("/")))
    }

    fn caller(number: u64) -> Caller {
        Caller { session: SessionId(number), connection: Zxid(number) }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(2181),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_search_finds_the_watchers_of_every_ancestor_whatever_was_searched_before(
            watches in vec((0..4u64, any_path()), 0..10),
            changed_paths in vec(any_path(), 1..10),
        ) {
            let mut table = WatchTable::default();
            for (number, watched) in &watches {
                table.insert(caller(*number), watched, WatchKind::Recursive);
            }
            let mut search = RecursiveWatchers::default();
            for changed in changed_paths {
                let expected: BTreeSet<_> = watches
                    .iter()
                    .filter(|(_, watched)| path::ancestors(&changed).any(|above| above == watched))
                    .map(|(number, _)| caller(*number))
                    .collect();
                prop_assert_eq!(BTreeSet::from_iter(search.of(&changed, &table)), expected);
            }
        }
    }
}
