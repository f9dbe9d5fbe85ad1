//! TLS with the files that `paddock certs` makes, what is refused without it, and secrets in the
//! log.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode, Tls};
use paddock_testkit::ReservedPort;
use tempfile::TempDir;

use crate::support::*;

/// Runs `paddock certs` in `dir`. By default, it writes to the folder `certs` there.
async fn make_certificates(dir: &TempDir, arguments: &str) -> Result<Finished> {
    run(paddock(&format!("certs {arguments}")).current_dir(dir)).await
}

/// The settings for TLS between members, for a member with the certificate of `host`.
fn peer_tls_settings(certs: &Path, host: &str) -> String {
    let certs = certs.display();
    format!(
        "sslQuorum=true\n\
         ssl.quorum.keyStore.location={certs}/member-{host}.pem\n\
         ssl.quorum.trustStore.location={certs}/members-ca.pem\n"
    )
}

/// The settings that make a member serve only clients with certificates, of which `root` is the
/// super user.
fn client_tls_settings(certs: &Path, port: &ReservedPort) -> String {
    let certs = certs.display();
    let port = port.number();
    format!(
        "secureClientPort={port}\n\
         secureClientPortAddress=127.0.0.1\n\
         ssl.keyStore.type=PEM\n\
         ssl.keyStore.location={certs}/member-127.0.0.1.pem\n\
         ssl.trustStore.location={certs}/clients-ca.pem\n\
         enforce.auth.enabled=true\n\
         enforce.auth.schemes=x509\n\
         X509AuthenticationProvider.superUser=CN=root\n"
    )
}

/// A cluster with TLS on every link, and certificates for the clients `app`, `other` and `root`.
struct SecureCluster {
    cluster: Cluster,
    secure_ports: [ReservedPort; 3],
    certs: PathBuf,
    dir: TempDir,
}

impl SecureCluster {
    async fn start() -> Result<Self> {
        let dir = TempDir::new()?;
        let certs = dir.path().join("certs");
        // The second run finds the authorities that the first one made.
        make_certificates(&dir, "127.0.0.1 --client app").await?.assert_succeeded();
        make_certificates(&dir, "--client other --client root").await?.assert_succeeded();

        let mut cluster = Cluster::configure()?;
        let secure_ports = [ReservedPort::new()?, ReservedPort::new()?, ReservedPort::new()?];
        for index in ALL {
            cluster.add_settings(index, &client_tls_settings(&certs, &secure_ports[index]))?;
            cluster.add_settings(index, &peer_tls_settings(&certs, "127.0.0.1"))?;
        }
        // The third member has no plain port, and spells out two settings that hold anyway.
        let settings =
            "clientPort=0\nssl.quorum.hostnameVerification=true\nssl.quorum.clientAuth=need\n";
        cluster.add_settings(2, settings)?;
        assert!(
            run(cluster.serve(2).arg("--check")).await?.text().starts_with("secureClientPort=")
        );

        cluster.start_members(&ALL).await?;
        Ok(Self { cluster, secure_ports, certs, dir })
    }

    fn secure_address(&self) -> String {
        self.secure_ports[0].address().to_string()
    }

    /// Runs `paddock` in the folder of certificates.
    async fn run_at(&self, hosts: &str, line: &str) -> Result<Finished> {
        run(paddock(line).env("PADDOCK_SERVER", hosts).current_dir(&self.certs)).await
    }

    async fn run_as(&self, client: &str, line: &str) -> Result<Finished> {
        let line = format!("{line} --tls-ca members-ca.pem --tls-cert client-{client}.pem");
        self.run_at(&self.secure_address(), &line).await
    }
}

#[tokio::test]
async fn certs_does_not_overwrite_a_certificate() -> Result<()> {
    let dir = TempDir::new()?;
    make_certificates(&dir, "127.0.0.1 --client app").await?.assert_succeeded();
    make_certificates(&dir, "--client app").await?.assert_failed(1, "exists");
    Ok(())
}

#[tokio::test]
async fn each_client_certificate_is_an_identity_of_its_own() -> Result<()> {
    let secure = SecureCluster::start().await?;
    secure.run_as("app", "create /own secret").await?.assert_succeeded();
    secure.run_as("app", "acl /own auth::cdrwa").await?.assert_succeeded();
    assert_eq!(secure.run_as("app", "acl /own").await?.text(), "x509:CN=app:cdrwa\n");

    secure.run_as("other", "get /own").await?.assert_failed(1, "ACL does not allow");
    assert_eq!(secure.run_as("root", "get /own").await?.text(), "secret");
    assert_contains(secure.run_as("other", "status").await?.text(), "digests agree");
    Ok(())
}

