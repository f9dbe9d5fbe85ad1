//! Builds a turmoil simulation for a plan, and steps it until the run ends or something panics.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;

use super::cluster::SimulatedCluster;
use super::network::TCP_CAPACITY;
use crate::cluster::Cluster;
use crate::panics;
use crate::plan::Plan;
use crate::recorder::Recorder;
use crate::runner::{self, Record};
use crate::timing::MAX_STRETCH;
use crate::verdict::{NamedVerdict, violation};

/// The wall-clock time at which every simulation begins, since the Unix epoch.
const START_TIME: Duration = Duration::from_secs(1_800_000_000);

/// How long a simulation may go on after its plan's time. The runner's own limits end it sooner.
const MAX_OVERTIME: Duration = Duration::from_secs(600);

const TICK: Duration = Duration::from_millis(2);
const MAX_MESSAGE_LATENCY: Duration = Duration::from_millis(10);

pub struct Simulated {
    pub record: Record,
    /// How much simulated time passed.
    pub elapsed: Duration,
}

/// What the simulation's client has produced so far.
#[derive(Default)]
struct Progress {
    recorder: Option<Rc<Recorder>>,
    record: Option<Record>,
}

pub fn run(plan: &Plan) -> Simulated {
    let mut sim = turmoil::Builder::new()
        .rng_seed(plan.seed)
        .epoch(UNIX_EPOCH + START_TIME)
        .simulation_duration(MAX_STRETCH * plan.time + MAX_OVERTIME)
        .tick_duration(TICK)
        .max_message_latency(MAX_MESSAGE_LATENCY)
        .tcp_capacity(TCP_CAPACITY)
        .enable_random_order()
        .build();
    let cluster = SimulatedCluster::new(&mut sim, plan.seed, plan.members);
    let progress = Rc::new(RefCell::new(Progress::default()));
    sim.client("clients", run_clients(cluster, plan.clone(), progress.clone()));

    panics::watch();
    let failure = step_to_end(&mut sim);
    let Progress { recorder, record } = progress.take();
    // A run that was cut short is a violation, and its history so far shows how it came about.
    let record = record.unwrap_or_else(|| Record {
        events: recorder.map(|recorder| recorder.take_events()).unwrap_or_default(),
        verdicts: vec![NamedVerdict {
            name: "simulation",
            verdict: violation(failure.unwrap_or_default(), []),
        }],
    });
    Simulated { record, elapsed: sim.elapsed() }
}

/// The software of the one turmoil host on which all workloads and the nemesis run.
async fn run_clients(
    cluster: SimulatedCluster,
    plan: Plan,
    progress: Rc<RefCell<Progress>>,
) -> turmoil::Result {
    join_all((0..plan.members).map(|member| cluster.start(member))).await;
    let recorder = Rc::new(Recorder::start());
    progress.borrow_mut().recorder = Some(recorder.clone());
    let record = runner::run(&cluster, &plan, recorder).await;
    progress.borrow_mut().record = Some(record);
    Ok(())
}

/// Returns the panic or the error that ended the simulation early, if one did.
fn step_to_end(sim: &mut turmoil::Sim<'_>) -> Option<String> {
    let outcome = catch_unwind(AssertUnwindSafe(|| -> turmoil::Result {
        let mut is_finished = false;
        while !is_finished && panics::first().is_none() {
            is_finished = sim.step()?;
        }
        Ok(())
    }));
    match outcome {
        Ok(Err(error)) if panics::first().is_none() => Some(error.to_string()),
        _ => panics::first(),
    }
}
