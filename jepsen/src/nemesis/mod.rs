//! The nemesis, which injects faults while the workloads run.
//!
//! Faults come in five [lanes](Lane). Each lane is a process with one fault at a time, and the
//! lanes overlap freely. A lane picks a [`FaultKind`], the [`generator`] turns that into a
//! [`fault::Fault`], which is plain data, and the [`injector`] applies that and later heals it. A
//! fault is recorded as an operation, which is `ok` only if the fault had an effect. From each
//! fault's [`impact`], the [`monitor`] knows when the cluster must serve. In simulation a lane
//! may [`aim`] its fault at a rare state.

mod aim;
mod fault;
mod generator;
mod impact;
mod injector;
mod kind;
mod monitor;
mod neighbour;
mod operator;
mod selection;

use std::time::Duration;

use futures_util::future::join_all;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::cluster::Cluster;
use crate::observer::Sighting;
use crate::process::Process;
use impact::Impact;
pub use injector::ClientHandle;
use injector::{Injector, LaneLocks};
pub use kind::{FaultKind, Lane};
pub use monitor::Monitor;
pub use selection::{FaultId, Selection};

pub struct Nemesis<'a, C> {
    pub cluster: &'a C,
    pub clients: Vec<ClientHandle>,
    pub kinds: &'a [FaultKind],
    pub seed: u64,
    pub only: Option<&'a Selection>,
    pub monitor: &'a Monitor<'a, C>,
    /// The process that records whether a heavy neighbour caused an election.
    pub witness: Process,
}

impl<C: Cluster> Nemesis<'_, C> {
    /// Injects faults until the run's time is up, with a process for each lane. The last fault has
    /// been healed when this returns, and service is back unless it has missed its bound.
    pub async fn run(&self, lanes: Vec<(Lane, Process)>) {
        let locks = LaneLocks::default();
        let faults = async {
            let lanes = lanes.iter().map(|(lane, process)| self.run_lane(*lane, process, &locks));
            tokio::join!(biased; join_all(lanes), aim::allow_branches(&self.witness, self.monitor));
            self.monitor.wait_for_service().await;
        };
        tokio::select! {
            biased;
            () = faults => self.monitor.finish(),
            never = self.monitor.watch_votes() => match never {},
        }
    }

    async fn run_lane(&self, lane: Lane, process: &Process, locks: &LaneLocks) {
        let kinds: Vec<_> = self.kinds.iter().copied().filter(|kind| kind.lane() == lane).collect();
        if kinds.is_empty() {
            return;
        }
        let mut number = 1;
        self.begin_draws(process, lane, number);
        let mut quiet_time = generator::first_quiet_time(lane, process);
        while process.recorder.wants_faults() {
            let (kind, aim) = aim::next_strike(process, &kinds, quiet_time).await;
            let fault_time = self.inject_one(FaultId { kind, number }, aim, process, locks).await;
            number += 1;
            self.begin_draws(process, lane, number);
            quiet_time = generator::quiet_time(fault_time, process);
        }
    }

    /// Gives a fault random numbers of its own, so that leaving others out does not change it.
    fn begin_draws(&self, process: &Process, lane: Lane, number: u64) {
        let stream = ((lane as u64 + 1) << 60) ^ (number << 40);
        process.rng.replace(SmallRng::seed_from_u64(self.seed ^ stream));
    }

    /// Generates, records, injects and heals one fault. Returns how long it was meant to last.
    async fn inject_one(
        &self,
        id: FaultId,
        aim: Option<Sighting>,
        process: &Process,
        locks: &LaneLocks,
    ) -> Duration {
        let kind = id.kind;
        let _guard = match kind.lane() {
            Lane::Members => Some(locks.members.lock().await),
            Lane::Network => Some(locks.network.lock().await),
            Lane::Clients | Lane::Disks | Lane::Distance => None,
        };
        if kind.lane() != Lane::Clients {
            self.monitor.hold_while_overdue().await;
        }
        if !process.recorder.is_running() {
            return Duration::ZERO;
        }
        let duration = generator::duration(kind, process);
        if self.only.is_some_and(|only| !only.0.contains(&id)) {
            // The lane's later faults come at about the same times as they would have.
            if kind.has_duration() {
                process.recorder.sleep_while_running(duration).await;
            }
            return duration;
        }
        let client_ids = self.clients.iter().map(|client| client.id);
        let target = aim.and_then(|aim| aim.endpoint);
        let fault = generator::fault(kind, target, process, self.cluster, client_ids).await;

        let name = kind.to_string();
        let aimed_at = aim.map(|aim| format!(", aimed at {}", aim.state)).unwrap_or_default();
        let invocation = process.invoke(&name, id.number, fault.describe() + &aimed_at);
        let impact = Impact::of(&fault, self.cluster.size());
        let has_impact = impact.is_some();
        if let Some(impact) = impact {
            self.monitor.fault_begins(kind, impact);
        }
        let injector = Injector {
            cluster: self.cluster,
            process,
            clients: &self.clients,
            monitor: self.monitor,
            witness: &self.witness,
            locks,
            duration,
            has_impact,
        };
        let had_effect = injector.inject(&fault).await;
        if has_impact {
            self.monitor.fault_ends(kind);
        }
        if had_effect {
            invocation.ok(());
        } else {
            invocation.fail("no effect");
        }
        duration
    }
}
