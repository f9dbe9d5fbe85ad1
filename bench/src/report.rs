//! The results, as a Markdown table or as JSON.

use serde::Serialize;
use serde_json::json;

use crate::measure::Measurement;

/// Less is better in all but the first.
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
    pub target: Option<f64>,
    pub peer: Option<String>,
    pub ours: Vec<Measurement>,
    pub theirs: Vec<Measurement>,
}

/// One system's middle round.
#[derive(Serialize)]
struct Summary {
    median: f64,
    /// The range of the rounds, as a share of the median.
    spread: f64,
    p50_p99_longest_ms: Option<[f64; 3]>,
}

impl Summary {
    fn of(rounds: &[Measurement]) -> Option<Self> {
        let mut rounds = rounds.to_vec();
        rounds.sort_by(|a, b| a.value.total_cmp(&b.value));
        let Measurement { value: median, latencies } = *rounds.get(rounds.len() / 2)?;
        Some(Self {
            median,
            spread: (rounds.last()?.value - rounds[0].value) / median,
            p50_p99_longest_ms: latencies,
        })
    }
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

    /// How many times better Paddock is.
    pub fn ratio(&self) -> Option<f64> {
        let (ours, theirs) = (Summary::of(&self.ours)?.median, Summary::of(&self.theirs)?.median);
        Some(if self.unit == Unit::PerSecond { ours / theirs } else { theirs / ours })
    }

    fn cells(&self, rounds: &[Measurement]) -> String {
        let Some(Summary { median, spread, p50_p99_longest_ms }) = Summary::of(rounds) else {
            return " | ".into();
        };
        let spread =
            if rounds.len() > 1 { format!(" ±{:.0}%", spread * 50.0) } else { String::new() };
        let latencies =
            p50_p99_longest_ms.map(|all| all.map(rounded).join(" / ")).unwrap_or_default();
        format!("{}{}{spread} | {latencies}", rounded(median), self.unit)
    }
}

/// To three figures, with commas.
fn rounded(value: f64) -> String {
    let places = 2 - value.abs().max(0.1).log10().floor() as i32;
    let mut text = format!(
        "{:.*}",
        places.max(0) as usize,
        (value * 10f64.powi(places)).round() / 10f64.powi(places)
    );
    if places < 0 {
        (1..text.len()).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    }
    text
}

pub fn table(rows: &[Row]) -> String {
    let mut table = "| work | Paddock | p50 / p99 / longest, ms | peer | its figure | p50 / p99 / longest, ms | ratio | target |\n\
                     |---|--:|--:|---|--:|--:|--:|--:|\n"
        .to_owned();
    for row in rows {
        let peer = row.peer.as_ref().map(|peer| {
            if row.theirs.is_empty() { format!("{peer}: not run") } else { peer.clone() }
        });
        let is_missed = row.ratio().zip(row.target).is_some_and(|(ratio, target)| ratio < target);
        table += &format!(
            "| {} | {} | {} | {} | {} | {}{} |\n",
            row.name,
            row.cells(&row.ours),
            peer.unwrap_or_default(),
            row.cells(&row.theirs),
            row.ratio().map(|ratio| rounded(ratio) + "×").unwrap_or_default(),
            row.target.map(|target| format!("{target}×")).unwrap_or_default(),
            if is_missed { ", missed" } else { "" },
        );
    }
    if rows.iter().any(|row| row.peer.as_deref() == Some("Redis")) {
        table += "\nThe Redis figures are for one node that is neither replicated nor durable, and its lock is not fair.\n";
    }
    table
}

pub fn json(rows: &[Row]) -> serde_json::Result<String> {
    let fields = |row: &Row| {
        json!({
            "work": row.name,
            "unit": row.unit.to_string().trim(),
            "paddock": Summary::of(&row.ours),
            "peer_name": row.peer,
            "peer": Summary::of(&row.theirs),
            "ratio": row.ratio(),
            "target": row.target,
        })
    };
    Ok(serde_json::to_string_pretty(&Vec::from_iter(rows.iter().map(fields)))? + "\n")
}
