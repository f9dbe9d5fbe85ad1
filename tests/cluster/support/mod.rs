//! What the tests share.

pub mod faults;
pub mod raw;

use std::path::Path;
use std::time::Duration;

pub use anyhow::Result;
use paddock_client::{Admin, Client, CreateMode, Lock};
use paddock_server::{ClientLink, LocalCluster, ServerId};

/// Far longer than anything takes. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

/// Long enough that a busy machine does not expire it, for tests that wait for an expiry.
pub const SHORT_SESSION: Duration = Duration::from_secs(2);

pub type MakeLock = fn(&Client, &str) -> Lock;
pub const BOTH_LOCKS: [MakeLock; 2] = [Client::fair_lock, Client::unfair_lock];

/// Starts a cluster. Set `RUST_LOG` to see what it does.
pub async fn start(size: usize) -> Result<LocalCluster> {
    let filter =
        tracing_subscriber::EnvFilter::builder().try_from_env().unwrap_or_else(|_| "off".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_test_writer().try_init().ok();
    Ok(soon(LocalCluster::start(size)).await?)
}

pub async fn connect(cluster: &LocalCluster) -> Result<Client> {
    Ok(Client::connect(&cluster.connect_string()).await?)
}

pub async fn connect_to(cluster: &LocalCluster, member: ServerId) -> Result<Client> {
    Ok(Client::connect(&cluster.server(member)?.connect_string()).await?)
}

pub fn admin(cluster: &LocalCluster) -> Result<Admin> {
    let token = std::fs::read_to_string(cluster.admin_token_path())?;
    Ok(Client::builder().admin(&cluster.connect_string())?.token(&token))
}

/// A client whose link the test can cut.
pub async fn connect_by_link(cluster: &LocalCluster) -> Result<(Client, ClientLink)> {
    let link = cluster.link().await?;
    Ok((Client::connect(&link.connect_string()).await?, link))
}

pub async fn connect_briefly(hosts: &str) -> Result<Client> {
    Ok(Client::builder().session_timeout(SHORT_SESSION).connect(hosts).await?)
}

/// The leader, and then the others.
pub async fn roles(cluster: &LocalCluster) -> [ServerId; 3] {
    let leader = soon(cluster.leader()).await;
    [leader, leader % 3 + 1, (leader + 1) % 3 + 1]
}

/// Copies a directory to `to`, which must not exist.
pub fn copy_dir(from: &Path, to: &Path) -> Result<()> {
    let status = std::process::Command::new("cp").arg("-R").args([from, to]).status()?;
    anyhow::ensure!(status.success(), "cannot copy {from:?}");
    Ok(())
}

pub async fn put(client: &Client, path: &str, data: &str) -> Result<()> {
    Ok(client.create(path, data, CreateMode::Persistent.with_parents()).await.map(drop)?)
}

pub async fn text(client: &Client, path: &str) -> Result<String> {
    Ok(String::from_utf8(client.get(path).await?.0)?)
}

/// How many children a node has. A missing node has none.
pub async fn count(client: &Client, path: &str) -> u32 {
    client.exists(path).await.unwrap().map_or(0, |stat| stat.num_children)
}

#[track_caller]
pub fn soon<F: IntoFuture>(future: F) -> impl Future<Output = F::Output> {
    let caller = std::panic::Location::caller();
    async move {
        tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("stuck at {caller}"))
    }
}

#[track_caller]
pub fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !condition().await {
            // Counted from the end of a look, so a slow one cannot starve members on this thread.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
}

/// Polls a future once, so that its request is queued, and checks that it then waits.
pub async fn begin<F: Future>(future: F) -> std::pin::Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(
        futures_util::FutureExt::now_or_never(tokio::task::unconstrained(&mut future)).is_none()
    );
    future
}

/// Waits until every running member holds the same state.
pub async fn converge(cluster: &LocalCluster) {
    let members = || cluster.ids().filter_map(|id| cluster.server(id).ok());
    // A digest reads the whole tree, so it is taken once.
    until(async || members().map(|member| member.status().zxid).is_sorted_by(|a, b| a == b)).await;
    let digests = Vec::from_iter(members().map(|member| member.digest()));
    assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");
}

/// Lets `time` pass, for a test that something does not happen, and keeps checking that.
pub async fn throughout(time: Duration, mut invariant: impl AsyncFnMut()) {
    let start = std::time::Instant::now();
    until(async || {
        invariant().await;
        start.elapsed() > time
    })
    .await;
}
