//! `paddock cluster` and `paddock serve`, started and stopped as a person would.

use std::net::TcpStream;

use paddock_client::{Client, CreateMode};
use paddock_testkit::ReservedPort;

use crate::support::*;

#[tokio::test]
async fn a_cluster_prints_commands_that_work_stops_on_ctrl_c_and_finds_its_data_again() -> Result<()>
{
    let dir = tempfile::tempdir()?;
    let ports = ReservedPort::consecutive(3)?;
    let line = format!("cluster --port {}", ports[0].number());

    let mut cluster = spawn(paddock(&line).current_dir(&dir))?;
    let hosts = cluster.line_after("Connect string:").await?;
    assert!(hosts.split(',').eq(ports.iter().map(|port| port.address().to_string())), "{hosts}");
    assert!(cluster.line_after("Data directory:").await?.ends_with("paddock-data/cluster"));
    for expected in ["/greeting\n", "hello", "greeting\nzookeeper\n"] {
        let suggestion = format!("{BINARY} {}", cluster.line_after(BINARY).await?);
        assert_eq!(run(&mut shell(&suggestion)).await?.text(), expected);
    }

    // A second cluster gets neither the ports nor the data.
    let same_ports = run(paddock(&line).current_dir(&dir)).await?;
    same_ports.assert_failed(1, "Address already in use");
    let same_data = run(paddock("cluster --port 0").current_dir(&dir)).await?;
    same_data.assert_failed(1, "is in use by another server");

    cluster.signal(Signal::SIGINT)?;
    assert!(cluster.wait().await?.success());
    let mut cluster = spawn(paddock(&line).current_dir(&dir))?;
    cluster.line_after("Press Ctrl-C").await?;
    assert_eq!(run_at(&hosts, "get /greeting").await?.text(), "hello");
    Ok(())
}

#[tokio::test]
async fn a_member_that_waits_to_bootstrap_names_the_members_that_it_waits_for() -> Result<()> {
    let cluster = Cluster::configure()?;
    let script = r#"exec "$PADDOCK" serve --config zoo.cfg 2>&1"#;
    let mut member = spawn(shell(script).current_dir(cluster.files.dir(0)))?;
    let complaint = member.line_after("has no cluster yet").await?;
    assert_contains(&complaint, "waits for server 2");
    assert_contains(&complaint, "waits for server 3");

    member.signal(Signal::SIGTERM)?;
    assert!(member.wait().await?.success());
    Ok(())
}

#[tokio::test]
async fn more_clients_than_file_descriptors_do_not_stop_a_member() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let script = r#"ulimit -n 100; exec "$PADDOCK" serve --listen 127.0.0.1:0"#;
    let mut server = spawn(shell(script).current_dir(&dir).env("PADDOCK_LOG", "off"))?;
    let address = until_serving(&mut server).await?;
    let client = Client::connect(&address).await?;
    let _crowd = (0..150).map(|_| TcpStream::connect(&address)).collect::<Result<Vec<_>, _>>()?;

    // These writes make the member open new WAL segments.
    for _ in 0..8 {
        client.create("/large-", vec![0; 500_000], CreateMode::Sequential).await?;
    }
    Ok(())
}
