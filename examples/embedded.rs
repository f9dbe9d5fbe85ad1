//! A service that embeds a Paddock member, and so needs no other process. The example runs the
//! service twice on one data directory, to show that the second run finds the first run's data.
//!
//! Run it with `cargo run --example embedded`. To make a cluster of several such services, give
//! each one its own `Config::id` and the same `Config::member` list, as `examples/orders` does.

use std::path::Path;

use anyhow::{Result, ensure};
use paddock_client::{Client, CreateMode};
use paddock_server::{Config, Server};

#[tokio::main]
async fn main() -> Result<()> {
    let data_dir = tempfile::tempdir()?;
    let first_count = run_service(data_dir.path()).await?;
    ensure!(first_count == 1, "the first run did not issue one invoice");
    let second_count = run_service(data_dir.path()).await?;
    ensure!(second_count == 2, "the second run did not find the first one's data");
    Ok(())
}

/// Starts the member, issues one invoice and shuts down. Returns how many invoices there are.
async fn run_service(data_dir: &Path) -> Result<usize> {
    let server = Server::start(Config::new(data_dir).without_client_port()).await?;
    let client = server.client().await?;

    // The library never exits the process. If the member stops by itself, as it does when its disk
    // fails, the service decides what happens next.
    let result = tokio::select! {
        result = issue_invoice(&client) => result,
        error = server.failed() => Err(error.into()),
    };

    client.close().await?;
    server.shutdown().await;
    result
}

/// Creates the next numbered invoice, and returns how many invoices there are.
async fn issue_invoice(client: &Client) -> Result<usize> {
    let invoice = client.create("/invoices/no-", "", CreateMode::Sequential.with_parents()).await?;
    println!("issued {}", invoice.path);
    Ok(client.children("/invoices").await?.len())
}
