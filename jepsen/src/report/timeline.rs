//! A violation on a timeline: a row for each of its operations, and for each fault at that time.
//!
//! An operation may take a millisecond and a fault ten seconds, and a violation is a matter of
//! order. So the axis spaces the beginnings and ends evenly, and each row gives its own times.

use std::collections::BTreeSet;
use std::time::Duration;

use maud::{Markup, html};

use super::text::lines;
use super::words::{self, tell};
use crate::analysis::Analysis;
use crate::history::{Operation, Point};
use crate::verdict::NamedVerdict;

/// A fault that ended this shortly before an operation may still be its cause.
const AFTERMATH: Duration = Duration::from_secs(3);

const MAX_FAULTS: usize = 10;

pub fn timeline(analysis: &Analysis, verdict: &NamedVerdict) -> Markup {
    let evidence = verdict.evidence();
    let mut faults = faults_at_the_time(analysis, evidence);
    let left_out = faults.len().saturating_sub(MAX_FAULTS);
    faults.truncate(MAX_FAULTS);
    faults.sort_by_key(|fault| fault.invoked);
    let axis = Axis::of(evidence.iter().chain(faults.iter().copied()));
    html! {
        @if !evidence.is_empty() {
            h3 { "The operations" }
            ol.timeline {
                @for operation in evidence {
                    (axis.row(operation, verdict.name, &css_class(operation, evidence)))
                }
            }
        }
        h3 { @if evidence.is_empty() { "The last faults" } @else { "The faults at that time" } }
        @if faults.is_empty() { p { "There were none." } }
        ul.timeline {
            @for fault in faults { (axis.row(fault, verdict.name, "fault")) }
        }
        p.note {
            @if left_out > 0 { "The chart of faults below has " (left_out) " more. " }
            "The bars show what came before what, and are not to scale. "
            "The lines are those of history.jsonl."
        }
    }
}

/// The faults between the first and the last operation, with those nearest to one in front. A
/// violation without operations was found at the end of the run.
fn faults_at_the_time<'a>(analysis: &'a Analysis, evidence: &[Operation]) -> Vec<&'a Operation> {
    let mut spans: Vec<_> = evidence.iter().map(span).collect();
    if spans.is_empty() {
        let mut faults: Vec<_> = analysis.faults().collect();
        faults.sort_by_key(|fault| std::cmp::Reverse(fault.completed));
        return faults;
    }
    spans.sort_unstable();
    let first = spans[0].0.saturating_sub(AFTERMATH);
    let last = spans.iter().map(|(_, end)| *end).max().unwrap_or(first);
    let mut faults: Vec<_> = analysis.faults().collect();
    faults.retain(|fault| fault.invoked.time() <= last && first <= fault.completed.time());
    faults.sort_by_cached_key(|fault| {
        let (from, to) = span(fault);
        let gap = |&(begin, end): &(Duration, Duration)| {
            begin.saturating_sub(to).max(from.saturating_sub(end))
        };
        spans.iter().map(gap).min()
    });
    faults
}

/// A hold has the colour of its kind, and a wait for a lock or an operation that did not succeed
/// is hollow.
fn css_class(operation: &Operation, evidence: &[Operation]) -> String {
    let is_grant = |other: &&Operation| other.f == "acquire" && other.process == operation.process;
    match words::belief(operation) {
        Some(belief) => words::hold_class(&belief, evidence.iter().find(is_grant)).into(),
        None if operation.is_ok() && operation.f != "acquire" => "ok".into(),
        None if operation.is_ok() => "fault hollow".into(),
        None => format!("{} hollow", operation.outcome),
    }
}

fn span(operation: &Operation) -> (Duration, Duration) {
    (operation.invoked.time(), words::end(operation).time())
}

/// The points at which the rows begin and end, in order.
struct Axis(Vec<Point>);

impl Axis {
    fn of<'a>(rows: impl Iterator<Item = &'a Operation>) -> Self {
        let points: BTreeSet<_> = rows.flat_map(|row| [row.invoked, words::end(row)]).collect();
        Self(points.into_iter().collect())
    }

    fn percent(&self, point: Point) -> f64 {
        let place = self.0.partition_point(|other| *other < point);
        100.0 * place as f64 / (self.0.len() - 1).max(1) as f64
    }

    fn row(&self, operation: &Operation, model: &str, class: &str) -> Markup {
        let left = self.percent(operation.invoked);
        let width = (self.percent(words::end(operation)) - left).max(0.0);
        let (from, to) = span(operation);
        let mut times = format!("from {:.3} s", from.as_secs_f64());
        if !operation.is_open() {
            times += &format!(" to {:.3} s", to.as_secs_f64());
        }
        html! {
            li {
                div.words {
                    bdi { (tell(operation, model)) }
                    small { (times) ", " (lines(operation)) }
                }
                div.track {
                    div class=(class) style=(format!("left:{left:.1}%;width:{width:.1}%")) {}
                }
            }
        }
    }
}
