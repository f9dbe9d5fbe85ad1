//! The phases of one run, which are the same for real processes and in simulation.
//!
//! 1. The workloads' processes and the nemesis run side by side until the plan's time is up.
//! 2. The nemesis heals its last faults, and the probes see service return. The other processes
//!    finish their last operations.
//! 3. Each workload runs its final phase, which usually reads what is left.
//! 4. The members' state hashes are compared, and every member must become ready.
//! 5. In simulation the last old builds are upgraded, and a backup may be restored.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join, join_all};
use paddock_platform::{Gate, Platform};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use strum::VariantArray;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::cluster::{AdminRequest, Cluster, server_id};
use crate::convergence;
use crate::fabric::Endpoint;
use crate::history::{self, Event, EventType, NEMESIS, SERVICE};
use crate::nemesis::{ClientHandle, Lane, Monitor, Nemesis};
use crate::panics;
use crate::plan::Plan;
use crate::process::Process;
use crate::recorder::Recorder;
use crate::timing::{MAX_STRETCH, PATIENCE, RECOVERY_LIMIT, USUAL_SESSION_TIMEOUT};
use crate::verdict::{NamedVerdict, Verdict, no_verdict, violation};
use crate::workloads::{Drill, PROBES, RESTORE, Workload};

/// A run goes on past its time while a workload has fewer successful operations than this.
const WANTED_SUCCESSES: usize = 20;

/// What a run leaves behind, before its history is checked.
pub struct Record {
    pub events: Vec<Event>,
    /// The verdicts that only the live cluster could give.
    pub verdicts: Vec<NamedVerdict>,
}

pub async fn run(cluster: &impl Cluster, plan: &Plan, recorder: Rc<Recorder>) -> Record {
    let mut factory = ProcessFactory { cluster, plan, recorder: &recorder, last_id: 0 };

    let mut clients = Vec::new();
    let mut client_tasks = JoinSet::new();
    for &workload in &plan.workloads {
        for index in 0..workload.concurrency {
            let process = factory.create(workload.name, index);
            clients.push(ClientHandle { id: process.id, scheduler: scheduler_of(&process) });
            client_tasks.spawn_local(main_phase(workload, process));
        }
    }

    let has_drill = plan.workloads.iter().any(|workload| workload.name == RESTORE.name);
    let mut drill = has_drill.then(|| Drill::new(|| factory.create(RESTORE.name, 0)));
    let backups = OptionFuture::from(drill.as_mut().map(Drill::take_backups));
    let mut hashes_so_far = Ok(());
    tokio::select! {
        biased;
        _ = join(inject_faults(&mut factory, clients), backups) => {}
        never = convergence::keep_comparing(cluster, &mut hashes_so_far), if plan.runs_paddock() => {
            match never {}
        }
    }

    let final_phases = plan.workloads.iter().map(|workload| {
        let process = factory.create(workload.name, 0);
        async move { (workload.final_phase)(&process).await }
    });
    let recovery = async {
        client_tasks.join_all().await;
        join_all(final_phases).await;
    };
    // A workload's panic has been noted, and becomes the verdict.
    let recovery = AssertUnwindSafe(recovery).catch_unwind();
    let has_recovered = timeout(recovery_limit(plan), recovery).await.is_ok();

    let verdict = match check_nothing_crashed(cluster) {
        Ok(()) if !has_recovered && plan.target.is_some() => {
            no_verdict("some work never finished; is the cluster down, or refusing connections?")
        }
        Ok(()) if !has_recovered => stuck_operations(&recorder),
        verdict => verdict,
    };
    let mut verdicts = vec![NamedVerdict { name: "recovery", verdict }];
    if plan.runs_paddock() {
        let verdict = hashes_so_far.and(convergence::check(cluster).await);
        verdicts.push(NamedVerdict { name: "digests", verdict });
        verdicts.push(NamedVerdict { name: "readiness", verdict: check_all_ready(cluster).await });
    }
    verdicts.extend(cluster.check_versions().await);
    if let Some(drill) = drill.filter(|_| verdicts.iter().all(|named| named.verdict.is_ok())) {
        drill.restore(cluster).await;
    }
    Record { events: recorder.take_events(), verdicts }
}

/// The user's cluster may grant only long sessions, and the last work waits for several of those.
fn recovery_limit(plan: &Plan) -> Duration {
    match plan.target {
        Some(_) => RECOVERY_LIMIT + 10 * plan.world.longest_session_timeout(),
        None => RECOVERY_LIMIT,
    }
}

/// A process's main phase, as a task that is frozen together with its client's.
fn main_phase(workload: &'static Workload, process: Process) -> impl Future<Output = ()> {
    scheduler_of(&process).hold(Box::pin(async move { (workload.main_phase)(&process).await }))
}