#[tokio::test]
async fn a_client_without_a_trusted_certificate_is_not_served() -> Result<()> {
    const UNREACHABLE: i32 = 3;
    let secure = SecureCluster::start().await?;
    make_certificates(&secure.dir, "--client app --out foreign").await?.assert_succeeded();
    let plain_port = secure.cluster.address(0);
    let tls_port = secure.secure_address();

    let attempts = [
        (&plain_port, "", "only clients that show a certificate"),
        (&tls_port, "", "cannot connect"),
        (&tls_port, "--tls-ca members-ca.pem", "cannot connect"),
        (
            &tls_port,
            "--tls-ca members-ca.pem --tls-cert ../foreign/client-app.pem",
            "cannot connect",
        ),
        (&tls_port, "--tls-ca clients-ca.pem --tls-cert client-app.pem", "UnknownIssuer"),
    ];
    try_join_all(attempts.map(async |(hosts, options, cause)| {
        let line = format!("ls --timeout 1s {options}");
        secure.run_at(hosts, line.trim()).await?.assert_failed(UNREACHABLE, cause);
        anyhow::Ok(())
    }))
    .await?;
    secure.run_at(&plain_port, "status").await?.assert_failed(1, "administrator's credential");
    Ok(())
}

/// Bytes that the socket cannot take at once wait in the TLS layer, and must not be left there.
#[tokio::test]
async fn large_requests_and_replies_pass_through_tls() -> Result<()> {
    let secure = SecureCluster::start().await?;
    let own = secure.certs.join("client-app.pem");
    let tls = Tls::default().trust(secure.certs.join("members-ca.pem"))?.certificate(&own, &own)?;
    let client = Client::builder().tls(tls).connect(&secure.secure_address()).await?;

    let megabyte = vec![7; 1_000_000];
    client.create("/large", &megabyte, CreateMode::Persistent).await?;
    let reads = try_join_all((0..20).map(|_| client.get("/large"))).await?;
    assert!(reads.iter().all(|(data, _)| *data == megabyte));
    Ok(())
}

#[tokio::test]
async fn a_member_needs_a_certificate_for_the_host_under_which_it_is_listed() -> Result<()> {
    let dir = TempDir::new()?;
    make_certificates(&dir, "127.0.0.1 elsewhere").await?.assert_succeeded();
    let certs = dir.path().join("certs");
    let mut cluster = Cluster::configure()?;
    for index in ALL {
        cluster.add_settings(index, &peer_tls_settings(&certs, "127.0.0.1"))?;
    }
    cluster.start_members(&ALL).await?;

    let wrong_host = peer_tls_settings(&certs, "elsewhere");
    let no_tls =
        "sslQuorum=false\nssl.quorum.keyStore.location=\nssl.quorum.trustStore.location=\n";
    for settings in [&wrong_host, no_tls] {
        cluster.stop(2).await?;
        cluster.add_settings(2, settings)?;
        cluster.spawn_member(2)?;
        let impatient = Client::builder().connect_timeout(Duration::from_secs(2));
        assert!(impatient.connect(&cluster.address(2)).await.is_err());
        Client::connect(&cluster.address(0)).await?.set("/", "").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_peer_port_off_loopback_needs_tls_or_a_line_that_accepts_the_risk() -> Result<()> {
    let cluster = Cluster::configure()?;
    for exposure in
        ["quorumListenOnAllIPs=true\n", "quorumListenOnAllIPs=false\nserver.1=0.0.0.0:1:2\n"]
    {
        cluster.add_settings(0, exposure)?;
        run(&mut cluster.serve(0)).await?.assert_failed(1, "is not on loopback");
        let checked = run(cluster.serve(0).arg("--check")).await?;
        assert!(checked.stdout.ends_with(b"# Add these lines:\nallowUnauthenticatedPeers=true\n"));
    }
    cluster.add_settings(0, "allowUnauthenticatedPeers=true\n")?;
    run(cluster.serve(0).arg("--check")).await?.assert_succeeded();
    Ok(())
}

#[tokio::test]
async fn no_secret_reaches_the_most_detailed_log() -> Result<()> {
    let dir = TempDir::new()?;
    let log_path = dir.path().join("log");
    let mut serve = paddock("serve --listen 127.0.0.1:0 --data-dir . --json");
    serve.current_dir(&dir).env("PADDOCK_LOG", "trace").stderr(fs::File::create(&log_path)?);
    let mut server = spawn(&mut serve)?;
    let rest_of_line = server.line_after("connect_string\":\"").await?;
    let (address, _) = rest_of_line.split_once('"').unwrap();
    let token = fs::read_to_string(dir.path().join("paddock/admin-token"))?;

    // Each secret that the test makes up holds the word "hush".
    let client = Client::builder().digest("user", "hush-password").connect(address).await?;
    client.create("/node", "hush-data", CreateMode::Persistent).await?;
    let admin = Client::builder().admin(address)?;
    admin.clone().token(&token).backup(|_, _| Ok(())).await?;
    assert!(admin.token("hush-token").sessions().await.is_err());
    server.signal(Signal::SIGTERM)?;
    server.wait().await?;

    let log = fs::read_to_string(log_path)?;
    assert!(log.contains("lacks the administrator's"));
    assert!(!log.contains("hush"));
    assert!(!log.contains(token.trim()));
    assert!(log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
    Ok(())
}
