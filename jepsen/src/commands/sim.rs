//! `sim`: a simulated run for each seed of a range, on several threads, until the first violation.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use paddock_platform::{Bug, RareState};
use parking_lot::Mutex;
use tracing_subscriber::filter::LevelFilter;

use super::output::{Output, PROGRESS_INTERVAL};
use super::shrink::Shrinker;
use crate::analysis::Analysis;
use crate::checkers::service::Wait;
use crate::history::Event;
use crate::options::SimOptions;
use crate::plan::Plan;
use crate::report::Reach;
use crate::sim;
use crate::verdict::Validity;

pub fn simulate(options: &SimOptions, bug: Option<Bug>) -> Result<Validity> {
    let jobs = options.jobs.map_or_else(thread::available_parallelism, Ok)?;
    let search = Mutex::new(Search::new(options.seed.clone()));
    // The lock is released on return, so it is not held while a seed runs.
    let next_seed = || search.lock().next_seed();
    thread::scope(|scope| {
        for _ in 0..jobs.get() {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let run = FinishedRun::simulate(options.plan(seed));
                    search.lock().add(run);
                }
            });
        }
    });

    let search = search.into_inner();
    println!("{}", search.summary());
    if let Some((seed, wait)) = search.tightest_wait.filter(|_| search.results.len() > 1) {
        println!("The wait for service came nearest to its bound with seed {seed}: {wait}.");
    }
    if search.results.len() > 1 {
        print!("{}", search.reach);
    }
    let mut worst = search.worst.expect("the range of seeds is not empty");
    let validity = worst.analysis.validity();
    // A replay must give the very run that it names, and a log must be of the reported run.
    let is_replay = options.only.is_some() || LevelFilter::current() != LevelFilter::OFF;
    if validity == Validity::Violation && options.shrink > 0 && !is_replay {
        let simulate = |plan: &Plan| FinishedRun::simulate(plan.clone()).analysis;
        let shrinker = Shrinker { simulate, jobs, max_runs: options.shrink };
        worst = FinishedRun::simulate(shrinker.shrink(&worst.plan, worst.analysis));
        assert_eq!(worst.analysis.validity(), validity, "a plan must replay exactly");
    }
    // If many seeds all passed, none of them deserves a report more than another.
    if validity != Validity::Valid || search.results.len() == 1 {
        println!("{}", worst.plan.describe_world());
        let output = Output::create(&options.common.out, "sim", &worst.plan, bug)?;
        output.write(&worst.events, &worst.analysis)?;
    }
    let missed = search.reach.missed();
    if options.require_reach && validity == Validity::Valid && !missed.is_empty() {
        println!("No verdict, because no seed entered {}.", missed.join(", "));
        return Ok(Validity::NoVerdict);
    }
    Ok(validity)
}

struct FinishedRun {
    plan: Plan,
    events: Vec<Event>,
    analysis: Analysis,
    simulated_time: Duration,
    reached: BTreeSet<RareState>,
}

impl FinishedRun {
    fn simulate(plan: Plan) -> Self {
        let sim::Simulated { record, elapsed, reached } = sim::run(&plan);
        let analysis = Analysis::new(&plan, &record);
        Self { plan, events: record.events, analysis, simulated_time: elapsed, reached }
    }

    /// Of two runs with the same result, the lower seed counts as worse. That makes the reported
    /// seed independent of which thread finishes first.
    fn badness(&self) -> (Validity, Reverse<u64>) {
        (self.analysis.validity(), Reverse(self.plan.seed))
    }
}

/// The search for a seed that fails.
struct Search {
    unstarted_seeds: RangeInclusive<u64>,
    results: Vec<Validity>,
    worst: Option<FinishedRun>,
    /// The wait that took the largest share of its bound, with its seed.
    tightest_wait: Option<(u64, Wait)>,
    reach: Reach,
    simulated_time: Duration,
    began: Instant,
    progress_shown_at: Instant,
}

impl Search {
    fn new(seeds: RangeInclusive<u64>) -> Self {
        let now = Instant::now();
        Self {
            unstarted_seeds: seeds,
            results: Vec::new(),
            worst: None,
            tightest_wait: None,
            reach: Reach::default(),
            simulated_time: Duration::ZERO,
            began: now,
            progress_shown_at: now,
        }
    }

    fn next_seed(&mut self) -> Option<u64> {
        if self.worst.as_ref().is_some_and(|run| run.analysis.validity() == Validity::Violation) {
            return None;
        }
        self.unstarted_seeds.next()
    }

    fn add(&mut self, run: FinishedRun) {
        self.results.push(run.analysis.validity());
        self.reach.add(&run.reached);
        self.simulated_time += run.simulated_time;
        let waits = run.analysis.waits.iter().map(|wait| (run.plan.seed, *wait));
        self.tightest_wait = waits
            .chain(self.tightest_wait)
            .max_by(|(_, a), (_, b)| a.share_of_bound().total_cmp(&b.share_of_bound()));
        if self.worst.as_ref().is_none_or(|worst| run.badness() > worst.badness()) {
            self.worst = Some(run);
        }
        if self.progress_shown_at.elapsed() > PROGRESS_INTERVAL {
            self.progress_shown_at = Instant::now();
            eprintln!("{}", self.summary());
        }
    }

    fn summary(&self) -> String {
        let count = |validity| self.results.iter().filter(|result| **result == validity).count();
        format!(
            "{} seed(s): {} valid, {} without a verdict, {} with a violation; {:.0} simulated seconds per second",
            self.results.len(),
            count(Validity::Valid),
            count(Validity::NoVerdict),
            count(Validity::Violation),
            self.simulated_time.div_duration_f64(self.began.elapsed()),
        )
    }
}
