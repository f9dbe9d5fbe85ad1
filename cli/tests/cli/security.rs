//! TLS with the files that `paddock certs` makes, and what is refused without it.

use std::path::Path;
use std::time::Duration;

use paddock_client::{Client, CreateMode, Tls};

use crate::support::*;

async fn make_certificates(dir: &Path, arguments: &str) -> Result<Finished> {
    finish(paddock(&["certs"]).args(arguments.split(' ')).current_dir(dir), b"").await
}

fn peer_lines(certs: &Path, host: &str) -> String {
    let certs = certs.display();
    format!(
        "sslQuorum=true\nssl.quorum.keyStore.location={certs}/member-{host}.pem\n\
         ssl.quorum.trustStore.location={certs}/members-ca.pem\n"
    )
}

#[tokio::test]
async fn only_clients_with_certificates_are_served_and_each_is_its_own_identity() -> Result<()> {
    let (ensemble, dir) = (Ensemble::new()?, tempfile::tempdir()?);
    make_certificates(dir.path(), "127.0.0.1 --client app").await?.text();
    make_certificates(dir.path(), "--client other --client root").await?.text();
    make_certificates(dir.path(), "--client app").await?.assert_failed(1, "exists");
    make_certificates(dir.path(), "--client app --out foreign").await?.text();
    let certs = dir.path().join("certs");
    for index in 0..3 {
        let (port, path) = (ensemble.spare_port(index), certs.display());
        let lines = format!(
            "secureClientPort={port}\nsecureClientPortAddress=127.0.0.1\nssl.keyStore.type=PEM\n\
             ssl.keyStore.location={path}/member-127.0.0.1.pem\nssl.trustStore.location={path}/clients-ca.pem\n\
             enforce.auth.enabled=true\nenforce.auth.schemes=x509\nX509AuthenticationProvider.superUser=CN=root\n"
        );
        ensemble.add_lines(index, &(lines + &peer_lines(&certs, "127.0.0.1")))?;
    }
    ensemble.add_lines(
        2,
        "clientPort=0\nssl.quorum.hostnameVerification=true\nssl.quorum.clientAuth=need\n",
    )?;
    let checked = finish(serve(&ensemble.config(2)).arg("--check"), b"").await?;
    assert!(checked.text().starts_with("secureClientPort="));
    let _members = ensemble.start_all().await?;
    let secure = format!("127.0.0.1:{}", ensemble.spare_port(0));
    let run = async |hosts: &str, line: &str| {
        let mut command = paddock(&Vec::from_iter(line.split(' ')));
        finish(command.env("PADDOCK_SERVER", hosts).current_dir(&certs), b"").await
    };
    let run_as = async |name, line| {
        run(&secure, &format!("{line} --tls-ca members-ca.pem --tls-cert client-{name}.pem")).await
    };

    run_as("app", "create /own secret").await?.text();
    run_as("app", "acl /own auth::cdrwa").await?.text();
    assert_eq!(run_as("app", "acl /own").await?.text(), "x509:CN=app:cdrwa\n");
    run_as("other", "get /own").await?.assert_failed(1, "ACL does not allow");
    assert_eq!(run_as("root", "get /own").await?.text(), "secret");
    assert!(run_as("other", "status").await?.text().contains("digests agree"));

    let refused = async |hosts, options, cause| {
        run(hosts, &format!("ls --timeout 1s{options}"))
            .await
            .map(|finished| finished.assert_failed(3, cause))
    };
    let plain = ensemble.address(0);
    tokio::try_join!(
        refused(&plain, "", "only clients that show a certificate"),
        refused(&secure, "", "cannot connect"),
        refused(&secure, " --tls-ca members-ca.pem", "cannot connect"),
        refused(
            &secure,
            " --tls-ca members-ca.pem --tls-cert ../foreign/client-app.pem",
            "cannot connect"
        ),
        refused(&secure, " --tls-ca clients-ca.pem --tls-cert client-app.pem", "UnknownIssuer"),
    )?;
    run(&plain, "status").await?.assert_failed(1, "administrator's credential");

    // Writes that outrun the socket must not be left behind in the TLS layer.
    let own = certs.join("client-app.pem");
    let tls = Tls::default().trust(certs.join("members-ca.pem"))?.certificate(&own, &own)?;
    let client = Client::builder().tls(tls).connect(&secure).await?;
    let value = vec![7; 1_000_000];
    let created = client.create("/large", &value, CreateMode::Persistent).await?;
    let reads =
        futures_util::future::try_join_all((0..20).map(|_| client.get(&created.path))).await?;
    assert!(reads.iter().all(|(data, _)| *data == value));
    Ok(())
}

