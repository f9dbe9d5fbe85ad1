//! `zoo.cfg` files, good and bad.

use std::fs;
use std::time::Duration;

use paddock_client::{Client, CreateMode};
use tempfile::TempDir;

use crate::support::*;

/// Runs `paddock serve --check` on the `zoo.cfg` in `dir`.
async fn check(dir: &TempDir) -> Result<Finished> {
    run(serve("zoo.cfg").arg("--check").current_dir(dir)).await
}

#[tokio::test]
async fn a_file_without_servers_is_a_standalone_server_however_it_was_saved() -> Result<()> {
    let dir = TempDir::new()?;
    let data_dir = dir.path().join("my données");
    // The file has a byte order mark, Windows line ends, stray spaces, a colon, and no final line
    // end.
    let text = format!(
        "\u{feff}tickTime = 1000 \r\n# Größe: a comment\r\n\r\n  dataDir={}\r\nclientPort:0\r\n\
         clientPortAddress=localhost\r\nmaxSessionTimeout=7000\r\nautopurge.purgeInterval=1",
        data_dir.display()
    );
    fs::write(dir.path().join("zoo.cfg"), text)?;
    let mut server = spawn(&mut serve(dir.path().join("zoo.cfg")))?;
    let address = until_serving(&mut server).await?;

    assert!(data_dir.join("paddock").is_dir());
    for (asked, granted) in [(1, 2), (5, 5), (60, 7)] {
        let client =
            Client::builder().session_timeout(Duration::from_secs(asked)).connect(&address).await?;
        assert_eq!(client.session_timeout(), Duration::from_secs(granted));
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_cause_and_nothing_is_written() -> Result<()> {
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
        ("workerThreads=0", None, "workerThreads must be from 1 to 1024, not 0"),
        ("workerThreads=all", None, "as \"all\", but it must be a number of threads"),
        ("ssl.keyStore.location=/keys.jks", None, "will not run less safely"),
        ("authProvider.1=SASLAuthenticationProvider", None, "will not run less safely"),
        ("quorum.auth.enableSasl=TRUE", None, "will not run less safely"),
        ("enforceQuota=true", None, "will not run less safely"),
    ] {
        let dir = TempDir::new()?;
        let config = dir.path().join("zoo.cfg");
        let good_lines = format!(
            "dataDir={}\nclientPort=0\nclientPortAddress=127.0.0.1\n",
            dir.path().display()
        );
        fs::write(&config, good_lines + lines)?;
        if let Some(id) = myid {
            fs::write(dir.path().join("myid"), id)?;
        }
        run(&mut serve(config)).await?.assert_failed(1, cause);
        assert!(!dir.path().join("paddock").exists());
    }
    Ok(())
}

#[tokio::test]
async fn the_thread_count_comes_from_the_option_or_else_from_the_file() -> Result<()> {
    let dir = TempDir::new()?;
    let config = dir.path().join("zoo.cfg");
    fs::write(&config, "dataDir=.\nclientPort=0\nclientPortAddress=127.0.0.1\nworkerThreads=3")?;
    for (option, threads) in [(None, 3), (Some("--threads=5"), 5)] {
        let checked = run(serve(&config).args(option).arg("--check").current_dir(&dir)).await?;
        assert_contains(checked.text(), &format!("\nworkerThreads={threads}\n"));

        let mut server = spawn(serve(&config).args(option).current_dir(&dir))?;
        until_serving(&mut server).await?;
        let tasks = format!("/proc/{}/task", server.id().unwrap());
        // A thread takes its name only once it runs.
        until(async || {
            let names =
                fs::read_dir(&tasks).unwrap().flatten().map(|task| task.path().join("comm"));
            let names = names.flat_map(fs::read_to_string);
            names.filter(|name| name == "paddock-worker\n").count() == threads
        })
        .await;
        server.kill().await?;
    }
    for line in ["serve --threads 0", "cluster --threads 1025"] {
        run(&mut paddock(line)).await?.assert_failed(2, "is not in 1..=1024");
    }
    Ok(())
}

#[tokio::test]
async fn check_prints_the_lines_that_a_file_lacks() -> Result<()> {
    let dir = TempDir::new()?;
    fs::write(dir.path().join("zoo.cfg"), "tickTime=2000")?;
    let checked = check(&dir).await?;
    checked.assert_failed(1, "needs these lines");
    assert_eq!(checked.stdout, b"# Add these lines:\ndataDir=/var/lib/paddock\nclientPort=2181\n");
    Ok(())
}

#[tokio::test]
async fn check_prints_the_effective_settings_but_no_secret_and_writes_nothing() -> Result<()> {
    let dir = TempDir::new()?;
    fs::write(dir.path().join("myid"), "2")?;
    fs::write(
        dir.path().join("zoo.cfg"),
        "dataDir=.\n\
         dataLogDir=logs\n\
         dynamicConfigFile=zoo.cfg.dynamic\n\
         tickTime=2000\n\
         sslQuorum=false\n\
         4lw.commands.whitelist = mntr, ruok\n\
         DigestAuthenticationProvider.superDigest=super:hush",
    )?;
    fs::write(
        dir.path().join("zoo.cfg.dynamic"),
        "server.1=[::1]:2888:3888:participant;[::1]:2181\n\
         server.2=localhost:2889:3889 ; 2182\n\
         server.3=127.0.0.1:2890:3890:observer;127.0.0.1:2183\n\
         version=100000000",
    )?;

    let checked = check(&dir).await?;
    let printed = checked.text();
    for expected in [
        "clientPort=2182",
        "clientPortAddress=0.0.0.0",
        "dataLogDir=logs",
        "maxSessionTimeout=40000",
        "4lw.commands.whitelist=mntr,ruok,srvr",
        "server.1=[::1]:2888:0:participant",
        "server.3=127.0.0.1:2890:0:observer",
    ] {
        assert!(printed.lines().any(|line| line == expected), "no {expected} in {printed}");
    }
    assert!(!printed.contains("hush"));
    assert!(!dir.path().join("paddock").exists());
    Ok(())
}

#[tokio::test]
async fn check_prints_the_import_command_if_it_finds_zookeepers_files() -> Result<()> {
    let dir = TempDir::new()?;
    fs::write(dir.path().join("zoo.cfg"), "dataDir=.\ndataLogDir=logs\nclientPort=2181")?;
    fs::create_dir_all(dir.path().join("logs/version-2/log.1"))?;
    let import = r#"`paddock import --from "." --from-logs "logs" --data-dir "."`"#;
    check(&dir).await?.assert_failed(1, import);
    Ok(())
}

#[tokio::test]
async fn the_wal_goes_to_the_data_log_dir_and_is_missed_if_that_changes() -> Result<()> {
    let dir = TempDir::new()?;
    let serve_with_wal_in = |log_dir: &str| {
        let text = format!(
            "dataDir=data\ndataLogDir={log_dir}\nclientPort=0\nclientPortAddress=127.0.0.1"
        );
        fs::write(dir.path().join("zoo.cfg"), text).unwrap();
        let mut command = serve("zoo.cfg");
        command.current_dir(&dir);
        command
    };

    let mut server = spawn(&mut serve_with_wal_in("fast"))?;
    let client = Client::connect(&until_serving(&mut server).await?).await?;
    client.create("/kept", "", CreateMode::Persistent).await?;
    server.kill().await?;
    assert!(dir.path().join("fast/paddock/log/log-0000000000000000").exists());

    let advice = "it is missing; check that `dataDir` and `dataLogDir` are as they were";
    run(&mut serve_with_wal_in("elsewhere")).await?.assert_failed(1, advice);

    let mut server = spawn(&mut serve_with_wal_in("fast"))?;
    let client = Client::connect(&until_serving(&mut server).await?).await?;
    assert!(client.exists("/kept").await?.is_some());
    server.kill().await?;
    run(&mut serve_with_wal_in("elsewhere")).await?.assert_failed(1, "it is missing");
    Ok(())
}

#[tokio::test]
async fn a_server_that_is_only_deleted_from_the_file_is_reported_until_it_is_removed() -> Result<()>
{
    const ADVICE: &str = "`paddock member remove 3`";
    let mut cluster = Cluster::start().await?;
    let address = cluster.address(0);
    cluster.files.write_config_with_peers(0, "", &cluster.files.peer_ports()[..2])?;
    until(async || run(cluster.serve(0).arg("--check")).await.unwrap().text().contains(ADVICE))
        .await;

    cluster.stop(0).await?;
    cluster.start_members(&[0]).await?;
    let problems = async || {
        let members = run_at(&address, "member list --json").await.unwrap().json();
        members[0]["status"]["problems"].to_string()
    };
    until(async || problems().await.contains("voters_differ")).await;
    assert_contains(String::from_utf8(run_at(&address, "status").await?.stdout)?, ADVICE);

    let token = cluster.folder(0).join("admin-token");
    let removal = format!("member remove 3 --admin-token-file {}", token.display());
    run_at(&address, &removal).await?.assert_succeeded();
    until(async || !problems().await.contains("voters_differ")).await;
    Ok(())
}
