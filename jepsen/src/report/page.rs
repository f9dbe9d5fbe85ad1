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
            // A line may break between two options, but not at an option's own hyphens.
            pre { @for word in replay.command.split_inclusive(' ') { span { (word) } } }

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
    let has_faults = analysis.faults().next().is_some();
    let locks = charts.lock_holders();
    html! {
        h2 { "Faults" }
        p.note {
            @if has_faults { "Faults are shaded in every chart. " } @else { "None took effect. " }
            @if charts.has_marks() {
                span.mark { "▼ marks where each operation of a violation ended." }
            }
        }
        @if has_faults { (charts.faults()) }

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

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;

    use super::*;
    use crate::options::{Arguments, Command};
    use crate::runner::Record;
    use crate::{history, verdict};

    /// The page of a run with these completed operations, all of which are a violation's evidence.
    fn page_of(operations: &[(&str, serde_json::Value, serde_json::Value)], text: &str) -> String {
        let event = |event_type, f, value| {
            let event = json!({"process": 1, "type": event_type, "f": f, "value": value});
            serde_json::from_value(event).unwrap()
        };
        let events: Vec<_> = operations
            .iter()
            .flat_map(|(f, input, output)| [event("invoke", f, input), event("ok", f, output)])
            .collect();
        let verdict = verdict::violation(text, &history::operations(&events));
        let record = Record { events, verdicts: vec![NamedVerdict { name: "own", verdict }] };
        let Command::Sim(options) = Arguments::parse_from(["", "sim", "--workload=set"]).command
        else {
            unreachable!()
        };
        let replay = Replay { command: text.into(), is_exact: true };
        page(&Analysis::new(&options.plan(1), &record), &replay, &[text.into()])
    }

    #[test]
    fn a_users_text_stays_text_even_in_an_operation_named_like_a_locks() {
        let text = "<i>&lt;";
        let page = page_of(&[(text, json!(text), json!(text)), ("hold", json!(1), json!(2))], text);
        assert!(!page.contains("<i>") && page.contains("&lt;i&gt;&amp;lt;"));
        assert!(page.contains("Process 1 called “hold” with 1, and got 2."));
    }

    #[test]
    fn a_hold_is_drawn_as_exclusive_only_if_it_is() {
        for (permits, shared, class) in
            [(1, false, "alone"), (1, true, "shared"), (2, false, "permit")]
        {
            let request = json!({"shared": shared, "permits": permits});
            let belief = json!({"until": {"line": 3, "micros": 0}, "shared": shared});
            let operations =
                [("acquire", request, json!({"token": 7})), ("hold", json!(7), belief)];
            assert!(page_of(&operations, "").contains(&format!("<rect class=\"{class} marked\"")));
        }
    }
}
