//! The HTML report: each violation on a timeline, the command that repeats the run, the verdicts
//! and the charts. The page has no script, and every text from a history is escaped.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts::Charts;
use super::text::{Replay, tally};
use super::timeline::timeline;
use crate::analysis::Analysis;
use crate::prose::sentence;
use crate::verdict::{NamedVerdict, Validity};

const STYLE: &str = include_str!("style.css");

/// `notes` are paragraphs that say what the verdict covers.
pub fn page(analysis: &Analysis, replay: &Replay, notes: &[String]) -> String {
    let validity = analysis.validity();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "Paddock: " (validity) }
            style { (PreEscaped(STYLE)) }

            h1 class=(css_class(validity)) { "Result: " (validity) }
            @for verdict in &analysis.verdicts {
                @if verdict.validity() == Validity::Violation { (violation(analysis, verdict)) }
            }
            h3 { (replay.label()) }
            pre { (replay.command) }

            h2 { "Verdicts" }
            dl.verdicts {
                @for verdict in &analysis.verdicts { (verdict_row(analysis, verdict)) }
            }
            @if let Some(wait) = analysis.longest_wait() {
                p { "The longest wait for service was " (wait) "." }
            }
            @for note in notes { p { (note) } }
            (charts(analysis))
        }
    };
    page.into_string()
}

fn violation(analysis: &Analysis, verdict: &NamedVerdict) -> Markup {
    html! {
        section.violation {
            h2 { "What went wrong in " (verdict.name) }
            p.reason { bdi { (sentence(verdict.reason().unwrap_or_default())) } }
            (timeline(analysis, verdict))
        }
    }
}

fn verdict_row(analysis: &Analysis, verdict: &NamedVerdict) -> Markup {
    let operations: Vec<_> =
        analysis.client_operations().filter(|operation| operation.is_of(verdict.name)).collect();
    html! {
        dt { (verdict.name) }
        dd {
            span class=(css_class(verdict.validity())) { (verdict.validity()) }
            @if let Some(reason) = verdict.reason() { ": " bdi { (reason) } }
            @if !operations.is_empty() { " " small { (tally(operations)) } }
        }
    }
}

fn charts(analysis: &Analysis) -> Markup {
    let charts = Charts::new(analysis);
    let locks = charts.lock_holders();
    html! {
        h2 { "Faults" }
        p.note {
            "Faults are shaded in every chart. "
            @if charts.has_marks() {
                span.mark { "▼ marks where each operation of a violation ended." }
            }
        }
        (charts.faults())

        h2 { "Latency" }
        (legend(&[("ok", "ok"), ("fail", "failed"), ("info", "unknown")]))
        (charts.latency())
        p.note { "Waiting for a watch or a lock, and holding a lock, are left out." }

        h2 { "Operations that succeeded, per second" }
        (charts.throughput())

        @if !locks.is_empty() {
            h2 { "Who held each lock" }
            (legend(&[
                ("alone", "exclusive"),
                ("shared", "one of many readers"),
                ("permit", "one of a semaphore's permits"),
                ("lost", "the lock was lost"),
            ]))
            @for (workload, chart) in locks {
                h3 { (workload) }
                (chart)
            }
        }
    }
}

fn legend(keys: &[(&str, &str)]) -> Markup {
    html! {
        p { @for (class, meaning) in keys { span.key { span class=(class) { "■ " } (meaning) } " " } }
    }
}

fn css_class(validity: Validity) -> String {
    format!("{validity:?}")
}
