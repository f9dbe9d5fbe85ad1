//! What the tests of an in-process cluster share.
//!
//! A test waits for a condition, with [`soon`] or [`until`], and never for a time. The exception is
//! [`throughout`], for a test that something does not happen.

pub mod backups;
pub mod machine;
pub mod metered_disk;

use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

pub use anyhow::Result;
use futures_util::FutureExt;
use paddock_client::{
    Acl, Admin, Client, CreateMode, Error, ErrorCode, Identity, Lock, Permissions,
};
use paddock_proto::ConnectRequest;
use paddock_server::{ClientLink, Config, LocalCluster, ServerId, Status};
use paddock_testkit::RawClient;
pub use paddock_testkit::{soon, until};
use tokio::time::Instant;
use tracing_subscriber::EnvFilter;

/// A session timeout for tests that wait for an expiry. A busy machine does not reach it by
/// accident.
pub const SHORT_SESSION: Duration = Duration::from_secs(2);

/// The longest session timeout that a [`LocalCluster`] grants. No test lasts this long.
pub const LONG_SESSION: Duration = Duration::from_secs(60);

/// The `digest` identity of the user `u` with the password `p`.
pub const DIGEST_OF_U_P: &str = "u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=";

/// The name of a member's first WAL segment, in its `paddock/log` folder.
pub const FIRST_SEGMENT: &str = "log-0000000000000000";

pub type MakeLock = fn(&Client, &str) -> Lock;

/// The fair and the unfair lock, each with a path of its own.
pub const BOTH_LOCKS: [(MakeLock, &str); 2] =
    [(Client::fair_lock, "/fair"), (Client::unfair_lock, "/unfair")];

/// Starts a cluster. Set `RUST_LOG` to see what it does.
pub async fn start(size: usize) -> Result<LocalCluster> {
    start_with(size, |config| config).await
}

/// Starts a cluster whose members all get the same change to their configuration.
///
/// The members run on the test's runtime. So a test can count their tasks, and see in which order
/// their work and its own are done.
pub async fn start_with(
    size: usize,
    configure: impl Fn(Config) -> Config + Send + Sync + 'static,
) -> Result<LocalCluster> {
    start_logging();
    let builder = LocalCluster::builder(size)
        .configure(move |_, config| configure(config.on_callers_runtime()));
    Ok(soon(builder.start()).await?)
}

/// Starts a cluster for a test that needs no real I/O, and may pause the clock.
pub async fn start_in_memory(size: usize) -> Result<LocalCluster> {
    start_logging();
    Ok(soon(LocalCluster::in_memory(size)).await?)
}

fn start_logging() {
    let filter = EnvFilter::builder().try_from_env().unwrap_or_else(|_| "off".into());
    // Only the first test in the process gets to install the subscriber.
    tracing_subscriber::fmt().with_env_filter(filter).with_test_writer().try_init().ok();
}

/// The configuration of a server that a test starts by itself, with any free port for clients.
pub fn config_in(data_dir: impl Into<PathBuf>) -> Config {
    Config::new(data_dir.into()).client_address("127.0.0.1:0")
}

/// The leader of a cluster of three voters, and then its followers.
pub async fn roles(cluster: &LocalCluster) -> [ServerId; 3] {
    let leader = soon(cluster.leader()).await;
    [leader, leader % 3 + 1, (leader + 1) % 3 + 1]
}

/// The status of a running member.
#[track_caller]
pub fn status_of(cluster: &LocalCluster, member: ServerId) -> Status {
    cluster.server(member).unwrap().status()
}

/// The client address of a running member.
#[track_caller]
pub fn address_of(cluster: &LocalCluster, member: ServerId) -> String {
    cluster.server(member).unwrap().connect_string()
}

/// A member's data directory. All of the member's files are in the folder `paddock` inside it.
pub fn data_dir_of(cluster: &LocalCluster, member: ServerId) -> PathBuf {
    cluster.data_dir().join(member.to_string())
}

/// Waits until a member has caught up and serves clients.
pub async fn until_ready(cluster: &LocalCluster, member: ServerId) -> Result<()> {
    Ok(soon(cluster.server(member)?.ready()).await?)
}

/// Waits until every running member has reached the same zxid, and checks that their states agree.
pub async fn converge(cluster: &LocalCluster) {
    let members = || cluster.ids().filter_map(|id| cluster.server(id).ok());
    until(async || members().map(|member| member.status().zxid).is_sorted_by(|a, b| a == b)).await;
    // A state hash reads the whole tree, so it is taken only once.
    let hashes = Vec::from_iter(members().map(|member| member.digest()));
    assert!(hashes.iter().all(|hash| *hash == hashes[0]), "{hashes:?}");
}

