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
    /// A `digest` identity, for nodes whose ACLs name it. The variable keeps it out of `ps`
    #[arg(
        long,
        global = true,
        value_name = "USER:PASSWORD",
        env = "PADDOCK_AUTH",
        hide_env_values = true
    )]
    auth: Vec<String>,
}

impl Options {
    pub fn builder(&self) -> ClientBuilder {
        let builder = Client::builder().connect_timeout(self.timeout).deadline(self.timeout);
        let credentials = self.auth.iter().map(|auth| auth.split_once(':').unwrap_or((auth, "")));
        credentials.fold(builder, |builder, (user, password)| builder.digest(user, password))
    }

    /// Runs `work` in a session of its own.
    pub async fn with<T>(
        &self,
        builder: ClientBuilder,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        self.with_hosts(&self.server, builder, work).await
    }

    pub async fn with_hosts<T>(
        &self,
        hosts: &str,
        builder: ClientBuilder,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let client = builder.connect(hosts).await?;
        let result = work(&client).await;
        // A session that cannot be closed expires, and that changes nothing about the result.
        tokio::time::timeout(self.timeout, client.close()).await.ok();
        result
    }
}
