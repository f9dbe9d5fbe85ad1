//! The results, as a Markdown table or as JSON.

use serde_json::json;

use crate::measure::Measurement;

pub struct Row {
    pub name: &'static str,
    pub paddock: Vec<Measurement>,
    pub zookeeper: Vec<Measurement>,
}

/// The medians of one system's rounds.
struct Summary {
    per_second: f64,
    /// The range of the rates, as a share of their median.
    spread: f64,
    p50_micros: f64,
    p99_micros: f64,
}

impl Summary {
    fn of(rounds: &[Measurement]) -> Option<Self> {
        let sorted = |figure: fn(&Measurement) -> f64| {
            let mut figures: Vec<_> = rounds.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures
        };
        let (rates, middle) = (sorted(|round| round.per_second), rounds.len() / 2);
        Some(Self {
            spread: (rates.last()? - rates[0]) / rates[middle],
            per_second: rates[middle],
            p50_micros: sorted(|round| round.p50.as_secs_f64() * 1e6)[middle],
            p99_micros: sorted(|round| round.p99.as_secs_f64() * 1e6)[middle],
        })
    }
}

impl Row {
    fn summaries(&self) -> ([Option<Summary>; 2], Option<f64>) {
        let (ours, theirs) = (Summary::of(&self.paddock), Summary::of(&self.zookeeper));
        let ratio = ours
            .as_ref()
            .zip(theirs.as_ref())
            .map(|(ours, theirs)| ours.per_second / theirs.per_second);
        ([ours, theirs], ratio)
    }
}

pub fn table(rows: &[Row]) -> String {
    let cells = |summary: Option<Summary>| match summary {
        Some(Summary { per_second, spread, p50_micros, p99_micros }) => {
            format!(
                "{per_second:>9.0} ±{:>2.0}% | {p50_micros:>6.0} / {p99_micros:>6.0}",
                spread * 50.0
            )
        }
        None => format!("{:14} | {:15}", "", ""),
    };
    let mut table = format!(
        "| {:31} | Paddock, per s | p50 / p99, µs   | ZooKeeper, per s | p50 / p99, µs | ratio |\n\
         |---|--:|--:|--:|--:|--:|\n",
        "work"
    );
    for row in rows {
        let (summaries, ratio) = row.summaries();
        let ratio = ratio.map(|ratio| format!("{ratio:.1}×")).unwrap_or_default();
        table +=
            &format!("| {:31} | {} | {ratio:>5} |\n", row.name, summaries.map(cells).join(" | "));
    }
    table
}

pub fn json(rows: &[Row]) -> String {
    let fields = |Summary { per_second, spread, p50_micros, p99_micros }| json!({ "per_second": per_second, "spread": spread, "p50_us": p50_micros, "p99_us": p99_micros });
    let rows = rows.iter().map(|row| {
        let ([ours, theirs], ratio) = row.summaries();
        json!({ "work": row.name, "paddock": ours.map(fields), "zookeeper": theirs.map(fields), "ratio": ratio })
    });
    format!("{:#}\n", json!(rows.collect::<Vec<_>>()))
}
