//! What each command does, and what it prints.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use paddock_platform::Bug;
use parking_lot::Mutex;

use crate::history::{self, Kind, NEMESIS};
use crate::options::{Check, Run, Sim};
use crate::process::Recorder;
use crate::real::{Processes, Program};
use crate::runner::{self, Judged, Plan, Record, Summary};
use crate::{checkers, report, sim};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

pub fn check(Check { model, timeout, file }: &Check) -> Result<Summary> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
    let operations = history::parse(&text).with_context(|| format!("{file:?} is not a history"))?;
    let verdict = checkers::judge(model, &operations, 1, *timeout);
    print!("{}", report::describe(model.name, &verdict));
    Ok(Summary::of(&verdict))
}

pub async fn run(Run { shape, seed, zookeeper }: Run, bug: Option<Bug>) -> Result<Summary> {
    let plan = shape.real_plan(seed.unwrap_or_else(|| rand::random::<u32>().into()), zookeeper)?;
    let dir = make_dir(&shape.out, "run", &plan)?;
    let as_member =
        bug.map(|bug| format!("--bug={bug}")).into_iter().chain(["member".into()]).collect();
    let program = if zookeeper { Program::zookeeper() } else { Program::paddock(as_member) }?;
    crate::panics::watch();
    let running = async {
        let world = Processes::start_all(program, plan.members, &dir).await?;
        let recorder = Recorder::new();
        tokio::select! {
            record = runner::run(&world, &plan, recorder.clone()) => anyhow::Ok(record),
            never = show_progress(&recorder) => match never {},
        }
    };
    // Leaving through here ends the members and removes their data.
    let record = tokio::select! {
        record = running => record?,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    };
    let command =
        format!("run {}{}", plan.options(bug), if zookeeper { " --zookeeper" } else { "" });
    conclude(&record, &Judged::new(&plan, &record)?, &dir, &command)
}

async fn show_progress(recorder: &Recorder) -> std::convert::Infallible {
    let mut shown = 0;
    loop {
        tokio::time::sleep(PROGRESS_EVERY).await;
        let events = recorder.events.borrow();
        let (faults, work): (Vec<_>, Vec<_>) =
            events[shown..].iter().partition(|event| event.workload.as_deref() == Some(NEMESIS));
        let successes = work.iter().filter(|event| event.kind == Kind::Ok).count();
        let begun = Vec::from_iter(
            faults.iter().filter(|event| event.kind == Kind::Invoke).map(|event| &*event.f),
        );
        eprintln!("{:5} s {successes:6} ok  {}", recorder.now().time().as_secs(), begun.join(", "));
        shown = events.len();
    }
}

/// The results of the seeds that have finished.
#[derive(Default)]
struct Progress {
    results: Vec<(u64, Summary)>,
    simulated: Duration,
    shown_at: Duration,
    /// The lowest seed among those with the worst result.
    worst: Option<(Plan, Record, Judged)>,
}

pub fn simulate(Sim { shape, seed: seeds, jobs }: &Sim, bug: Option<Bug>) -> Result<Summary> {
    ensure!(
        cfg!(tokio_unstable),
        "this build cannot replay a seed; build it with RUSTFLAGS=\"--cfg tokio_unstable\", as the checkout's .cargo/config.toml does"
    );
    let (unstarted, progress, began) =
        (Mutex::new(seeds.clone()), Mutex::new(Progress::default()), Instant::now());
    let work = || {
        while let Some(seed) = { unstarted.lock().next() } {
            let plan = shape.simulated_plan(seed);
            let (record, simulated) = sim::run(&plan);
            let judged = Judged::new(&plan, &record)?;
            if judged.result() == Summary::Violation {
                unstarted.lock().nth(usize::MAX);
            }
            progress.lock().add((plan, record, judged), simulated, began.elapsed());
        }
        anyhow::Ok(())
    };
    let jobs = jobs.map_or_else(std::thread::available_parallelism, Ok)?.get();
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..jobs).map(|_| scope.spawn(work)));
        threads.into_iter().try_for_each(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })?;

    let progress = progress.into_inner();
    println!("{}", progress.line(began.elapsed()));
    let (plan, record, judged) = progress.worst.context("no seed ran")?;
    if judged.result() == Summary::Valid && progress.results.len() > 1 {
        return Ok(Summary::Valid);
    }
    conclude(
        &record,
        &judged,
        &make_dir(&shape.out, "sim", &plan)?,
        &format!("sim {}", plan.options(bug)),
    )
}

impl Progress {
    fn add(&mut self, run: (Plan, Record, Judged), simulated: Duration, elapsed: Duration) {
        let rank = |(plan, _, judged): &(Plan, Record, Judged)| {
            (judged.result(), std::cmp::Reverse(plan.seed))
        };
        self.results.push((run.0.seed, run.2.result()));
        self.simulated += simulated;
        self.worst = self.worst.take().into_iter().chain([run]).max_by_key(rank);
        if elapsed > self.shown_at + PROGRESS_EVERY {
            self.shown_at = elapsed;
            eprintln!("{}", self.line(elapsed));
        }
    }

    fn line(&self, elapsed: Duration) -> String {
        let count = |summary| self.results.iter().filter(|(_, result)| *result == summary).count();
        format!(
            "{} seed(s): {} valid, {} without a verdict, {} with a violation; {:.0} simulated seconds per second",
            self.results.len(),
            count(Summary::Valid),
            count(Summary::NoVerdict),
            count(Summary::Violation),
            self.simulated.div_duration_f64(elapsed),
        )
    }
}

fn make_dir(out: &Path, kind: &str, plan: &Plan) -> Result<PathBuf> {
    let dir = out.join(format!("{kind}-{}", plan.seed));
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {dir:?}")).map(|()| dir)
}

/// Writes the history and the report, and prints the verdict.
fn conclude(record: &Record, judged: &Judged, dir: &Path, arguments: &str) -> Result<Summary> {
    let command = format!("{} {arguments}", std::env::args().next().unwrap_or_default());
    history::write(&record.events, BufWriter::new(File::create(dir.join("history.jsonl"))?))?;
    fs::write(dir.join("report.html"), report::page(judged, &command))?;
    judged
        .verdicts
        .iter()
        .for_each(|(name, verdict)| print!("{}", report::describe(name, verdict)));
    println!(
        "\n{}: {}; {} faults took effect",
        judged.result(),
        report::tally(judged.work()),
        judged.faults().count()
    );
    println!("The report is {}, beside history.jsonl.", dir.join("report.html").display());
    if judged.result() != Summary::Valid {
        println!("To run it again:\n{command}");
    }
    Ok(judged.result())
}
