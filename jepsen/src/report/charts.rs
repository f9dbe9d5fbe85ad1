//! The report's SVG charts. They all have the same time axis, on which the faults are shaded.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use crate::analysis::Analysis;
use crate::checkers::lock::Belief;
use crate::history::{EventType, Operation, Point};

// Lengths are in the units of the SVG's view box.
const WIDTH: f64 = 1000.0;
const PLOT_LEFT: f64 = 120.0;
const PLOT_RIGHT: f64 = WIDTH - 20.0;
const PLOT_HEIGHT: f64 = 180.0;
const ROW_HEIGHT: f64 = 12.0;
const ROW_PADDING: f64 = 2.0;
const MIN_BAR_WIDTH: f64 = 0.7;

/// The latency axis runs from 10² to 10⁷ microseconds, which is 0.1 ms to 10 s.
const MIN_LATENCY_EXPONENT: i32 = 2;
const MAX_LATENCY_EXPONENT: i32 = 7;

const THROUGHPUT_BUCKETS: usize = 200;

/// These operations wait for other processes, so their latency says nothing about the cluster.
const WAITING_OPERATIONS: [&str; 3] = ["hold", "acquire", "watch"];

/// A span of time.
struct Bar {
    css_class: &'static str,
    from: Point,
    to: Point,
    tooltip: String,
}

/// A horizontal line with a label at its left.
struct GridLine {
    y: f64,
    label: String,
}

pub struct Charts<'a> {
    analysis: &'a Analysis,
    /// The length of the time axis.
    total_micros: f64,
}

impl<'a> Charts<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        let completed = analysis.client_operations().filter(|operation| !operation.is_open());
        let last_completion = completed.map(|operation| operation.completed.micros).max();
        Self { analysis, total_micros: last_completion.unwrap_or(0).max(1) as f64 }
    }

    /// A row for each kind of fault.
    pub fn faults(&self) -> Markup {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for fault in self.analysis.faults() {
            rows.entry(fault.f.clone()).or_default().push(Bar {
                css_class: "fault",
                from: fault.invoked,
                to: fault.completed,
                tooltip: fault.input.to_string(),
            });
        }
        self.timeline(&rows)
    }

    /// A row for each process that held a lock, if any did.
    pub fn lock_holders(&self) -> Option<Markup> {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for hold in self.successes().filter(|operation| operation.f == "hold") {
            let belief: Belief = hold.output().expect("a workload records a hold with its belief");
            let css_class = match belief {
                Belief { loss: Some(_), .. } => "lost",
                Belief { shared: true, .. } => "shared",
                Belief { shared: false, .. } => "alone",
            };
            let workload = hold.workload.as_deref().unwrap_or_default();
            rows.entry(format!("{workload} {:2}", hold.process)).or_default().push(Bar {
                css_class,
                from: hold.invoked,
                to: belief.until,
                tooltip: format!("token {} {}", hold.input, belief.loss.unwrap_or_default()),
            });
        }
        (!rows.is_empty()).then(|| self.timeline(&rows))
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
        self.frame(PLOT_HEIGHT, grid, dots)
    }

    /// The SVG path of the dots for one outcome. Dots that fall on the same pixel are drawn once.
    fn latency_dots(&self, outcome: EventType) -> String {
        let mut pixels = BTreeSet::new();
        for operation in self.analysis.client_operations() {
            let waits_for_others = WAITING_OPERATIONS.contains(&operation.f.as_str());
            if operation.outcome == outcome && !operation.is_open() && !waits_for_others {
                let latency = operation.completed.micros - operation.invoked.micros;
                let x = self.x(operation.invoked.micros);
                pixels.insert((x as u32, latency_y(latency as f64) as u32));
            }
        }
        pixels.iter().map(|(x, y)| format!("M{x} {y}h0")).collect()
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
            let middle = (bucket as f64 + 0.5) * bucket_micros;
            points.push(format!("{:.1} {:.1}", self.x(middle as u64), y(rate)));
        }
        let grid = [0.0, max_rate / 2.0, max_rate]
            .map(|rate| GridLine { y: y(rate), label: format!("{rate:.0}") });
        let line = html! { path.ok d=(format!("M{}", points.join("L"))) {} };
        self.frame(PLOT_HEIGHT, grid, line)
    }

    fn successes(&self) -> impl Iterator<Item = &Operation> {
        self.analysis.client_operations().filter(|operation| operation.is_ok())
    }

    /// A labelled row of bars for each entry.
    fn timeline(&self, rows: &BTreeMap<String, Vec<Bar>>) -> Markup {
        let top = |row: usize| row as f64 * ROW_HEIGHT;
        let grid = rows
            .keys()
            .enumerate()
            .map(|(row, name)| GridLine { y: top(row) + ROW_HEIGHT / 2.0, label: name.clone() });
        let bars = html! {
            @for (row, bars) in rows.values().enumerate() {
                @for bar in bars {
                    (self.rectangle(bar, top(row) + ROW_PADDING, ROW_HEIGHT - 2.0 * ROW_PADDING))
                }
            }
        };
        self.frame(top(rows.len()), grid, bars)
    }

    /// Draws the shaded faults, the grid and the time axis, and then `content` on top of them.
    fn frame(
        &self,
        height: f64,
        grid: impl IntoIterator<Item = GridLine>,
        content: Markup,
    ) -> Markup {
        let shades = self.analysis.faults().map(|fault| Bar {
            css_class: "shade",
            from: fault.invoked,
            to: fault.completed,
            tooltip: fault.f.clone(),
        });
        let tick_micros = (0..=10).map(|tenth| self.total_micros * f64::from(tenth) / 10.0);
        html! {
            svg viewBox=(format!("0 -8 {WIDTH} {}", height + 26.0)) {
                @for shade in shades { (self.rectangle(&shade, 0.0, height)) }
                @for GridLine { y, label } in grid {
                    path.grid d=(format!("M{PLOT_LEFT} {y}H{PLOT_RIGHT}")) {}
                    text x=(PLOT_LEFT - 6.0) y=(y + 3.0) text-anchor="end" { (label) }
                }
                @for micros in tick_micros {
                    text x=(self.x(micros as u64)) y=(height + 14.0) text-anchor="middle" {
                        (format!("{:.1} s", micros / 1e6))
                    }
                }
                (content)
            }
        }
    }

    fn rectangle(&self, bar: &Bar, y: f64, height: f64) -> Markup {
        let x = self.x(bar.from.micros);
        let width = (self.x(bar.to.micros) - x).max(MIN_BAR_WIDTH);
        html! {
            rect class=(bar.css_class) x=(format!("{x:.1}")) width=(format!("{width:.1}"))
                y=(y) height=(height)
            {
                title { (bar.tooltip) }
            }
        }
    }

    fn x(&self, micros: u64) -> f64 {
        let share = (micros as f64 / self.total_micros).min(1.0);
        PLOT_LEFT + share * (PLOT_RIGHT - PLOT_LEFT)
    }
}

fn latency_y(micros: f64) -> f64 {
    let decades = f64::from(MAX_LATENCY_EXPONENT - MIN_LATENCY_EXPONENT);
    let share = (micros.log10() - f64::from(MIN_LATENCY_EXPONENT)) / decades;
    PLOT_HEIGHT * (1.0 - share.clamp(0.0, 1.0))
}
