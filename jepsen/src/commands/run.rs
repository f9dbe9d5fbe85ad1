//! `run`: one run against real processes.

use std::convert::Infallible;
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use paddock_platform::Bug;

use super::output::{Output, PROGRESS_INTERVAL};
use super::runtime::Interrupts;
use crate::analysis::Analysis;
use crate::cluster::Cluster;
use crate::history::EventType;
use crate::options::RunOptions;
use crate::panics;
use crate::plan::{Plan, System};
use crate::real::{Program, RealCluster};
use crate::recorder::Recorder;
use crate::runner::{self, Record};
use crate::verdict::Validity;

pub async fn run(options: &RunOptions, bug: Option<Bug>) -> Result<Validity> {
    let system = if options.zookeeper { System::ZooKeeper } else { System::Paddock };
    let plan = options.plan(system)?;
    let output = Output::create(&options.common.out, "run", &plan, bug)?;
    let program = match plan.system {
        System::Paddock => Program::Paddock { bug, threads: plan.threads },
        System::ZooKeeper => Program::ZooKeeper,
    };
    // Catching Ctrl-C lets the cluster be dropped, which ends the members and removes their data.
    let record = Interrupts::catch()?.unless(start_and_run(program, &plan, &output.dir)).await?;
    let analysis = Analysis::new(&plan, &record);
    output.write(&record.events, &analysis)?;
    Ok(analysis.validity())
}

async fn start_and_run(program: Program, plan: &Plan, log_dir: &Path) -> Result<Record> {
    let cluster = RealCluster::launch(program, plan.members, log_dir).await?;
    Ok(run_with_progress(&cluster, plan).await)
}

pub async fn run_with_progress(cluster: &impl Cluster, plan: &Plan) -> Record {
    panics::watch();
    let recorder = Rc::new(Recorder::start());
    tokio::select! {
        record = runner::run(cluster, plan, recorder.clone()) => record,
        never = show_progress(&recorder) => match never {},
    }
}

/// Keeps printing how many operations have succeeded, and which faults have begun, since its last
/// line.
async fn show_progress(recorder: &Recorder) -> Infallible {
    let mut events_shown = 0;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let events = recorder.events();
        let mut successes = 0;
        let mut new_faults = Vec::new();
        for event in &events[events_shown..] {
            match event.event_type {
                EventType::Invoke if event.is_fault() => new_faults.push(event.f.as_str()),
                EventType::Ok if !event.is_fault() => successes += 1,
                _ => {}
            }
        }
        let seconds = recorder.now().time().as_secs();
        eprintln!("{seconds:5} s {successes:6} ok  {}", new_faults.join(", "));
        events_shown = events.len();
    }
}
