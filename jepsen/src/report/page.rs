//! The HTML report: the verdicts, the evidence for any violation, and the charts.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts::Charts;
use super::text::tally;
use crate::analysis::Analysis;
use crate::verdict::{NamedVerdict, Validity};

const STYLE: &str = "
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em; color: #222 }
svg { width: 100%; font-size: 10px } td, th { text-align: left; padding: 2px 18px 2px 0; vertical-align: top }
pre { background: #f5f5f5; padding: .8em; white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px }
.Valid { color: #17692f } .NoVerdict { color: #8a6100 } .Violation { color: #b3261e }
.ok { stroke: #2a6fbb; color: #2a6fbb } .fail { stroke: #d98b00; color: #d98b00 } .info { stroke: #b3261e; color: #b3261e }
path { fill: none; stroke-width: 2; stroke-linecap: round } .grid { stroke: #ddd; stroke-width: 1 }
.shade { fill: #000; opacity: .06 } .fault { fill: #666 } .alone { fill: #2a6fbb } .shared { fill: #4fae7b } .lost { fill: #b3261e }";

pub fn page(analysis: &Analysis, replay_command: &str) -> String {
    let validity = analysis.validity();
    let charts = Charts::new(analysis);
    let page = html! {
        (DOCTYPE)
        meta charset="utf-8";
        title { "Paddock: " (validity) }
        style { (PreEscaped(STYLE)) }

        h1 class=(css_class(validity)) { "Result: " (validity) }
        pre { (replay_command) }
        table {
            @for verdict in &analysis.verdicts { (verdict_row(analysis, verdict)) }
        }
        @if let Some(wait) = analysis.longest_wait() {
            p { "The longest wait for service was " (wait) "." }
        }
        @for verdict in &analysis.verdicts {
            @if !verdict.evidence().is_empty() { (evidence(verdict)) }
        }

        h2 { "Faults" }
        (charts.faults())

        h2 { "Latency" }
        p {
            span.ok { "● ok " }
            span.fail { "● failed " }
            span.info { "● unknown" }
            ". Faults are shaded. Waiting for and holding locks is left out."
        }
        (charts.latency())

        h2 { "Operations that succeeded, per second" }
        (charts.throughput())

        @if let Some(chart) = charts.lock_holders() {
            h2 { "Who held each lock" }
            p { "Blue is exclusive, green is shared, and red ended in a loss." }
            (chart)
        }
    };
    page.into_string()
}

fn verdict_row(analysis: &Analysis, verdict: &NamedVerdict) -> Markup {
    let operations: Vec<_> = analysis
        .client_operations()
        .filter(|operation| operation.workload.as_deref() == Some(verdict.name))
        .collect();
    html! {
        tr {
            th { (verdict.name) }
            td class=(css_class(verdict.validity())) { (verdict.validity()) }
            td { @if !operations.is_empty() { (tally(operations)) } }
            td { (verdict.reason().unwrap_or_default()) }
        }
    }
}

fn evidence(verdict: &NamedVerdict) -> Markup {
    html! {
        h2 { "What went wrong in " (verdict.name) }
        pre {
            @for operation in verdict.evidence() {
                @let seconds = operation.invoked.time().as_secs_f64();
                (format!("{seconds:8.3} s  {operation}\n"))
            }
        }
    }
}

fn css_class(validity: Validity) -> String {
    format!("{validity:?}")
}
