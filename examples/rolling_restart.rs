//! Three services that each embed a member are restarted one by one, and the job that only the
//! leader may run never runs twice at once.
//!
//! Run it with `cargo run --example rolling_restart`.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use paddock_client::{Client, LockError};
use paddock_server::{Config, Server};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinHandle;

/// What the job works on. A second job would fail to take the mutex.
#[derive(Clone)]
struct Workplace {
    in_use: Arc<Mutex<()>>,
    progress: mpsc::Sender<u64>,
}

async fn job(id: u64, workplace: &Workplace) -> Result<()> {
    let _alone = workplace.in_use.try_lock().context("the job runs twice at once")?;
    println!("service {id} leads, and runs the job");
    loop {
        workplace.progress.send(id).await?;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn lead_when_elected(id: u64, client: &Client, workplace: &Workplace) -> Result<()> {
    let candidate = client.election("/job").candidate(&format!("service {id}"));
    loop {
        match candidate.run(async |_| job(id, workplace).await).await {
            Ok(failure) => return failure,
            // The job has been cancelled. Stand again.
            Err(LockError::Lost(_) | LockError::SessionEnded) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

struct Service {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl Service {
    /// Returns once it serves, which is when the next one may be restarted.
    async fn start(id: u64, config: Config, workplace: Workplace) -> Result<Self> {
        let server = Server::start(config).await?;
        server.ready().await?;
        let client = Client::connect(&server.connect_string()).await?;
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let result = tokio::select! {
                failure = lead_when_elected(id, &client, &workplace) => failure,
                error = server.failed() => Err(error.into()),
                _ = stopped => Ok(()),
            };
            // The job has ended by now. Closing first lets the next leader begin at once.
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

#[tokio::main]
async fn main() -> Result<()> {
    let (data, peers) = (tempfile::tempdir()?, free_addresses()?);
    let (progress, mut steps) = mpsc::channel(1);
    let workplace = Workplace { in_use: Arc::default(), progress };
    let start = |id: u64| {
        let config =
            Config::new(data.path().join(id.to_string())).id(id).client_address("127.0.0.1:0");
        let config =
            (1..).zip(&peers).fold(config, |config, (id, address)| config.member(id, address));
        Service::start(id, config, workplace.clone())
    };

    let mut services = futures_util::future::try_join_all([1, 2, 3].map(start)).await?;
    for id in 1..=3 {
        services.remove(0).stop().await?;
        println!("service {id} is down");
        // One step may be left over from before.
        for _ in 0..3 {
            steps.recv().await.context("the job has stopped")?;
        }
        services.push(start(id).await?);
        println!("service {id} is back");
    }
    anyhow::ensure!(
        services.iter().all(|service| !service.task.is_finished()),
        "a service has failed"
    );
    Ok(())
}

/// In production these come from your configuration. They lie below the ports that the system hands
/// out, so that nothing takes one while its service is down.
fn free_addresses() -> Result<Vec<String>> {
    let addresses = (22_888..23_888).map(|port| format!("127.0.0.1:{port}"));
    let free: Vec<_> =
        addresses.filter(|address| TcpListener::bind(address).is_ok()).take(3).collect();
    anyhow::ensure!(free.len() == 3, "no free ports");
    Ok(free)
}
