//! `zoo.cfg` files, good and bad.

use std::time::Duration;

use paddock_client::{Client, CreateMode};

use crate::support::*;

#[tokio::test]
async fn a_file_without_servers_is_a_single_node_however_it_was_saved() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let text = format!(
        "\u{feff}tickTime = 1000 \r\n# Größe: a comment\r\n\r\n  dataDir={}\r\nclientPort:0\r\n\
         clientPortAddress=localhost\r\nmaxSessionTimeout=7000\r\nautopurge.purgeInterval=1",
        dir.path().join("my données").display()
    );
    std::fs::write(dir.path().join("zoo.cfg"), text)?;
    let mut server = Running::start(&mut serve(&dir.path().join("zoo.cfg")))?;
    let address = server.line_after("Serving clients on").await?;
    assert!(dir.path().join("my données/paddock").is_dir());
    for (asked, granted) in [(1, 2), (5, 5), (60, 7)] {
        let client =
            Client::builder().session_timeout(Duration::from_secs(asked)).connect(&address).await?;
        assert_eq!(client.session_timeout(), Duration::from_secs(granted));
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_cause() -> Result<()> {
    const TWO_SERVERS: &str = "server.1=127.0.0.1:1:2\nserver.2=127.0.0.1:3:4";
    for (lines, myid, cause) in [
        ("clientPort=http", None, "gives clientPort as \"http\", but it must be a port number"),
        ("clientPort=", None, "gives clientPort as \"\""),
        ("tickTime=0", None, "session timeouts"),
        ("minSessionTimeout=9000\nmaxSessionTimeout=8000", None, "session timeouts of 9s..=8s"),
        ("server.1=127.0.0.1:2888", None, "it must be host:peerPort:electionPort"),
        ("server.one=127.0.0.1:1:2", None, "`server.` and a number"),
        (TWO_SERVERS, None, "myid\": No such file"),
        (TWO_SERVERS, Some("two"), "gives the server's id as \"two\""),
        (TWO_SERVERS, Some("3"), "this is server 3, but the cluster's servers are [1, 2]"),
        ("server.1=127.0.0.1:1:2:observer", None, "at least one must vote"),
        ("server.1=a:1:2|b:1:2", None, "it must be host:peerPort:electionPort"),
        ("dynamicConfigFile=/nowhere", None, "cannot read \"/nowhere\""),
        ("sslQuorum=true", None, "needs these lines"),
        ("secureClientPort=0\nssl.keyStore.location=/dev/null", None, "in PEM form"),
        ("secureClientPort=0\nssl.keyStore.location=/dev/zero", None, "longer than"),
        ("dynamicConfigFile=/dev/zero", None, "longer than"),
        ("enforce.auth.enabled=true\nenforce.auth.schemes=digest", None, "it must be `x509`"),
        ("adminTokenFile=/dev/null", None, "everyone may read the credential"),
        ("zookeeper.enforce.auth.enabled=true", None, "will not run less safely"),
        ("maxTreeBytes=5", None, "from 1 MiB to 16 GiB"),
        ("ssl.keyStore.location=/keys.jks", None, "will not run less safely"),
        ("authProvider.1=SASLAuthenticationProvider", None, "will not run less safely"),
        ("quorum.auth.enableSasl=TRUE", None, "will not run less safely"),
        ("enforceQuota=true", None, "will not run less safely"),
    ] {
        let dir = tempfile::tempdir()?;
        let base = format!(
            "dataDir={}\nclientPort=0\nclientPortAddress=127.0.0.1\n",
            dir.path().display()
        );
        std::fs::write(dir.path().join("zoo.cfg"), base + lines)?;
        myid.map(|id| std::fs::write(dir.path().join("myid"), id)).transpose()?;
        finish(&mut serve(&dir.path().join("zoo.cfg")), b"").await?.assert_failed(1, cause);
        assert!(!dir.path().join("paddock").exists());
    }
    Ok(())
}

#[tokio::test]
async fn check_prints_the_effective_settings_and_writes_nothing() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let check =
        async || finish(serve("zoo.cfg".as_ref()).arg("--check").current_dir(&dir), b"").await;
    std::fs::write(dir.path().join("zoo.cfg"), "tickTime=2000")?;
    let lacking = check().await?;
    lacking.assert_failed(1, "needs these lines");
    assert_eq!(lacking.stdout, b"# Add these lines:\ndataDir=/var/lib/paddock\nclientPort=2181\n");

    std::fs::write(dir.path().join("myid"), "2")?;
    std::fs::write(
        dir.path().join("zoo.cfg"),
        "dataDir=.\ndataLogDir=logs\ndynamicConfigFile=zoo.cfg.dynamic\ntickTime=2000\nsslQuorum=false\n\
         4lw.commands.whitelist = mntr, ruok\nDigestAuthenticationProvider.superDigest=super:hush",
    )?;
    std::fs::write(
        dir.path().join("zoo.cfg.dynamic"),
        "server.1=[::1]:2888:3888:participant;[::1]:2181\nserver.2=localhost:2889:3889 ; 2182\n\
         server.3=127.0.0.1:2890:3890:observer;127.0.0.1:2183\nversion=100000000",
    )?;
    let checked = check().await?;
    for line in [
        "clientPort=2182",
        "clientPortAddress=0.0.0.0",
        "dataLogDir=logs",
        "maxSessionTimeout=40000",
        "4lw.commands.whitelist=mntr,ruok,srvr",
        "server.1=[::1]:2888:0:participant",
        "server.3=127.0.0.1:2890:0:observer",
    ] {
        assert!(
            checked.text().lines().any(|other| other == line),
            "no {line} in {}",
            checked.text()
        );
    }
    assert!(!checked.text().contains("hush") && !dir.path().join("paddock").exists());

    std::fs::create_dir_all(dir.path().join("logs/version-2/log.1"))?;
    check()
        .await?
        .assert_failed(1, r#"`paddock import --from "." --from-logs "logs" --data-dir "."`"#);
    Ok(())
}

#[tokio::test]
async fn the_log_goes_where_the_file_says_and_is_missed_if_that_changes() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let with_logs_in = |logs: &str| {
        let text =
            format!("dataDir=data\ndataLogDir={logs}\nclientPort=0\nclientPortAddress=127.0.0.1");
        std::fs::write(dir.path().join("zoo.cfg"), text).unwrap();
        let mut command = serve("zoo.cfg".as_ref());
        command.current_dir(&dir);
        command
    };
    for is_first in [true, false] {
        let mut server = Running::start(&mut with_logs_in("fast"))?;
        let client = Client::connect(&server.line_after("Serving clients on").await?).await?;
        assert_eq!(client.create("/kept", "", CreateMode::Persistent).await.is_ok(), is_first);
        server.signal(Signal::SIGKILL)?;
        server.wait().await?;
        finish(&mut with_logs_in("elsewhere"), b"").await?.assert_failed(1, "it is missing");
    }
    assert!(dir.path().join("fast/paddock/log/log-0000000000000000").exists());
    Ok(())
}
