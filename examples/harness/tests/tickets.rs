//! Runs the program in each way. It exits with 0 for a valid history, and with 1 for a violation.

use anyhow::Result;
use paddock_client::Client;
use paddock_server::LocalCluster;
use tokio::process::Command;

/// Runs the program with these arguments, and checks its exit code and a part of its output.
async fn expect(arguments: &str, exit_code: i32, words: &str) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_tickets-harness"));
    let output = command.args(arguments.split(' ')).current_dir(&dir).output().await?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert_eq!(output.status.code(), Some(exit_code), "{text}");
    assert!(text.contains(words), "{text}");
    Ok(())
}

#[tokio::test]
async fn in_simulation_the_code_passes_and_its_wrong_variant_is_caught() -> Result<()> {
    let sim = "sim --seed 1 --time 4s --nodes 3 --fault kill-one,lose-replies";
    expect(sim, 0, "tickets           valid").await?;
    expect(&format!("{sim} --workload no-lock"), 1, "was issued twice").await
}

#[tokio::test]
async fn on_a_running_cluster_the_code_passes_and_its_wrong_variant_is_caught() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let run = format!("run --server {hosts} --seed 1 --time 2s --pace 2ms --fault pause-clients");
    let wrong = format!("{run} --workload no-lock");
    tokio::try_join!(
        expect(&run, 0, "tickets           valid"),
        expect(&wrong, 1, "was issued twice")
    )?;
    // The code's paths are absolute, yet it has left nothing behind.
    assert_eq!(Client::connect(&hosts).await?.children("/").await?, ["zookeeper"]);
    Ok(())
}

#[tokio::test]
async fn the_program_also_serves_as_the_members_of_a_real_run() -> Result<()> {
    expect("run --seed 1 --time 2s --nodes 1 --fault snapshot", 0, "digests           valid").await
}
