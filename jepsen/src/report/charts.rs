//! The report's SVG charts. They all have the same time axis, on which the faults are shaded and
//! the operations of a violation are marked.
//!
//! Heights are in pixels and widths in percent, so a chart fits any window and its text keeps its
//! size.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::words::{self, tell};
use crate::analysis::Analysis;
use crate::history::{EventType, Operation, Point};
use crate::verdict::NamedVerdict;

const PLOT_HEIGHT: f64 = 180.0;
const ROW_HEIGHT: f64 = 16.0;
const ROW_PADDING: f64 = 3.0;
const MIN_BAR_PERCENT: f64 = 0.1;

/// A path cannot use percentages, so it is drawn this wide and then stretched.
const PATH_WIDTH: f64 = 1000.0;

/// More labels than this would run into each other in a narrow window.
const MAX_TICKS: f64 = 6.0;

/// The latency axis runs from 10² to 10⁷ microseconds, which is 0.1 ms to 10 s.
const MIN_LATENCY_EXPONENT: i32 = 2;
const MAX_LATENCY_EXPONENT: i32 = 7;

const THROUGHPUT_BUCKETS: usize = 200;

/// These operations wait for other processes, so their latency says nothing about the cluster.
const WAITING_OPERATIONS: [&str; 8] =
    ["hold", "acquire", "watch", "wait", "catch-up", "nest", "take", "work"];

/// An operation that is drawn as a span of time, with its CSS class.
type Bar<'a> = (&'static str, &'a Operation);

/// A horizontal line with a label at its left.
struct GridLine {
    y: f64,
    label: String,
}

pub struct Charts<'a> {
    analysis: &'a Analysis,
    /// The operations of all violations.
    marked: Vec<&'a Operation>,
    /// The length of the time axis.
    total_micros: f64,
}

