//! A run's verdicts as text, and as one HTML page that needs nothing else.

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::checkers::lock::Belief;
use crate::checkers::{Doubt, Verdict};
use crate::history::{Kind, Operation, Point};
use crate::runner::{Judged, Summary};

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 120.0;
const PLOT_HEIGHT: f64 = 180.0;
const ROW: f64 = 12.0;

/// Its CSS class, its span and its title.
type Bar<'a> = (&'a str, (Point, Point), String);

const STYLE: &str = "
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em; color: #222 }
svg { width: 100%; font-size: 10px } td, th { text-align: left; padding: 2px 18px 2px 0; vertical-align: top }
pre { background: #f5f5f5; padding: .8em; white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px }
.Valid { color: #17692f } .NoVerdict { color: #8a6100 } .Violation { color: #b3261e }
.ok { stroke: #2a6fbb; color: #2a6fbb } .fail { stroke: #d98b00; color: #d98b00 } .info { stroke: #b3261e; color: #b3261e }
path { fill: none; stroke-width: 2; stroke-linecap: round } .grid { stroke: #ddd; stroke-width: 1 }
.shade { fill: #000; opacity: .06 } .fault { fill: #666 } .alone { fill: #2a6fbb } .shared { fill: #4fae7b } .lost { fill: #b3261e }";

/// One line for a verdict, and the evidence for a violation.
pub fn describe(name: &str, verdict: &Verdict) -> String {
    let (reason, evidence) = explanation(verdict);
    let line = format!(
        "{name:18}{}{}{reason}\n",
        Summary::of(verdict),
        if reason.is_empty() { "" } else { ": " }
    );
    evidence.iter().fold(line, |text, operation| format!("{text}    {operation}\n"))
}

fn explanation(verdict: &Verdict) -> (&str, &[Operation]) {
    match verdict {
        Ok(()) => ("", &[]),
        Err(Doubt::NoVerdict(reason)) => (reason, &[]),
        Err(Doubt::Violation(reason, evidence)) => (reason, evidence),
    }
}

pub fn tally<'a>(operations: impl Iterator<Item = &'a Operation>) -> String {
    let kinds = Vec::from_iter(operations.map(|operation| operation.kind));
    let [ok, failed, unknown] =
        [Kind::Ok, Kind::Fail, Kind::Info].map(|kind| kinds.iter().filter(|k| **k == kind).count());
    format!("{ok} ok, {failed} failed, {unknown} unknown")
}

pub fn page(judged: &Judged, command: &str) -> String {
    let ends =
        judged.work().map(|operation| operation.completed).filter(|end| *end != Point::NEVER);
    let charts =
        Charts { judged, micros: ends.map(|end| end.micros).max().unwrap_or(0).max(1) as f64 };
    let of =
        |name| judged.work().filter(move |operation| operation.workload.as_deref() == Some(name));
    let result = judged.result();
    let page = html! {
        (DOCTYPE) meta charset="utf-8"; title { "Paddock: " (result) } style { (PreEscaped(STYLE)) }
        h1 class=(format!("{result:?}")) { "Result: " (result) }
        pre { (command) }
        table {
            @for (name, verdict) in &judged.verdicts {
                tr {
                    th { (name) }
                    td class=(format!("{:?}", Summary::of(verdict))) { (Summary::of(verdict)) }
                    td { @if of(*name).next().is_some() { (tally(of(*name))) } }
                    td { (explanation(verdict).0) }
                }
            }
        }
        @for (name, verdict) in judged.verdicts.iter().filter(|(_, verdict)| !explanation(verdict).1.is_empty()) {
            h2 { "What went wrong in " (name) }
            pre { @for operation in explanation(verdict).1 { (format!("{:8.3} s  {operation}\n", operation.invoked.time().as_secs_f64())) } }
        }
        h2 { "Faults" } (charts.faults())
        h2 { "Latency" } p { span.ok { "● ok " } span.fail { "● failed " } span.info { "● unknown" } ". Faults are shaded. Waiting for and holding locks is left out." } (charts.latency())
        h2 { "Operations that succeeded, per second" } (charts.throughput())
        @if judged.work().any(|operation| operation.is_ok("hold")) {
            h2 { "Who held each lock" } p { "Blue is exclusive, green is shared, and red ended in a loss." } (charts.holders())
        }
    };
    page.into_string()
}

struct Charts<'a> {
    judged: &'a Judged,
    micros: f64,
}

impl Charts<'_> {
    fn x(&self, point: Point) -> f64 {
        LEFT + (point.micros as f64 / self.micros).min(1.0) * (WIDTH - LEFT - 20.0)
    }

    fn bar(
        &self,
        class: &str,
        (from, to): (Point, Point),
        (y, height): (f64, f64),
        title: &str,
    ) -> Markup {
        let (x, width) = (
            format!("{:.1}", self.x(from)),
            format!("{:.1}", (self.x(to) - self.x(from)).max(0.7)),
        );
        html! { rect class=(class) x=(x) width=(width) y=(y) height=(height) { title { (title) } } }
    }

    /// A time axis with the faults shaded, labels at the left, and `content` on top.
    fn frame(
        &self,
        height: f64,
        labels: impl IntoIterator<Item = (f64, String)>,
        content: Markup,
    ) -> Markup {
        html! {
            svg viewBox=(format!("0 -8 {WIDTH} {}", height + 26.0)) {
                @for fault in self.judged.faults() { (self.bar("shade", (fault.invoked, fault.completed), (0.0, height), &fault.f)) }
                @for (y, label) in labels {
                    path.grid d=(format!("M{LEFT} {y}H{}", WIDTH - 20.0)) {}
                    text x=(LEFT - 6.0) y=(y + 3.0) text-anchor="end" { (label) }
                }
                @for micros in (0..=10).map(|tenth| self.micros * f64::from(tenth) / 10.0) {
                    text x=(self.x(Point { line: 0, micros: micros as u64 })) y=(height + 14.0) text-anchor="middle" { (format!("{:.1} s", micros / 1e6)) }
                }
                (content)
            }
        }
    }

    /// One labelled row of bars for each name.
    fn rows(&self, rows: BTreeMap<String, Vec<Bar<'_>>>) -> Markup {
        let top = |row: usize| row as f64 * ROW;
        let bars = html! {
            @for (row, bars) in rows.values().enumerate() {
                @for (class, span, title) in bars { (self.bar(class, *span, (top(row) + 2.0, ROW - 4.0), title)) }
            }
        };
        self.frame(
            top(rows.len()),
            rows.keys().enumerate().map(|(row, name)| (top(row) + ROW / 2.0, name.clone())),
            bars,
        )
    }

    fn faults(&self) -> Markup {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for fault in self.judged.faults() {
            rows.entry(fault.f.clone()).or_default().push((
                "fault",
                (fault.invoked, fault.completed),
                fault.input.to_string(),
            ));
        }
        self.rows(rows)
    }

    fn holders(&self) -> Markup {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for (hold, belief) in self
            .judged
            .work()
            .filter(|hold| hold.is_ok("hold"))
            .filter_map(|hold| Some((hold, hold.output::<Belief>().ok()?)))
        {
            let class = if belief.loss.is_some() {
                "lost"
            } else if belief.shared {
                "shared"
            } else {
                "alone"
            };
            let row =
                format!("{} {:2}", hold.workload.as_deref().unwrap_or_default(), hold.process);
            let title = format!("token {} {}", hold.input, belief.loss.unwrap_or_default());
            rows.entry(row).or_default().push((class, (hold.invoked, belief.until), title));
        }
        self.rows(rows)
    }

    /// From 0.1 ms to 10 s, on a logarithmic scale. Points that fall on one pixel are drawn once.
    fn latency(&self) -> Markup {
        let y = |micros: f64| PLOT_HEIGHT * (1.0 - ((micros.log10() - 2.0) / 5.0).clamp(0.0, 1.0));
        let is_timed = |operation: &&Operation| {
            operation.completed != Point::NEVER
                && !["hold", "acquire", "watch"].contains(&&*operation.f)
        };
        let dots = |kind| {
            let operations =
                self.judged.work().filter(is_timed).filter(|operation| operation.kind == kind);
            let pixel = |op: &Operation| {
                (
                    self.x(op.invoked) as u32,
                    y(op.completed.micros.saturating_sub(op.invoked.micros) as f64) as u32,
                )
            };
            let pixels: std::collections::BTreeSet<_> = operations.map(pixel).collect();
            pixels.iter().map(|(x, y)| format!("M{x} {y}h0")).collect::<String>()
        };
        let labels = (2..=7)
            .map(|power| 10f64.powi(power))
            .map(|micros| (y(micros), format!("{} ms", micros / 1000.0)));
        self.frame(PLOT_HEIGHT, labels, html! { @for kind in [Kind::Ok, Kind::Fail, Kind::Info] { path class=(kind) d=(dots(kind)) {} } })
    }

    fn throughput(&self) -> Markup {
        const BUCKETS: usize = 200;
        let (mut rates, bucket_micros) = ([0.0; BUCKETS], self.micros / BUCKETS as f64);
        for operation in self.judged.work().filter(|operation| operation.kind == Kind::Ok) {
            rates[((operation.completed.micros as f64 / bucket_micros) as usize)
                .min(BUCKETS - 1)] += 1e6 / bucket_micros;
        }
        let top = rates.iter().copied().fold(1.0, f64::max);
        let y = |rate: f64| PLOT_HEIGHT * (1.0 - rate / top);
        let points = rates.iter().zip(0..).map(|(rate, bucket)| {
            format!(
                "{:.1} {:.1}",
                self.x(Point {
                    line: 0,
                    micros: ((f64::from(bucket) + 0.5) * bucket_micros) as u64
                }),
                y(*rate)
            )
        });
        let labels = [0.0, top / 2.0, top].map(|rate| (y(rate), format!("{rate:.0}")));
        self.frame(
            PLOT_HEIGHT,
            labels,
            html! { path.ok d=(format!("M{}", points.collect::<Vec<_>>().join("L"))) {} },
        )
    }
}
