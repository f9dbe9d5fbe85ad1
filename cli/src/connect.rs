//! How client commands reach a cluster.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use paddock_client::{Client, ClientBuilder};

pub const HEADING: &str = "Client options";

#[derive(Args)]
#[command(next_help_heading = HEADING)]
pub struct Options {
    /// The cluster, as host:port,host:port[/chroot]
    #[arg(
        long,
        global = true,
        value_name = "HOSTS",
        env = "PADDOCK_SERVER",
        default_value = "127.0.0.1:2181"
    )]
    server: String,
    /// How long to wait for the cluster
    #[arg(long, global = true, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Options {
    pub fn builder(&self) -> ClientBuilder {
        Client::builder().connect_timeout(self.timeout).deadline(self.timeout)
    }

    /// Runs `work` in a session of its own.
    pub async fn with<T>(
        &self,
        builder: ClientBuilder,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let client = builder.connect(&self.server).await?;
        let result = work(&client).await;
        // A session that cannot be closed expires, and that changes nothing about the result.
        tokio::time::timeout(self.timeout, client.close()).await.ok();
        result
    }
}
