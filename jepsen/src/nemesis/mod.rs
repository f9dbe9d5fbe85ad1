//! The nemesis, which injects faults while the workloads run.
//!
//! Faults come in three [lanes](Lane). Each lane is a process with one fault at a time, and the
//! lanes overlap freely. A lane picks a [`FaultKind`], the [`generator`] turns that into a
//! [`fault::Fault`], which is plain data, and the [`injector`] applies that and later heals it. A
//! fault is recorded as an operation, which is `ok` only if the fault had an effect.

mod fault;
mod generator;
mod injector;
mod kind;

use std::time::Duration;

use tokio::sync::Mutex;

use crate::cluster::Cluster;
use crate::history::NO_KEY;
use crate::process::Process;
use crate::timing::SESSION_TIMEOUT;
pub use injector::ClientHandle;
use injector::Injector;
pub use kind::{FaultKind, Lane};

pub struct Nemesis<'a, C> {
    cluster: &'a C,
    clients: Vec<ClientHandle>,
    kinds: &'a [FaultKind],
    /// The network lane holds this during each fault. Another lane can take it to be sure that the
    /// members can reach each other.
    network_fault: Mutex<()>,
}

impl<'a, C: Cluster> Nemesis<'a, C> {
    pub fn new(cluster: &'a C, clients: Vec<ClientHandle>, kinds: &'a [FaultKind]) -> Self {
        Self { cluster, clients, kinds, network_fault: Mutex::default() }
    }

    /// Injects this lane's faults, with quiet times between them, until the run's time is up. The
    /// last fault has been healed when this returns.
    pub async fn run(&self, lane: Lane, process: Process) {
        let kinds: Vec<_> = self.kinds.iter().filter(|kind| kind.lane() == lane).collect();
        if kinds.is_empty() {
            return;
        }
        let mut quiet_time = process.random_time(SESSION_TIMEOUT);
        while process.recorder.sleep_while_running(quiet_time).await {
            let kind = *kinds[process.random_index(kinds.len())];
            let fault_time = self.inject_one(kind, &process).await;
            // A longer fault needs a longer recovery, or the workloads would get little done.
            quiet_time = process.random_time(SESSION_TIMEOUT + 2 * fault_time);
        }
    }

    /// Generates, records, injects and heals one fault. Returns how long it was meant to last.
    async fn inject_one(&self, kind: FaultKind, process: &Process) -> Duration {
        let _network_guard = match kind.lane() {
            Lane::Network => Some(self.network_fault.lock().await),
            Lane::Members | Lane::Clients => None,
        };
        let client_ids = self.clients.iter().map(|client| client.id);
        let fault = generator::fault(kind, process, self.cluster, client_ids).await;
        let duration = generator::duration(process);

        let name = kind.to_string();
        let invocation = process.invoke(&name, NO_KEY, fault.describe());
        let injector = Injector {
            cluster: self.cluster,
            process,
            clients: &self.clients,
            network_fault: &self.network_fault,
            duration,
        };
        if injector.inject(&fault).await {
            invocation.ok(());
        } else {
            invocation.fail("no effect");
        }
        duration
    }
}