fn scheduler_of(process: &Process) -> Gate {
    process.platform.scheduler.clone().expect("the factory sets it")
}

/// Runs the nemesis and the probes, until the plan's time is up and the last fault is healed.
async fn inject_faults<C: Cluster>(
    factory: &mut ProcessFactory<'_, C>,
    clients: Vec<ClientHandle>,
) {
    let ProcessFactory { cluster, plan, recorder, .. } = *factory;
    let lanes = Lane::VARIANTS.iter().map(|&lane| (lane, factory.create(NEMESIS, 0))).collect();
    let witness = factory.create(SERVICE, 0);
    let monitor_process = plan.has_probes().then(|| factory.create(SERVICE, 0));
    // Dropping the set ends the probes.
    let mut probes = JoinSet::new();
    for member in (0..plan.members as u64).filter(|_| plan.has_probes()) {
        probes.spawn_local(main_phase(&PROBES, factory.create(PROBES.name, member)));
    }

    let monitor = Monitor::new(cluster, monitor_process.as_ref());
    let nemesis = Nemesis {
        cluster,
        clients,
        kinds: &plan.faults,
        seed: plan.seed,
        only: plan.only.as_ref(),
        monitor: &monitor,
        witness,
    };
    tokio::join!(biased; nemesis.run(lanes), keep_time(plan, recorder));
}

/// Says when the run's time is up. Long faults can leave a workload with too little to judge, and
/// the run then goes on for a while.
async fn keep_time(plan: &Plan, recorder: &Recorder) {
    let has_done_enough = |workload: &&Workload| {
        let events = recorder.events();
        let own = events.iter().filter(|event| event.workload.as_deref() == Some(workload.name));
        own.filter(|event| event.event_type == EventType::Ok).count() >= WANTED_SUCCESSES
    };
    recorder.sleep_while_running(plan.time).await;
    while recorder.is_running()
        && recorder.now().time() < MAX_STRETCH * plan.time
        && !plan.workloads.iter().all(has_done_enough)
    {
        if recorder.now().time() >= MAX_STRETCH * plan.time / 2 {
            recorder.stop_faults();
        }
        sleep(plan.time / 10).await;
    }
    recorder.stop_running();
}

struct ProcessFactory<'a, C> {
    cluster: &'a C,
    plan: &'a Plan,
    recorder: &'a Rc<Recorder>,
    last_id: u64,
}

impl<C: Cluster> ProcessFactory<'_, C> {
    /// Makes a process with the next id, and with links, a scheduler and random numbers of its own.
    fn create(&mut self, workload: &'static str, index: u64) -> Process {
        self.last_id += 1;
        let id = self.last_id;
        let addresses = self.cluster.addresses();
        let hosts = addresses.iter().map(ToString::to_string).collect();
        let machine = self.cluster.platform(id);
        let network =
            self.cluster.fabric().network(Endpoint::Client(id), machine.network.clone(), addresses);
        let is_patient =
            self.plan.faults.iter().any(|kind| kind.lane().is_long()) && index % 2 == 1;
        let scheduler = Some(machine.scheduler.clone().unwrap_or_default());
        Process {
            id,
            index,
            workload,
            recorder: self.recorder.clone(),
            platform: Platform { network, scheduler, ..machine },
            hosts,
            run_root: self.plan.target.as_ref().map(|target| target.root.clone()),
            open: RefCell::default(),
            pace: self.plan.pace,
            world: self.plan.world.clone(),
            session_timeout: if is_patient {
                USUAL_SESSION_TIMEOUT
            } else {
                self.plan.world.session_timeout_of(id)
            },
            patience: if is_patient { PATIENCE } else { 1 },
            rng: RefCell::new(SmallRng::seed_from_u64(self.plan.seed ^ (id << 40))),
        }
    }
}

fn check_nothing_crashed(cluster: &impl Cluster) -> Verdict {
    if let Some(panic) = panics::first() {
        return violation(panic, []);
    }
    if let Some(stop) = cluster.unexpected_stops().first() {
        return violation(format!("a member stopped by itself: {stop}"), []);
    }
    Ok(())
}

/// The violation of liveness, with the operations that are still open as its evidence.
fn stuck_operations(recorder: &Recorder) -> Verdict {
    let operations = history::operations(&recorder.events());
    violation(
        format!("work is still stuck {RECOVERY_LIMIT:?} after the last fault"),
        // The probes were ended in the middle of their operations.
        operations.iter().filter(|operation| operation.is_open() && !operation.is_of(SERVICE)),
    )
}

async fn check_all_ready(cluster: &impl Cluster) -> Verdict {
    for member in 0..cluster.size() {
        if !cluster.ask_until_yes(|| member, AdminRequest::IsReady).await {
            return violation(format!("server {} never became ready", server_id(member)), []);
        }
    }
    Ok(())
}