impl<'a> Charts<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        let marked = analysis.verdicts.iter().flat_map(NamedVerdict::evidence).collect();
        Self { analysis, marked, total_micros: analysis.end().micros.max(1) as f64 }
    }

    pub fn has_marks(&self) -> bool {
        !self.marked.is_empty()
    }

    /// A row for each kind of fault.
    pub fn faults(&self) -> Markup {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for fault in self.analysis.faults() {
            rows.entry(fault.f.clone()).or_default().push(("fault", fault));
        }
        self.rows(rows.into_iter().collect())
    }

    /// A chart for each workload that has a lock, with a row for each process that held it.
    pub fn lock_holders(&self) -> Vec<(&'a str, Markup)> {
        let mut locks = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        let mut grants_by_process = BTreeMap::new();
        for operation in self.successes() {
            let process = operation.process;
            if operation.f == "acquire" {
                grants_by_process.insert(process, operation);
            }
            let Some(belief) = words::belief(operation) else { continue };
            let css_class = words::hold_class(&belief, grants_by_process.get(&process).copied());
            let workload = operation.workload.as_deref().unwrap_or_default();
            let rows = locks.entry(workload).or_default();
            rows.entry(process).or_default().push((css_class, operation));
        }
        let label = |(process, bars)| (format!("process {process}"), bars);
        let chart = |rows: BTreeMap<_, _>| self.rows(rows.into_iter().map(label).collect());
        locks.into_iter().map(|(workload, rows)| (workload, chart(rows))).collect()
    }

    /// A dot for each operation, on a logarithmic scale.
    pub fn latency(&self) -> Markup {
        let grid = (MIN_LATENCY_EXPONENT..=MAX_LATENCY_EXPONENT).map(|exponent| {
            let micros = 10f64.powi(exponent);
            GridLine { y: latency_y(micros), label: format!("{} ms", micros / 1000.0) }
        });
        let dots = html! {
            @for outcome in [EventType::Ok, EventType::Fail, EventType::Info] {
                path class=(outcome) d=(self.latency_dots(outcome)) {}
            }
        };
        let content = html! {
            (stretched(dots))
            @for (x, y) in self.marked.iter().filter_map(|operation| self.dot(operation)) {
                circle.mark cx=(percent(x)) cy=(format!("{y:.0}")) r="5" {}
            }
        };
        self.frame(PLOT_HEIGHT, grid, content)
    }

    /// The SVG path of the dots for one outcome. Dots that fall on the same pixel are drawn once.
    fn latency_dots(&self, outcome: EventType) -> String {
        let operations = self.analysis.client_operations();
        let dots = operations.filter(|each| each.outcome == outcome).filter_map(|op| self.dot(op));
        let pixels: BTreeSet<_> = dots.map(|(x, y)| ((x * PATH_WIDTH) as u32, y as u32)).collect();
        pixels.iter().map(|(x, y)| format!("M{x} {y}h.01")).collect()
    }

    /// An operation's place in the latency chart, if it has one.
    fn dot(&self, operation: &Operation) -> Option<(f64, f64)> {
        if operation.is_open() || WAITING_OPERATIONS.contains(&operation.f.as_str()) {
            return None;
        }
        let latency = operation.completed.micros - operation.invoked.micros;
        Some((self.x(operation.completed), latency_y(latency as f64)))
    }

    /// A line for the rate of successful operations.
    pub fn throughput(&self) -> Markup {
        let bucket_micros = self.total_micros / THROUGHPUT_BUCKETS as f64;
        let mut rates = [0.0; THROUGHPUT_BUCKETS];
        for operation in self.successes() {
            let bucket = (operation.completed.micros as f64 / bucket_micros) as usize;
            rates[bucket.min(THROUGHPUT_BUCKETS - 1)] += 1e6 / bucket_micros;
        }
        let max_rate = rates.into_iter().fold(1.0, f64::max);
        let y = |rate: f64| PLOT_HEIGHT * (1.0 - rate / max_rate);

        let mut points = Vec::new();
        for (bucket, rate) in rates.into_iter().enumerate() {
            let middle = (bucket as f64 + 0.5) / THROUGHPUT_BUCKETS as f64;
            points.push(format!("{:.1} {:.1}", middle * PATH_WIDTH, y(rate)));
        }
        let grid = [0.0, max_rate / 2.0, max_rate]
            .map(|rate| GridLine { y: y(rate), label: format!("{rate:.0}") });
        let line = html! { path.ok d=(format!("M{}", points.join("L"))) {} };
        self.frame(PLOT_HEIGHT, grid, stretched(line))
    }

    fn successes(&self) -> impl Iterator<Item = &'a Operation> {
        self.analysis.client_operations().filter(|operation| operation.is_ok())
    }

    /// A labelled row of bars for each entry.
    fn rows(&self, rows: Vec<(String, Vec<Bar<'_>>)>) -> Markup {
        let top = |row: usize| row as f64 * ROW_HEIGHT;
        let grid = rows.iter().enumerate().map(|(row, (name, _))| GridLine {
            y: top(row) + ROW_HEIGHT / 2.0,
            label: name.clone(),
        });
        let bars = html! {
            @for (row, (_, bars)) in rows.iter().enumerate() {
                @for &bar in bars {
                    (self.rectangle(bar, top(row) + ROW_PADDING, ROW_HEIGHT - 2.0 * ROW_PADDING))
                    @if words::belief(bar.1).is_some_and(|belief| belief.loss.is_some()) {
                        rect.lost x=(percent(self.x(words::end(bar.1)))) y=(top(row))
                            width="3" height=(ROW_HEIGHT) {}
                    }
                }
            }
        };
        self.frame(top(rows.len()), grid, bars)
    }

    /// Draws the shaded faults, the grid and the time axis, then `content`, and then the marks.
    fn frame(
        &self,
        height: f64,
        grid: impl IntoIterator<Item = GridLine>,
        content: Markup,
    ) -> Markup {
        html! {
            div.chart { svg height=(height) {
                @for fault in self.analysis.faults() {
                    (self.rectangle(("shade", fault), 0.0, height))
                }
                @for GridLine { y, label } in grid {
                    line.grid x2="100%" y1=(y) y2=(y) {}
                    text x="-8" y=(y + 4.0) text-anchor="end" { (label) }
                }
                @for micros in self.ticks() {
                    @let x = percent(micros / self.total_micros);
                    text x=(x) y=(height + 16.0) text-anchor="middle" { (micros / 1e6) " s" }
                }
                (content)
                @for operation in &self.marked {
                    @let x = percent(self.x(words::end(operation)));
                    line.mark x1=(x) x2=(x) y2=(height) {}
                    text.mark x=(x) y="-1" text-anchor="middle" {
                        "▼" title { (tell(operation, "")) }
                    }
                }
            } }
        }
    }

    /// Round times for the axis's labels, in microseconds.
    fn ticks(&self) -> impl Iterator<Item = f64> {
        let least_step = (self.total_micros / MAX_TICKS).max(1.0);
        let decade = 10f64.powi(least_step.log10() as i32);
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * decade);
        let step = steps.find(|step| *step >= least_step).unwrap_or(10.0 * decade);
        (0..=(self.total_micros / step) as u32).map(move |tick| f64::from(tick) * step)
    }

    fn rectangle(&self, (css_class, operation): Bar<'_>, y: f64, height: f64) -> Markup {
        let x = self.x(operation.invoked);
        let width = (self.x(words::end(operation)) - x).max(MIN_BAR_PERCENT / 100.0);
        let is_marked = self.marked.iter().any(|marked| marked.invoked == operation.invoked);
        html! {
            rect.(css_class).marked[is_marked] x=(percent(x)) width=(percent(width)) y=(y)
                height=(height)
            {
                title { (tell(operation, "")) }
            }
        }
    }

    /// A point's share of the time axis.
    fn x(&self, point: Point) -> f64 {
        (point.micros as f64 / self.total_micros).min(1.0)
    }
}

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

fn stretched(paths: Markup) -> Markup {
    let view_box = format!("0 0 {PATH_WIDTH} {PLOT_HEIGHT}");
    html! { svg viewBox=(view_box) preserveAspectRatio="none" { (paths) } }
}

fn latency_y(micros: f64) -> f64 {
    let decades = f64::from(MAX_LATENCY_EXPONENT - MIN_LATENCY_EXPONENT);
    let share = (micros.log10() - f64::from(MIN_LATENCY_EXPONENT)) / decades;
    PLOT_HEIGHT * (1.0 - share.clamp(0.0, 1.0))
}
