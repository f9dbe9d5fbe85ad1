//! Runs a plan in a simulation, until the run ends or something panics.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use paddock_platform::{RareState, set_observer};

use super::cluster::SimulatedCluster;
use super::scheduler;
use super::simulation::{Settings, Simulation};
use crate::cluster::Cluster;
use crate::observer::Observer;
use crate::plan::Plan;
use crate::recorder::Recorder;
use crate::runner::{self, Record};
use crate::timing::MAX_STRETCH;
use crate::verdict::{NamedVerdict, violation};

/// How long a simulation may go on after its plan's time. The runner's own limits end it sooner.
const MAX_OVERTIME: Duration = Duration::from_secs(600);

pub struct Simulated {
    pub record: Record,
    /// How much simulated time passed.
    pub elapsed: Duration,
    /// The rare states that the run has entered.
    pub reached: BTreeSet<RareState>,
}

pub fn run(plan: &Plan) -> Simulated {
    let settings = Settings {
        seed: plan.seed,
        world: plan.world.clone(),
        time_limit: MAX_STRETCH * plan.time + MAX_OVERTIME,
    };
    let observer = Rc::new(Observer::new(plan.world.clone(), plan.seed, scheduler::running));
    set_observer(Some(observer.clone()));
    let recorder = OnceCell::new();
    let (outcome, elapsed) = Simulation::run(&settings, async |simulation| {
        let cluster = SimulatedCluster::new(&simulation, plan.seed, plan.members);
        join_all((0..plan.members).map(|member| cluster.start(member))).await;
        let recorder =
            recorder.get_or_init(|| Rc::new(Recorder::start().with_observer(observer.clone())));
        runner::run(&cluster, plan, recorder.clone()).await
    });
    set_observer(None);
    // A run that was cut short is a violation, and its history so far shows how it came about.
    let record = outcome.unwrap_or_else(|failure| Record {
        events: recorder.get().map(|recorder| recorder.take_events()).unwrap_or_default(),
        verdicts: vec![NamedVerdict { name: "simulation", verdict: violation(failure, []) }],
    });
    Simulated { record, elapsed, reached: observer.reached() }
}
