//! One run, the same in either world: work under faults, heal, conclude, and judge.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use paddock_platform::{Gate, Platform};
use strum::VariantArray;
use tokio::time::{sleep, timeout};

use crate::checkers::{self, Doubt, Verdict};
use crate::fabric::Node;
use crate::history::{self, Event, Kind, NEMESIS, Operation, Point};
use crate::nemesis::{self, Lane, Nemesis};
use crate::process::{Process, Recorder};
use crate::workloads::Workload;
use crate::world::{Done, Order, World};

/// Once the faults have stopped, everything must finish within this.
pub const RECOVER_WITHIN: Duration = Duration::from_secs(60);

/// A workload with fewer successes than this gets no verdict.
const LEAST_SUCCESSES: usize = 10;

const SEARCH_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Plan {
    pub seed: u64,
    pub members: usize,
    pub time: Duration,
    pub pace: Duration,
    pub workloads: Vec<&'static Workload>,
    pub faults: Vec<nemesis::Kind>,
    /// ZooKeeper has no digest to compare.
    pub compares_digests: bool,
}

/// What a run leaves behind, before its history is judged.
#[derive(Default)]
pub struct Record {
    pub events: Vec<Event>,
    /// The verdicts that only the live cluster could give.
    pub verdicts: Vec<(&'static str, Verdict)>,
}

pub async fn run(world: &impl World, plan: &Plan, recorder: Rc<Recorder>) -> Record {
    let mut ids = 1..;
    let mut process = |workload, index| {
        let (id, addresses) = (ids.next().unwrap_or_default(), world.addresses());
        let machine = world.platform(id);
        let members = addresses.iter().copied().zip(0..).collect();
        let network = world.fabric().network(Node::Client(id), machine.network.clone(), members);
        let platform = Platform { network, scheduler: Some(Gate::default()), ..machine };
        let hosts = addresses.iter().map(ToString::to_string).collect();
        Process {
            id,
            index,
            workload,
            recorder: recorder.clone(),
            platform,
            hosts,
            pace: plan.pace,
            rng: Process::seeded(plan.seed, id),
        }
    };

    let (mut clients, mut workers) = (Vec::new(), tokio::task::JoinSet::new());
    for (workload, index) in
        plan.workloads.iter().flat_map(|&w| (0..w.processes).map(move |index| (w, index)))
    {
        let process = process(workload.name, index);
        let gate = process.platform.scheduler.clone().unwrap_or_default();
        clients.push((process.id, gate.clone()));
        workers.spawn_local(gate.hold(Box::pin(async move { (workload.work)(&process).await })));
    }
    let network = tokio::sync::Mutex::default();
    let nemeses = Vec::from_iter(Lane::VARIANTS.iter().map(|lane| {
        (
            Nemesis { world, process: process(NEMESIS, 0), clients: &clients, network: &network },
            lane,
        )
    }));
    let faults = nemeses.iter().map(|(nemesis, lane)| {
        nemesis.run(plan.faults.iter().copied().filter(|kind| kind.lane() == **lane).collect())
    });
    let stop = async {
        sleep(plan.time).await;
        recorder.is_running.set(false);
    };
    tokio::join!(biased; join_all(faults), stop);

    let finishers = Vec::from_iter(
        plan.workloads.iter().map(|workload| (workload.conclude, process(workload.name, 0))),
    );
    let recovered = timeout(RECOVER_WITHIN, async {
        workers.join_all().await;
        join_all(finishers.iter().map(|(conclude, process)| conclude(process))).await;
    });
    let mut verdicts = vec![("recovery", recovery(recovered.await.is_ok(), world, &recorder))];
    if plan.compares_digests {
        verdicts.push(("digests", compare_digests(world, plan.members).await));
    }
    Record { events: recorder.events.take(), verdicts }
}

fn recovery(has_finished: bool, world: &impl World, recorder: &Recorder) -> Verdict {
    if let Some(panic) = crate::panics::first() {
        return checkers::violation(panic, []);
    }
    if let Some(stop) = world.unexpected_stops().first() {
        return checkers::violation(format!("a member stopped by itself: {stop}"), []);
    }
    if has_finished {
        return Ok(());
    }
    let operations = history::pair((1..).zip(recorder.events.borrow().iter().cloned()))?;
    let stuck = operations.iter().filter(|operation| operation.completed == Point::NEVER);
    checkers::violation(
        format!("work is still stuck {RECOVER_WITHIN:?} after the last fault"),
        stuck,
    )
}

async fn compare_digests(world: &impl World, members: usize) -> Verdict {
    let agreement = async {
        loop {
            let answers =
                join_all((0..members).map(|member| world.order(member, Order::Digest))).await;
            let is_at = |zxid| {
                answers.iter().all(
                    |answer| matches!(answer, Some(Done::Digest { zxid: own, .. }) if *own == zxid),
                )
            };
            match answers[0] {
                Some(Done::Digest { zxid, .. }) if is_at(zxid) => return answers,
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
    };
    match timeout(RECOVER_WITHIN, agreement).await {
        Ok(answers) if answers.iter().all(|answer| *answer == answers[0]) => Ok(()),
        Ok(answers) => checkers::violation(format!("the members' states differ: {answers:?}"), []),
        Err(_) => checkers::violation("the members never came to the same zxid", []),
    }
}

/// A run, judged.
pub struct Judged {
    pub operations: Vec<Operation>,
    pub verdicts: Vec<(&'static str, Verdict)>,
}

impl Judged {
    pub fn new(plan: &Plan, record: &Record) -> anyhow::Result<Self> {
        let operations = history::pair((1..).zip(record.events.iter().cloned()))?;
        let judge = |workload: &&'static Workload| {
            (workload.name, checkers::judge(workload, &operations, LEAST_SUCCESSES, SEARCH_LIMIT))
        };
        let verdicts = plan.workloads.iter().map(judge).chain(record.verdicts.clone()).collect();
        let mut judged = Self { operations, verdicts };
        let had_faults = judged.faults().next().is_some();
        judged.verdicts.push((
            "faults",
            had_faults.then_some(()).ok_or(Doubt::NoVerdict("no fault took effect".into())),
        ));
        Ok(judged)
    }

    /// The faults that took effect.
    pub fn faults(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter().filter(|operation| {
            operation.workload.as_deref() == Some(NEMESIS) && operation.kind == Kind::Ok
        })
    }

    /// The clients' operations.
    pub fn work(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter().filter(|operation| operation.workload.as_deref() != Some(NEMESIS))
    }

    pub fn result(&self) -> Summary {
        self.verdicts
            .iter()
            .map(|(_, verdict)| Summary::of(verdict))
            .max()
            .unwrap_or(Summary::NoVerdict)
    }
}

/// Ordered so that the worst of several is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Summary {
    #[strum(to_string = "valid")]
    Valid,
    #[strum(to_string = "no verdict")]
    NoVerdict,
    #[strum(to_string = "VIOLATION")]
    Violation,
}

impl Summary {
    pub fn of(verdict: &Verdict) -> Self {
        match verdict {
            Ok(()) => Self::Valid,
            Err(Doubt::NoVerdict(_)) => Self::NoVerdict,
            Err(Doubt::Violation(..)) => Self::Violation,
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Valid => 0,
            Self::Violation => 1,
            Self::NoVerdict => 2,
        }
    }
}