#[tokio::test]
async fn a_member_needs_a_certificate_for_the_host_under_which_it_is_listed() -> Result<()> {
    let (ensemble, dir) = (Ensemble::new()?, tempfile::tempdir()?);
    make_certificates(dir.path(), "127.0.0.1 elsewhere").await?.text();
    let certs = dir.path().join("certs");
    (0..3).try_for_each(|index| ensemble.add_lines(index, &peer_lines(&certs, "127.0.0.1")))?;
    let mut members = ensemble.start_all().await?;
    let impatient = Client::builder().connect_timeout(Duration::from_secs(2));
    for lines in [
        peer_lines(&certs, "elsewhere"),
        "sslQuorum=false\nssl.quorum.keyStore.location=\nssl.quorum.trustStore.location=\n".into(),
    ] {
        members[2].signal(Signal::SIGTERM)?;
        members[2].wait().await?;
        ensemble.add_lines(2, &lines)?;
        members[2] = Running::start(&mut serve(&ensemble.config(2)))?;
        assert!(impatient.clone().connect(&ensemble.address(2)).await.is_err());
        Client::connect(&ensemble.address(0)).await?.set("/", "").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_peer_port_off_loopback_needs_tls_or_a_line_that_accepts_the_risk() -> Result<()> {
    let ensemble = Ensemble::new()?;
    for exposure in
        ["quorumListenOnAllIPs=true\n", "quorumListenOnAllIPs=false\nserver.1=0.0.0.0:1:2\n"]
    {
        ensemble.add_lines(0, exposure)?;
        finish(&mut serve(&ensemble.config(0)), b"").await?.assert_failed(1, "is not on loopback");
        let checked = finish(serve(&ensemble.config(0)).arg("--check"), b"").await?;
        assert!(checked.stdout.ends_with(b"# Add these lines:\nallowUnauthenticatedPeers=true\n"));
    }
    ensemble.add_lines(0, "allowUnauthenticatedPeers=true\n")?;
    finish(serve(&ensemble.config(0)).arg("--check"), b"").await?.text();
    Ok(())
}

#[tokio::test]
async fn no_secret_reaches_the_most_detailed_log() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let script = format!("exec '{BINARY}' serve --listen 127.0.0.1:0 --data-dir . --json 2>log");
    let mut shell = tokio::process::Command::new("sh");
    let mut server =
        Running::start(shell.args(["-c", &script]).current_dir(&dir).env("PADDOCK_LOG", "trace"))?;
    let address = server.line_after("connect_string\":\"").await?;
    let address = address.split('"').next().unwrap();
    let token = std::fs::read_to_string(dir.path().join("paddock/admin-token"))?;
    let client = Client::builder().digest("user", "hush-password").connect(address).await?;
    client.create("/node", "hush-data", CreateMode::Persistent).await?;
    let admin = Client::builder().admin(address)?;
    admin.clone().token(&token).backup(|_, _| Ok(())).await?;
    assert!(admin.token("hush-token").sessions().await.is_err());
    server.signal(Signal::SIGTERM)?;
    server.wait().await?;

    let log = std::fs::read_to_string(dir.path().join("log"))?;
    assert!(
        log.contains("lacks the administrator's")
            && !log.contains("hush")
            && !log.contains(token.trim())
    );
    assert!(log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
    Ok(())
}
