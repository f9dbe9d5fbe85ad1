//! Three services each embed a member, and elect one of themselves to run a job. The services are
//! restarted one by one. The job goes on, and never runs in two services at once.
//!
//! Run it with `cargo run --example rolling_restart`. The election for the job is the client's
//! `election` recipe, and has nothing to do with which member is the Raft leader.

use std::net::TcpListener;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use paddock_client::Client;
use paddock_server::{Config, Server, ServerId};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinHandle;

const SERVICE_IDS: [ServerId; 3] = [1, 2, 3];

/// The ports to try for traffic between members. They lie below the ports that the system hands
/// out, so that nothing takes one while its service is down.
const PEER_PORTS: Range<u16> = 22_888..23_888;

/// How long one step of the job takes.
const STEP_TIME: Duration = Duration::from_millis(20);

/// How many steps show that the job runs while a service is down. The first may be left over from
/// before the service stopped.
const STEPS_TO_AWAIT: usize = 3;

#[tokio::main]
async fn main() -> Result<()> {
    let data_dir = tempfile::tempdir()?;
    let peers = free_addresses()?;
    let (progress, mut steps) = mpsc::channel(1);
    let job = Job { running: Arc::default(), progress };
    let start = |id| Service::start(id, member_config(id, data_dir.path(), &peers), job.clone());

    // The services start together, because a new cluster forms only once all its members have met.
    let mut services = try_join_all(SERVICE_IDS.map(start)).await?;
    for id in SERVICE_IDS {
        services.remove(0).stop().await?;
        println!("service {id} is down");
        for _ in 0..STEPS_TO_AWAIT {
            steps.recv().await.context("the job has stopped")?;
        }
        services.push(start(id).await?);
        println!("service {id} is back");
    }
    ensure!(services.iter().all(|service| !service.task.is_finished()), "a service has failed");
    Ok(())
}

/// One running copy of the service: a member, a client, and a candidate for the job.
struct Service {
    /// Dropping this sender tells the task to stop.
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl Service {
    /// Starts the service and waits until its member is ready. The next service may then be
    /// stopped.
    async fn start(id: ServerId, config: Config, job: Job) -> Result<Self> {
        let server = Server::start(config).await?;
        server.ready().await?;
        let client = server.client().await?;
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let result = tokio::select! {
                result = run_when_elected(id, &client, &job) => result,
                error = server.failed() => Err(error.into()),
                _ = stopped => Ok(()),
            };
            // The `select!` has dropped the job. Closing the session while the member still runs
            // lets another service be elected at once, instead of after the session timeout.
            client.close().await?;
            server.shutdown().await;
            result
        });
        Ok(Self { stop, task })
    }

    async fn stop(self) -> Result<()> {
        drop(self.stop);
        self.task.await?
    }
}

/// Stands for election, and runs the job whenever this service wins. Returns only on an error.
async fn run_when_elected(id: ServerId, client: &Client, job: &Job) -> Result<()> {
    let candidate = client.election("/job").candidate(&format!("service {id}"));
    // After a loss, `lead` cancels the job and stands again.
    candidate.lead(|_term| job.run(id)).await?
}

/// The work that only one service may do at a time.
#[derive(Clone)]
struct Job {
    /// All services share this mutex, only so that the example can catch two runs at once.
    running: Arc<Mutex<()>>,
    /// The job reports each of its steps to `main` here.
    progress: mpsc::Sender<()>,
}

impl Job {
    /// Works until it is cancelled.
    async fn run(&self, id: ServerId) -> Result<()> {
        let _running = self.running.try_lock().context("the job runs twice at once")?;
        println!("service {id} is elected, and runs the job");
        loop {
            self.progress.send(()).await?;
            tokio::time::sleep(STEP_TIME).await;
        }
    }
}

/// Gives a member its own number and directory, and the same list of members as the others.
fn member_config(id: ServerId, data_dir: &Path, peers: &[String]) -> Config {
    let mut config = Config::new(data_dir.join(id.to_string())).id(id).without_client_port();
    for (peer_id, address) in SERVICE_IDS.into_iter().zip(peers) {
        config = config.member(peer_id, address);
    }
    config
}

/// Finds an address for each member. In production, these come from your configuration.
fn free_addresses() -> Result<Vec<String>> {
    let free: Vec<_> = PEER_PORTS
        .map(|port| format!("127.0.0.1:{port}"))
        .filter(|address| TcpListener::bind(address).is_ok())
        .take(SERVICE_IDS.len())
        .collect();
    ensure!(free.len() == SERVICE_IDS.len(), "too few ports in {PEER_PORTS:?} are free");
    Ok(free)
}
