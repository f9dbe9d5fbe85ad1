//! A member on real I/O inside a host program: its clients, its threads and its log.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use paddock_client::{
    Client, ConnectionState, CreateMode, Error, LossReason, Transaction, blocking,
};
use paddock_server::{ClientAuth, Config, Server, ServerError, ServerId, Tls};
use paddock_testkit::ReservedPort;
use parking_lot::Mutex;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::support::machine::{Fsyncs, Machine};
use crate::support::*;

/// Three members without client ports, as three replicas of a service would run them.
struct Replicas {
    dir: tempfile::TempDir,
    peer_ports: [ReservedPort; 3],
}

impl Replicas {
    fn new() -> Result<Self> {
        let peer_ports = [ReservedPort::new()?, ReservedPort::new()?, ReservedPort::new()?];
        Ok(Self { dir: tempfile::tempdir()?, peer_ports })
    }

    fn config(&self, id: ServerId) -> Config {
        let mut config = Config::new(self.dir.path().join(id.to_string())).without_client_port();
        for (peer, port) in (1..).zip(&self.peer_ports) {
            config = config.member(peer, port.address().to_string());
        }
        config.id(id)
    }

    async fn start(&self, configure: impl Fn(ServerId, Config) -> Config) -> Result<Vec<Server>> {
        let starts = (1..=3).map(|id| Server::start(configure(id, self.config(id))));
        let servers = try_join_all(starts).await?;
        soon(try_join_all(servers.iter().map(Server::ready))).await?;
        Ok(servers)
    }
}

/// A new authority, and a certificate from it for loopback.
fn new_tls(dir: &Path) -> Result<Tls> {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let issuer = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate()?)?;
    let key = rcgen::KeyPair::generate()?;
    let own = rcgen::CertificateParams::new(["127.0.0.1".into()])?.signed_by(&key, &issuer)?;
    let (authority_file, own_file) = (dir.join("ca.pem"), dir.join("own.pem"));
    std::fs::write(&authority_file, issuer.pem())?;
    std::fs::write(&own_file, own.pem() + &key.serialize_pem())?;
    Ok(Tls::default().trust(authority_file)?.certificate(&own_file, &own_file)?)
}

