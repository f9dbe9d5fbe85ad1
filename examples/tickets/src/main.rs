//! Takes a ticket every second, until it is stopped.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result};
use paddock_client::{Client, Tls};

#[tokio::main]
async fn main() -> Result<()> {
    let client = connect().await?;
    loop {
        match tickets::next_ticket(&client).await {
            Ok(ticket) => println!("ticket {ticket}"),
            Err(error) => eprintln!("no ticket this time: {error}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Finds the cluster through the same environment variables as the `paddock` command.
async fn connect() -> Result<Client> {
    let hosts = env::var("PADDOCK_SERVER").unwrap_or("127.0.0.1:2181".into());
    let mut builder = Client::builder();
    if let Ok(authority) = env::var("PADDOCK_TLS_CA") {
        // This file holds both the certificate and its key.
        let own = env::var("PADDOCK_TLS_CERT").context("TLS needs PADDOCK_TLS_CERT too")?;
        builder = builder.tls(Tls::default().trust(authority)?.certificate(&own, &own)?);
    }
    Ok(builder.connect(&hosts).await?)
}
