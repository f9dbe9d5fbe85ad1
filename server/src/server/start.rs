//! Loads a member's data, and starts its tasks.

use std::sync::Arc;

use paddock_platform::Tasks;
use tokio::runtime::Handle;
use tokio::sync::SetOnce;

use super::layers::Layers;
use super::{Resources, Server, WorkerThreads};
use crate::cluster::Duties;
use crate::listeners::{Listeners, local_address};
use crate::raft::{LogFilter, Scope, Workers};
use crate::{Config, ServerError};

impl Server {
    /// Starts a member on threads that will outlive it, and on ports that those have bound.
    pub(crate) async fn start_on(
        threads: &WorkerThreads,
        listeners: Listeners,
        config: &Config,
    ) -> Result<Self, ServerError> {
        // The filter is made on this thread, which may have a subscriber of its own.
        let log =
            if config.logs_openraft { LogFilter::default() } else { LogFilter::without_openraft() };
        let starting = start(threads.share(), listeners, config.clone(), log.clone());
        threads.run(Box::pin(log.apply(starting))).await
    }
}

async fn start(
    worker_threads: WorkerThreads,
    listeners: Listeners,
    config: Config,
    log: LogFilter,
) -> Result<Server, ServerError> {
    let tls = config.client_acceptor()?;
    let tasks = config.platform.tasks().on(Handle::current());
    let scope = Scope { tasks: tasks.clone(), random: config.platform.random.clone(), log };
    let mut resources =
        Resources { scope: scope.clone(), io_threads: Workers::start(&config)?, worker_threads };
    let bound_address = listeners.clients.as_ref().map(|listener| listener.address());
    let loading = Layers::load(&config, bound_address, &resources.io_threads, scope.clone());
    let layers = match loading.await {
        Ok(layers) => layers,
        Err(error) => {
            resources.release().await;
            return Err(error);
        }
    };
    let address = listeners.clients.as_ref().map(local_address);
    let http_address = listeners.http.as_ref().map(local_address);
    let Layers { store, cluster, service, admin, .. } = &layers;

    tasks.spawn(service.throttle.clone().run());
    tasks.spawn(service.watch_chores());
    tasks.spawn(service.buffers.clone().run());
    let rounds = service.rounds.clone();
    scope.spawn(rounds.run(cluster.read_index.clone(), cluster.initialisation.clone()));
    tasks.spawn(admin.own_status.problems.clone().run());
    let client_port = Arc::new(layers.client_port());
    if let Some(listener) = listeners.clients {
        tasks.spawn(client_port.clone().serve(listener, tls));
    }
    if let Some(listener) = listeners.plain_clients {
        tasks.spawn(client_port.clone().serve(listener, None));
    }
    #[cfg(feature = "http")]
    if let Some(listener) = listeners.http {
        tasks.spawn(layers.http_port().serve(listener, tasks.clone()));
    }
    let peer_port = Arc::new(layers.peer_port(client_port.clone()));
    if let Some(listener) = listeners.peers {
        tasks.spawn(peer_port.clone().serve(listener));
    }
    let failure = Arc::new(SetOnce::new());
    scope.spawn(stop_on_failure(layers.duties(), tasks, failure.clone()));

    Ok(Server {
        address,
        http_address,
        node: cluster.node.clone(),
        replicated: store.replicated.clone(),
        dir: store.files.dir.clone(),
        checkpoints: cluster.checkpoints.clone(),
        admin: admin.clone(),
        embedded_clients: Arc::new(layers.embedded_clients(client_port)),
        is_single: config.is_single(),
        #[cfg(test)]
        peer_port,
        failure,
        resources,
    })
}

/// Runs the duties until one fails, and then stops all of the member's tasks. That closes its
/// ports, so that clients move to other members.
async fn stop_on_failure(duties: Duties, tasks: Tasks, failure: Arc<SetOnce<ServerError>>) {
    let error = duties.run().await;
    tracing::error!("{error}");
    tasks.abort();
    failure.set(error).expect("a member fails only once");
}
