//! One simulation: a runtime whose clock moves only when every task waits, and the machines on it.

use std::cell::Cell;
use std::net::IpAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use paddock_platform::MemoryNetwork;
use tokio::runtime::Builder;
use tokio::task::LocalSet;
use tokio::time::{Instant, timeout};

use super::machine::Machine;
use super::network::Interface;
use super::scheduler::Dispatcher;
use crate::fabric::Endpoint;
use crate::panics;
use crate::world::World;

thread_local! {
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The simulated time since this thread's simulation began.
pub fn elapsed() -> Duration {
    BEGAN.get().map(|began| began.elapsed()).unwrap_or_default()
}

pub struct Settings {
    pub seed: u64,
    pub world: World,
    /// The simulation is cut short after this much simulated time.
    pub time_limit: Duration,
}

/// What the machines of one simulation share. Clones are the same simulation.
#[derive(Clone)]
pub struct Simulation {
    pub world: World,
    dispatcher: Dispatcher,
    network: MemoryNetwork,
}

impl Simulation {
    /// Runs a scenario to its end, and says how much simulated time passed. The error is the first
    /// panic of any task, or says that the time ran out.
    pub fn run<T>(
        settings: &Settings,
        scenario: impl AsyncFnOnce(Self) -> T,
    ) -> (Result<T, String>, Duration) {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime with only a timer needs nothing from the system");
        panics::watch();
        let local_tasks = LocalSet::new();
        let outcome = local_tasks.block_on(&runtime, Self::drive(settings, scenario));
        // A client that is dropped with its task may start a task to clean up.
        let _inside_runtime = runtime.enter();
        drop(local_tasks);
        outcome
    }

    async fn drive<T>(
        settings: &Settings,
        scenario: impl AsyncFnOnce(Self) -> T,
    ) -> (Result<T, String>, Duration) {
        let Settings { seed, ref world, time_limit } = *settings;
        let preemption = world.preemption;
        BEGAN.set(Some(Instant::now()));
        let dispatcher = Dispatcher::default();
        let gate = dispatcher.gate(None);
        let simulation = Self {
            world: world.clone(),
            dispatcher: dispatcher.clone(),
            network: MemoryNetwork::default(),
        };
        tokio::spawn(async move { dispatcher.run(seed, preemption).await });

        let scenario = gate.hold(Box::pin(AssertUnwindSafe(scenario(simulation)).catch_unwind()));
        let outcome = tokio::select! {
            biased;
            panic = panics::until_first() => Err(panic),
            ended = timeout(time_limit, scenario) => match ended {
                Ok(result) => result.map_err(|_| panics::first().unwrap_or_default()),
                Err(_) => Err(format!("the run has not ended after {time_limit:?}")),
            },
        };
        (outcome, elapsed())
    }

    /// A machine at this address, whose tasks are those of `owner`.
    pub fn machine(&self, owner: Option<Endpoint>, ip: IpAddr, seed: u64) -> Machine {
        Machine::new(
            Arc::new(Interface { network: self.network.clone(), ip }),
            self.dispatcher.gate(owner),
            Instant::now() - elapsed(),
            seed,
        )
    }
}
