//! The results as a Markdown table.

use super::row::{Row, Summary, Unit};
use crate::meter::{Measurement, SideEffects};

const HEADER: &str = "\
| work | Paddock | p50 / p99 / longest ms, or side effects | peer | its figure | p50 / p99 / longest ms, or side effects | ratio | target |
|---|--:|--:|---|--:|--:|--:|--:|
";

const REDIS_CAVEAT: &str = "
The Redis figures are for one node that is neither replicated nor durable, and its lock is not fair.
";

pub fn table(rows: &[Row]) -> String {
    let mut table = HEADER.to_owned();
    for row in rows {
        let cells = [
            row.name.clone(),
            figure_cell(&row.ours, row.unit),
            details_cell(&row.ours),
            peer_cell(row),
            figure_cell(&row.theirs, row.unit),
            details_cell(&row.theirs),
            row.ratio().map(|ratio| three_figures(ratio) + "×").unwrap_or_default(),
            target_cell(row),
        ];
        table += &format!("| {} |\n", cells.join(" | "));
    }
    if rows.iter().any(|row| row.peer.as_deref() == Some("Redis")) {
        table += REDIS_CAVEAT;
    }
    table
}

/// The median of the rounds, plus or minus half their range. A round in which a bystander gave up
/// must not hide behind the median.
fn figure_cell(rounds: &[Measurement], unit: Unit) -> String {
    let Some(Summary { median, gave_up, spread, .. }) = Summary::of(rounds) else {
        return String::new();
    };
    if gave_up > 0 {
        return format!("gave up in {gave_up} of {}", rounds.len());
    }
    let mut cell = format!("{}{unit}", three_figures(median));
    if rounds.len() > 1 {
        cell += &format!(" ±{:.0}%", 100.0 * spread / 2.0);
    }
    cell
}

/// A neighbour's row has its side effects here, and any other row its latencies.
fn details_cell(rounds: &[Measurement]) -> String {
    let Some(summary) = Summary::of(rounds) else { return String::new() };
    let Some(SideEffects { had_election, growth_mb, failed_clients }) = summary.side_effects else {
        let latencies = summary.latencies_ms.map(|all| all.map(three_figures).join(" / "));
        let share = summary.least_share.map(|share| format!(", least share {share:.2}"));
        return latencies.into_iter().chain(share).collect();
    };
    let election = if had_election { "an election" } else { "no election" };
    format!("{election}, +{growth_mb:.0} MB, {failed_clients} cut off")
}

fn peer_cell(row: &Row) -> String {
    match &row.peer {
        Some(peer) if row.theirs.is_empty() => format!("{peer}: not run"),
        Some(peer) => peer.clone(),
        None => String::new(),
    }
}

fn target_cell(row: &Row) -> String {
    match (row.target, row.ratio()) {
        (Some(target), Some(ratio)) if ratio < target => format!("{target}×, missed"),
        (Some(target), _) => format!("{target}×"),
        (None, _) => String::new(),
    }
}

/// Rounds to three significant figures, but to no more than three decimals. Commas separate the
/// thousands.
fn three_figures(value: f64) -> String {
    let decimals = 2 - value.abs().max(0.1).log10().floor() as i32;
    let scale = 10f64.powi(decimals);
    let rounded = (value * scale).round() / scale;
    if let Ok(decimals) = usize::try_from(decimals) {
        return format!("{rounded:.decimals$}");
    }
    let mut digits = format!("{:.0}", rounded.abs());
    let mut group_start = digits.len();
    while group_start > 3 {
        group_start -= 3;
        digits.insert(group_start, ',');
    }
    if rounded < 0.0 { format!("-{digits}") } else { digits }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_has_three_significant_digits_and_commas() {
        let values = [0.0, 0.01234, 0.3894, 18.94, 622.4, 2204.0, 663_400.0, 3_114_000.0];
        let expected = ["0.000", "0.012", "0.389", "18.9", "622", "2,200", "663,000", "3,110,000"];
        assert_eq!(values.map(three_figures), expected);
    }

    #[test]
    fn a_row_shows_medians_and_says_if_its_target_is_missed() {
        let row = Row {
            target: Some(2.5),
            peer: Some("ZooKeeper".into()),
            ours: [11.0, 9.0, 10.0].map(Measurement::of).into(),
            theirs: vec![Measurement::of(20.0)],
            ..Row::new("restart", Unit::Millis)
        };
        let line =
            "| restart | 10.0 ms ±10% |  | ZooKeeper | 20.0 ms |  | 2.00× | 2.5×, missed |\n";
        assert_eq!(table(&[row]), format!("{HEADER}{line}"));
    }

    #[test]
    fn a_row_shows_the_worst_side_effects_of_any_round() {
        let round = |value, had_election, growth_mb, failed_clients| Measurement {
            side_effects: Some(SideEffects { had_election, growth_mb, failed_clients }),
            ..Measurement::of(value)
        };
        let rounds =
            [round(1.0, true, 5.0, 0), round(2.0, false, 7.0, 0), round(3.0, false, 9.0, 4)];
        assert_eq!(details_cell(&rounds), "an election, +9 MB, 4 cut off");
    }

    #[test]
    fn a_row_says_in_how_many_rounds_the_bystander_gave_up() {
        let second = Some(std::time::Duration::from_secs(1));
        let row = Row {
            peer: Some("ZooKeeper".into()),
            ours: [second, None, second].map(Measurement::of_wait).into(),
            theirs: [second; 3].map(Measurement::of_wait).into(),
            ..Row::new("kill", Unit::Millis)
        };
        let line = "| kill | gave up in 1 of 3 |  | ZooKeeper | 1,000 ms ±0% |  |  |  |\n";
        assert_eq!(table(&[row]), format!("{HEADER}{line}"));
    }
}
