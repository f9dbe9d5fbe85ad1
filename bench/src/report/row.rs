//! One row of the results, and its statistics.

use crate::meter::{Latencies, Measurement, SideEffects};

/// More is better for a rate, and less is better for all the others. A unit displays as a figure's
/// suffix.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Unit {
    #[strum(to_string = "/s")]
    PerSecond,
    #[strum(to_string = " ms")]
    Millis,
    #[strum(to_string = " µs")]
    Micros,
    #[strum(to_string = " MB")]
    Megabytes,
    #[strum(to_string = " B")]
    Bytes,
    #[strum(to_string = "% of a core")]
    PercentOfACore,
}

pub struct Row {
    pub name: String,
    pub unit: Unit,
    /// The [`Row::ratio`] that Paddock is meant to reach.
    pub target: Option<f64>,
    /// The name of what Paddock is compared with, whether or not that was run.
    pub peer: Option<String>,
    /// Paddock's measurement in each round.
    pub ours: Vec<Measurement>,
    /// The peer's measurement in each round.
    pub theirs: Vec<Measurement>,
}

impl Row {
    pub fn new(name: &str, unit: Unit) -> Self {
        Self {
            name: name.into(),
            unit,
            target: None,
            peer: None,
            ours: Vec::new(),
            theirs: Vec::new(),
        }
    }

    /// How many times better Paddock's median is than the peer's, if the peer was run and no
    /// bystander gave up.
    pub fn ratio(&self) -> Option<f64> {
        let median = |rounds| Some(Summary::of(rounds).filter(|it| it.gave_up == 0)?.median);
        let ours = median(&self.ours)?;
        let theirs = median(&self.theirs)?;
        Some(if self.unit == Unit::PerSecond { ours / theirs } else { theirs / ours })
    }
}

/// One system's rounds, summed up.
pub struct Summary {
    pub median: f64,
    /// The number of rounds in which a bystander gave up.
    pub gave_up: usize,
    /// The range of the rounds, as a share of the median.
    pub spread: f64,
    /// The median, 99th-percentile and longest latencies of the median round.
    pub latencies_ms: Option<[f64; 3]>,
    /// The worst [`Measurement::least_share`] of any round.
    pub least_share: Option<f64>,
    /// The worst of each side effect, over all the rounds.
    pub side_effects: Option<SideEffects>,
}

impl Summary {
    /// Returns `None` if there are no rounds.
    pub fn of(rounds: &[Measurement]) -> Option<Self> {
        let mut rounds = rounds.to_vec();
        rounds.sort_by(|a, b| a.value.total_cmp(&b.value));
        let range = rounds.last()?.value - rounds.first()?.value;
        let middle = rounds[rounds.len() / 2];
        Some(Self {
            median: middle.value,
            gave_up: rounds.iter().filter(|round| round.value.is_infinite()).count(),
            spread: range / middle.value,
            latencies_ms: middle
                .latencies
                .map(|Latencies { median, p99, longest }| [median, p99, longest]),
            least_share: rounds.iter().filter_map(|round| round.least_share).reduce(f64::min),
            side_effects: rounds.iter().filter_map(|round| round.side_effects).reduce(worst_of),
        })
    }
}

fn worst_of(one: SideEffects, other: SideEffects) -> SideEffects {
    SideEffects {
        had_election: one.had_election || other.had_election,
        growth_mb: one.growth_mb.max(other.growth_mb),
        failed_clients: one.failed_clients.max(other.failed_clients),
    }
}