#[tokio::test]
async fn a_client_keeps_its_lock_when_its_member_stops_however_members_authenticate() -> Result<()>
{
    let certificates = tempfile::tempdir()?;
    let tls = new_tls(certificates.path())?;
    let with_tls =
        |config: Config| config.peer_tls(tls.clone()).client_tls(tls.clone(), ClientAuth::Need);
    let ways: [&dyn Fn(Config) -> Config; 3] =
        [&|config| config, &Config::allow_unauthenticated_peers, &with_tls];
    for configure in ways {
        let replicas = Replicas::new()?;
        let mut servers = replicas.start(|_, config| configure(config)).await?;
        assert_eq!(servers[0].connect_string(), "");
        let client = servers[0].client().await?;
        let guard = client.fair_lock("/lock").lock().await?;
        let session = client.session_id();
        assert_eq!(servers[0].status().connections, 1);

        servers.remove(0).shutdown().await;
        guard.client().put("/moved", "once").await?;

        // The client holds nothing that a new member needs, and that one's new key serves it too.
        let restarted = Server::start(configure(replicas.config(1))).await?;
        soon(restarted.ready()).await?;
        let next = servers.iter().position(|server| server.status().connections == 1).unwrap();
        servers.remove(next).shutdown().await;
        guard.client().put("/moved", "twice").await?;

        assert_eq!(client.session_id(), session);
        assert!(restarted.client().await?.fair_lock("/lock").try_lock().await?.is_none());
        guard.unlock().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_client_carries_on_when_its_members_disk_fails() -> Result<()> {
    let replicas = Replicas::new()?;
    let machine = Machine::default();
    let on_machine =
        |id, config: Config| if id == 1 { config.platform(machine.platform()) } else { config };
    let servers = replicas.start(on_machine).await?;
    let client = servers[0].client().await?;
    let counter = client.counter("/count");

    machine.set_fsyncs(Fsyncs::Fail);
    try_join_all((0..100).map(|_| counter.add(1))).await?;
    assert!(matches!(soon(servers[0].failed()).await, ServerError::Storage(_)));
    assert!(servers[0].ready().await.is_err());
    assert_eq!(counter.get().await?, 100);
    assert!(matches!(servers[0].client().await, Err(ServerError::Storage(_))));
    Ok(())
}

#[tokio::test]
async fn a_client_leaves_a_member_that_hangs_in_time_to_keep_its_lock() -> Result<()> {
    const SESSION: Duration = Duration::from_secs(5);
    let replicas = Replicas::new()?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_all().build()?;
    let runtime = scopeguard::guard(runtime, |runtime| runtime.shutdown_background());
    let own = runtime.spawn(Server::start(replicas.config(1).on_callers_runtime())).await??;
    let _others = try_join_all([2, 3].map(|id| Server::start(replicas.config(id)))).await?;
    soon(own.ready()).await?;
    own.hand_over().await;
    let client = own.client_with(Client::builder().session_timeout(SESSION)).await?;
    let guard = client.fair_lock("/lock").lock().await?;

    let (_until_test_ends, hang) = std::sync::mpsc::channel::<()>();
    runtime.spawn(async move { hang.recv() });
    throughout(SESSION, async || assert!(guard.is_held())).await;
    guard.unlock().await?;
    Ok(())
}

#[tokio::test]
async fn a_client_reaches_other_members_only_with_its_members_key() -> Result<()> {
    let replicas = Replicas::new()?;
    let mut servers = replicas.start(|_, config| config).await?;
    let client = servers[0].client().await?;
    let key = replicas.dir.path().join("1/paddock/peer-key");
    std::fs::remove_file(&key)?;
    servers.remove(0).shutdown().await;

    let read = client.with_deadline(Duration::from_millis(500)).get("/").await;
    assert!(matches!(read, Err(Error::Deadline(_))), "{read:?}");
    std::fs::write(&key, [7; 16])?;
    client.get("/").await?;
    Ok(())
}

#[tokio::test]
async fn a_single_servers_client_ends_with_it_and_its_locks_are_free_at_the_next_start()
-> Result<()> {
    let data = tempfile::tempdir()?;
    let server = Server::start(config_in(data.path())).await?;
    let embedded = server.client_with(Client::builder().session_timeout(LONG_SESSION)).await?;
    let remote = connect_with_timeout(&server.connect_string(), LONG_SESSION).await?;
    let guard = embedded.fair_lock("/embedded").lock().await?;
    let _remote_guard = remote.fair_lock("/remote").lock().await?;

    drop(server);
    let server = soon(async {
        loop {
            if let Ok(server) = Server::start(config_in(data.path())).await {
                return server;
            }
        }
    })
    .await;
    assert!(!guard.is_held());
    assert_eq!(guard.lost().await, LossReason::Closed);
    assert!(matches!(embedded.get("/").await, Err(Error::SessionEnded(_))));
    until(async || embedded.state() == ConnectionState::Closed).await;

    let client = server.client().await?;
    assert!(client.fair_lock("/embedded").try_lock().await?.is_some());
    assert!(client.fair_lock("/remote").try_lock().await?.is_none());
    Ok(())
}

#[tokio::test]
async fn blocking_every_hosts_runtime_for_ten_seconds_causes_no_election() -> Result<()> {
    let replicas = Replicas::new()?;
    let servers = replicas.start(|_, config| config).await?;
    let builder = Client::builder().session_timeout(LONG_SESSION);
    let clients = try_join_all(servers.iter().map(|it| it.client_with(builder.clone()))).await?;
    // These calls open links between members, which must not belong to this runtime.
    for (server, client) in servers.iter().zip(&clients) {
        server.members().await;
        client.fair_lock("/lock").run(async |_| ()).await?;
    }
    let terms = || Vec::from_iter(servers.iter().map(|server| server.status().term));
    let before = terms();
    let write = begin(clients[0].put("/n", "")).await;

    // The three hosts share this thread.
    std::thread::sleep(Duration::from_secs(10));
    assert!(servers.iter().all(|server| server.status().unready.is_none()));
    write.await?;
    assert_eq!(terms(), before);
    Ok(())
}

#[tokio::test]
async fn a_host_that_blocks_in_the_middle_of_a_long_reply_holds_up_no_other_client() -> Result<()> {
    let data = tempfile::tempdir()?;
    let server = Server::start(config_in(data.path())).await?;
    let embedded = server.client().await?.local_reads();
    let prefix = format!("/{}", "n".repeat(200));
    for _ in 0..20 {
        let create = |steps: Transaction, _| steps.create(&prefix, "", CreateMode::Sequential);
        (0..2000).fold(embedded.transaction(), create).commit().await?;
    }

    let hosts = server.connect_string();
    for yields in 1..=4 {
        let listing = begin(embedded.children("/")).await;
        for _ in 0..yields {
            tokio::task::yield_now().await;
        }
        let other = || blocking::Client::connect(&hosts)?.children("/");
        let listed = std::thread::scope(|scope| scope.spawn(other).join().unwrap())?;
        assert_eq!(listing.await?, listed);
    }
    Ok(())
}

#[test]
fn a_shutdown_does_not_wait_for_the_runtime_of_a_client() -> Result<()> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (servers, clients) = (runtime()?, runtime()?);
    let data = tempfile::tempdir()?;
    let server = servers.block_on(Server::start(config_in(data.path())))?;
    let _client = clients.block_on(server.client())?;
    servers.block_on(async {
        soon(server.shutdown()).await;
        Ok(Server::start(config_in(data.path())).await.map(drop)?)
    })
}

#[tokio::test]
async fn a_member_on_its_callers_runtime_has_its_tasks_there() -> Result<()> {
    let data = tempfile::tempdir()?;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let _apart = Server::start(config_in(data.path().join("apart"))).await?;
    assert_eq!(tasks(), 0);
    let sharing =
        Server::start(config_in(data.path().join("sharing")).on_callers_runtime()).await?;
    assert!(tasks() > 0);
    sharing.client().await?.close().await?;
    sharing.shutdown().await;
    until(async || tasks() == 0).await;
    Ok(())
}

#[tokio::test]
async fn a_member_of_three_that_is_started_as_a_single_server_names_the_mismatch() -> Result<()> {
    let replicas = Replicas::new()?;
    for server in replicas.start(|_, config| config).await? {
        server.shutdown().await;
    }
    let error = Server::start(config_in(replicas.dir.path().join("1"))).await.unwrap_err();
    assert_contains(error, "belongs to a cluster of servers {1, 2, 3}");
    Ok(())
}

/// A subscriber's layer that has no filter at all.
#[derive(Clone, Default)]
struct Events(Arc<Mutex<Vec<(Level, &'static str)>>>);

impl<S: Subscriber> Layer<S> for Events {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        self.0.lock().push((*event.metadata().level(), event.metadata().target()));
    }
}

/// The events of a cluster that starts, is managed, loses its quorum for ten seconds, and stops.
async fn events_of_an_outage(
    configure: fn(Config) -> Config,
) -> Result<Vec<(Level, &'static str)>> {
    let events = Events::default();
    let _default =
        tracing::subscriber::set_default(tracing_subscriber::registry().with(events.clone()));
    let builder = paddock_server::LocalCluster::builder(3).in_memory();
    let mut cluster = builder.configure(move |_, config| configure(config)).start().await?;
    cluster.server(cluster.leader().await)?.hand_over().await;
    let [leader, followers @ ..] = roles(&cluster).await;
    cluster.server(leader)?.snapshot().await;
    cluster.client().await?.get("/").await?;
    for follower in followers {
        cluster.kill(follower).await?;
    }
    tokio::time::sleep(Duration::from_secs(10)).await;
    cluster.shutdown().await;
    Ok(events.0.lock().clone())
}

#[tokio::test(start_paused = true)]
async fn the_hosts_log_is_quiet_with_no_filter() -> Result<()> {
    let is_openrafts = |(_, target): &(Level, &str)| target.starts_with("openraft");
    let events = events_of_an_outage(|config| config).await?;
    assert_eq!(events.iter().find(|event| is_openrafts(event)), None);
    let notable = events.iter().filter(|(level, _)| *level <= Level::INFO).count();
    assert!((1..20).contains(&notable), "{events:?}");

    assert!(events_of_an_outage(Config::log_openraft).await?.iter().any(is_openrafts));
    Ok(())
}