/// A client that may use any member.
pub async fn connect(cluster: &LocalCluster) -> Result<Client> {
    Ok(Client::connect(&cluster.connect_string()).await?)
}

/// A client that knows only one member.
pub async fn connect_to(cluster: &LocalCluster, member: ServerId) -> Result<Client> {
    Ok(Client::connect(&address_of(cluster, member)).await?)
}

/// A raw client of one member, whose session times out after [`SHORT_SESSION`].
pub async fn raw_with_short_session(cluster: &LocalCluster, member: ServerId) -> Result<RawClient> {
    let timeout_ms = SHORT_SESSION.as_millis() as i32;
    let request = ConnectRequest { timeout_ms, ..Default::default() };
    Ok(RawClient::connect(&address_of(cluster, member), &request).await?)
}

/// A client whose link the test can cut.
pub async fn connect_by_link(cluster: &LocalCluster) -> Result<(Client, ClientLink)> {
    let link = cluster.link().await?;
    Ok((Client::connect(&link.connect_string()).await?, link))
}

pub async fn connect_with_timeout(hosts: &str, session_timeout: Duration) -> Result<Client> {
    Ok(Client::builder().session_timeout(session_timeout).connect(hosts).await?)
}

/// An administrator with the cluster's credential.
pub fn admin(cluster: &LocalCluster) -> Result<Admin> {
    let token = std::fs::read_to_string(cluster.admin_token_path())?;
    Ok(Client::builder().admin(&cluster.connect_string())?.token(&token))
}

/// Creates a persistent znode, and any parents that it lacks.
pub async fn put(client: &Client, path: &str, data: &str) -> Result<()> {
    client.create(path, data, CreateMode::Persistent.with_parents()).await?;
    Ok(())
}

/// A znode's data as text.
pub async fn text(client: &Client, path: &str) -> Result<String> {
    let (data, _) = client.get(path).await?;
    Ok(String::from_utf8(data)?)
}

/// Adds one to the number in a znode, with a read and then a write. Only a lock makes that safe.
pub async fn increment(client: &Client, path: &str) -> Result<()> {
    let value: u32 = text(client, path).await?.parse()?;
    client.set(path, (value + 1).to_string()).await?;
    Ok(())
}

/// The number of children of a znode. A missing znode has none.
pub async fn child_count(client: &Client, path: &str) -> u32 {
    client.exists(path).await.unwrap().map_or(0, |stat| stat.num_children)
}

/// Waits until a znode has `count` children. Those of a fair lock are its holder and its waiters.
#[track_caller]
pub fn until_children(client: &Client, path: &str, count: u32) -> impl Future<Output = ()> {
    until(async move || child_count(client, path).await == count)
}

/// An ACL that gives every permission to one identity, and none to anyone else.
pub fn only_for(scheme: &str, id: &str) -> Vec<Acl> {
    vec![Acl { permissions: Permissions::ALL, identity: Identity::new(scheme, id) }]
}

/// Polls a future once, so that its request is queued, and checks that the future then waits.
pub async fn begin<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    // Without `unconstrained`, tokio could make the future yield before it has done anything.
    let output = tokio::task::unconstrained(&mut future).now_or_never();
    assert!(output.is_none(), "the future finished at once");
    future
}

/// Lets `time` pass, and runs `check` again and again meanwhile.
pub async fn throughout(time: Duration, mut check: impl AsyncFnMut()) {
    let start = Instant::now();
    until(async || {
        check().await;
        start.elapsed() > time
    })
    .await;
}

/// Checks that the server refused a call with `code`.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Error>, code: ErrorCode) {
    assert_eq!(result.unwrap_err().code(), Some(code));
}

/// Checks that a text, or an error's message, holds `part`.
#[track_caller]
pub fn assert_contains(whole: impl Display, part: &str) {
    let whole = whole.to_string();
    assert!(whole.contains(part), "there is no {part:?} in: {whole}");
}

/// A file or folder in `tests/fixtures`. Copy it before starting a server on it.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// Copies a directory to `to`, which must not exist.
pub fn copy_dir(from: &Path, to: &Path) -> Result<()> {
    let status = std::process::Command::new("cp").arg("-R").args([from, to]).status()?;
    anyhow::ensure!(status.success(), "cannot copy {from:?}");
    Ok(())
}
