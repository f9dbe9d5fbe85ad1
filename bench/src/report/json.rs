//! The results as JSON: an array with one object for each row.

use serde_json::{Value, json};

use super::row::{Row, Summary};
use crate::meter::Measurement;

pub fn json(rows: &[Row]) -> serde_json::Result<String> {
    let objects: Vec<_> = rows.iter().map(row_object).collect();
    Ok(serde_json::to_string_pretty(&objects)? + "\n")
}

fn row_object(row: &Row) -> Value {
    json!({
        "work": row.name,
        "unit": row.unit.to_string().trim(),
        "paddock": summary_object(&row.ours),
        "peer_name": row.peer,
        "peer": summary_object(&row.theirs),
        "ratio": row.ratio(),
        "target": row.target,
    })
}

fn summary_object(rounds: &[Measurement]) -> Option<Value> {
    let Summary { median, gave_up, spread, latencies_ms, least_share, side_effects } =
        Summary::of(rounds)?;
    Some(json!({
        "median": median,
        "spread": spread,
        "rounds_that_gave_up": gave_up,
        "p50_p99_longest_ms": latencies_ms,
        "least_share": least_share,
        "side_effects": side_effects,
    }))
}
