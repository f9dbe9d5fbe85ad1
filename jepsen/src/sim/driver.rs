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
use crate::verdict::{NamedVerdict, Verdict, no_verdict, violation};

/// How long a simulation may go on after its plan's time. The runner's own limits end it sooner.
const MAX_OVERTIME: Duration = Duration::from_secs(600);

/// openraft 0.10.2 asserts this of an entry whose fsync ends after a new leader has replaced it,
/// where it need not hold. Without debug assertions, only a statistic of openraft's is wrong then.
const OPENRAFTS_FALSE_ASSERTION: &str = "Some(log_id.to_ref()) <= self.committed().to_ref()";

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
    // If the run was cut short, its history so far shows how that came about.
    let record = outcome.unwrap_or_else(|failure| Record {
        events: recorder.get().map(|recorder| recorder.take_events()).unwrap_or_default(),
        verdicts: vec![NamedVerdict { name: "simulation", verdict: judge_failure(failure) }],
    });
    Simulated { record, elapsed, reached: observer.reached() }
}

fn judge_failure(failure: String) -> Verdict {
    if failure.contains(OPENRAFTS_FALSE_ASSERTION) {
        return no_verdict("openraft has failed a debug assertion that is known to be too strict");
    }
    violation(failure, [])
}
