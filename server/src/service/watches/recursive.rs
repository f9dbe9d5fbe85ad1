//! Finds the recursive watches of one changed path after another.
//!
//! A recursive watch on any ancestor counts, and looking up every ancestor of a deep path hashes
//! megabytes. A session's end can change very many paths that mostly begin alike. So the ancestors
//! that a path shares with the one before it are not looked up again.

/// The result of the last search. It is valid for as long as no recursive watch is added or
/// removed.
#[derive(Default)]
pub struct AncestorSearch {
    path: String,
    /// What was found at each ancestor of `path` that had anything, behind that ancestor's length.
    found: Vec<(usize, usize)>,
}

impl AncestorSearch {
    /// What `look_up` finds at `path` and at its ancestors.
    pub fn of(
        &mut self,
        path: &str,
        mut look_up: impl FnMut(&str) -> Option<usize>,
    ) -> impl Iterator<Item = usize> {
        // An ancestor is the start of a path, so its length stands for it. The last path had the
        // same ancestor if the two also agree on the slash that follows it.
        let shared_bytes = common_prefix_bytes(path.as_bytes(), self.path.as_bytes());
        self.found.retain(|(length, _)| *length < shared_bytes);

        let root = (shared_bytes <= 1 && path.len() > 1).then_some(1);
        let unshared = shared_bytes.max(1)..path.len();
        let below_root = unshared.filter(|at| path.as_bytes()[*at] == b'/');
        for length in root.into_iter().chain(below_root).chain([path.len()]) {
            self.found.extend(look_up(&path[..length]).map(|found| (length, found)));
        }
        path.clone_into(&mut self.path);
        self.found.iter().map(|(_, found)| *found)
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
    use paddock_proto::path;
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

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(2181),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_search_finds_every_watched_ancestor_once_whatever_was_searched_before(
            watched in vec(any_path(), 0..10),
            changed_paths in vec(any_path(), 1..10),
        ) {
            let look_up = |path: &str| watched.iter().position(|other| other == path);
            let mut search = AncestorSearch::default();
            for changed in changed_paths {
                let mut expected = Vec::from_iter(path::ancestors(&changed).filter_map(look_up));
                let mut found = Vec::from_iter(search.of(&changed, look_up));
                expected.sort_unstable();
                found.sort_unstable();
                prop_assert_eq!(found, expected);
            }
        }
    }
}
