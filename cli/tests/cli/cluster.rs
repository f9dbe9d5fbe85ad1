//! `paddock cluster` and `paddock serve`, started and stopped as a person would.

use paddock_client::{Client, CreateMode};
use tokio::process::Command;

use crate::support::*;

#[tokio::test]
async fn a_cluster_prints_commands_that_work_stops_on_ctrl_c_and_finds_its_data_again() -> Result<()>
{
    let (dir, ports) = (tempfile::tempdir()?, Ports::reserve()?);
    let arguments = ["cluster", "--port", &ports.get(0).to_string()];
    let start = || Running::start(paddock(&arguments).current_dir(&dir));

    let mut cluster = start()?;
    let hosts = cluster.line_after("Connect string:").await?;
    assert_eq!(hosts, [0, 1, 2].map(|index| format!("127.0.0.1:{}", ports.get(index))).join(","));
    assert!(cluster.line_after("Data directory:").await?.ends_with("paddock-data/cluster"));
    for expected in ["/greeting\n", "hello", "greeting\nzookeeper\n"] {
        let suggestion = format!("{BINARY} {}", cluster.line_after(BINARY).await?);
        assert_eq!(
            finish(Command::new("sh").args(["-c", &suggestion]), b"").await?.text(),
            expected
        );
    }
    finish(paddock(&arguments).current_dir(&dir), b"")
        .await?
        .assert_failed(1, "Address already in use");
    let same_data = finish(paddock(&["cluster", "--port", "0"]).current_dir(&dir), b"").await?;
    same_data.assert_failed(1, "is in use by another server");
    cluster.signal(Signal::SIGINT)?;
    assert!(cluster.wait().await?.success());

    let mut cluster = start()?;
    cluster.line_after("Press Ctrl-C").await?;
    assert_eq!(
        finish(&mut paddock(&["get", "/greeting", "--server", &hosts]), b"").await?.text(),
        "hello"
    );
    Ok(())
}

#[tokio::test]
async fn a_member_that_waits_for_the_others_names_them() -> Result<()> {
    let ensemble = Ensemble::new()?;
    let script = format!("exec '{BINARY}' serve --config '{}' 2>&1", ensemble.config(0).display());
    let mut member =
        Running::start(Command::new("sh").args(["-c", &script]).env_remove("PADDOCK_LOG"))?;
    let complaint = member.line_after("has no cluster yet").await?;
    assert!(
        complaint.contains("waits for server 2") && complaint.contains("waits for server 3"),
        "{complaint}"
    );
    member.signal(Signal::SIGTERM)?;
    assert!(member.wait().await?.success());
    Ok(())
}

#[tokio::test]
async fn more_clients_than_file_descriptors_do_not_stop_a_member() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let script = format!("ulimit -n 100; exec '{BINARY}' serve --listen 127.0.0.1:0");
    let mut server = Running::start(
        Command::new("sh").args(["-c", &script]).current_dir(&dir).env("PADDOCK_LOG", "off"),
    )?;
    let address = server.line_after("Serving clients on").await?;
    let client = Client::connect(&address).await?;
    let _crowd =
        (0..150).map(|_| std::net::TcpStream::connect(&address)).collect::<Result<Vec<_>, _>>()?;
    // These need new files for the log.
    for _ in 0..8 {
        client.create("/large-", vec![0; 500_000], CreateMode::Sequential).await?;
    }
    Ok(())
}
