//! The `paddock` command. Each operation is a whole process, from its start to its exit.

use std::path::Path;

use anyhow::{Result, ensure};
use paddock_client::{Client, CreateMode};
use tokio::process::Command;

use super::round::Round;
use crate::meter::{Measurement, Meter};

/// `arguments` are separated by spaces, and `NODE` in them stands for a znode that exists.
pub async fn run(binary: &Path, arguments: &str, round: &Round<'_>) -> Result<Measurement> {
    let address = round.addresses[0].to_string();
    let client = Client::connect(&address).await?;
    client.create(&round.root, "", CreateMode::Persistent).await?;
    let arguments = arguments.replace("NODE", &round.root);

    let meter = Meter::start(round.time);
    let run_once = async || {
        let mut command = Command::new(binary);
        command.args(arguments.split(' ')).env("PADDOCK_SERVER", &address);
        let output = command.output().await?;
        ensure!(output.status.success(), "{output:?}");
        Ok(())
    };
    meter.repeat(run_once).await?;

    client.delete(&round.root).await?;
    client.close().await?;
    meter.finish()
}
