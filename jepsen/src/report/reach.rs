//! How far a range of seeds has reached: how many of them entered each rare state.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use paddock_platform::RareState;
use strum::VariantArray;

const COLUMNS: usize = 3;

#[derive(Default)]
pub struct Reach(BTreeMap<RareState, u64>);

impl Reach {
    /// Counts one seed, which has entered these states.
    pub fn add(&mut self, states: &BTreeSet<RareState>) {
        for &state in states {
            *self.0.entry(state).or_default() += 1;
        }
    }

    /// The names of the states that no seed has entered.
    pub fn missed(&self) -> Vec<String> {
        let missed = RareState::VARIANTS.iter().filter(|state| !self.0.contains_key(state));
        missed.map(RareState::to_string).collect()
    }
}

/// A table with the rarest states first.
impl fmt::Display for Reach {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |state| (self.0.get(state).copied().unwrap_or(0), state);
        let counts = Vec::from_iter(BTreeSet::from_iter(RareState::VARIANTS.iter().map(count)));
        writeln!(out, "So many seeds entered each rare state:")?;
        for row in counts.chunks(COLUMNS) {
            let cells = row.iter().map(|(seeds, state)| format!("{seeds:>7} {state:<25}"));
            writeln!(out, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
