//! A service that carries its own coordination server, and so needs no other process.
//!
//! Run it with `cargo run --example embedded`. To make a cluster of several such services, give each
//! its own `Config::id`, and all the same `Config::member` list.

use std::path::Path;

use anyhow::{Result, ensure};
use paddock_client::{Client, CreateMode};
use paddock_server::{Config, Server};

#[tokio::main]
async fn main() -> Result<()> {
    let data_dir = tempfile::tempdir()?;
    let first = run_service(data_dir.path()).await?;
    let second = run_service(data_dir.path()).await?;
    ensure!((first, second) == (1, 2), "the second run did not find the first one's data");
    Ok(())
}

async fn run_service(data_dir: &Path) -> Result<usize> {
    let server = Server::start(Config::new(data_dir).client_address("127.0.0.1:0")).await?;
    server.ready().await?;
    let client = Client::connect(&server.connect_string()).await?;

    // The library never exits the process. What a failed disk means is the service's decision.
    let result = tokio::select! {
        result = issue_invoice(&client) => result,
        error = server.failed() => Err(error.into()),
    };

    client.close().await?;
    server.shutdown().await;
    result
}

/// Returns how many invoices there are.
async fn issue_invoice(client: &Client) -> Result<usize> {
    let invoice = client.create("/invoices/no-", "", CreateMode::Sequential.with_parents()).await?;
    println!("issued {}", invoice.path);
    Ok(client.children("/invoices").await?.len())
}
