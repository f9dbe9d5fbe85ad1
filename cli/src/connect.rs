//! How client commands reach a cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use paddock_client::{Admin, Client, ClientBuilder, Tls};
use paddock_platform::read_text;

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
    /// The administrator's credential: `paddock/admin-token` in any member's data directory
    #[arg(long, global = true, value_name = "FILE", env = "PADDOCK_ADMIN_TOKEN_FILE")]
    admin_token_file: Option<PathBuf>,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE", env = "PADDOCK_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// Show the certificate in this PEM file
    #[arg(long, global = true, value_name = "FILE", env = "PADDOCK_TLS_CERT", requires = "tls_ca")]
    tls_cert: Option<PathBuf>,
    /// Its key, unless that is in the same file
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "PADDOCK_TLS_KEY",
        requires = "tls_cert"
    )]
    tls_key: Option<PathBuf>,
}

impl Options {
    pub fn builder(&self) -> Result<ClientBuilder> {
        let builder = Client::builder().connect_timeout(self.timeout).deadline(self.timeout);
        let credentials = self.auth.iter().map(|auth| auth.split_once(':').unwrap_or((auth, "")));
        let builder =
            credentials.fold(builder, |builder, (user, password)| builder.digest(user, password));
        let Some(authorities) = &self.tls_ca else { return Ok(builder) };
        let tls = Tls::default().trust(authorities)?;
        Ok(builder.tls(match &self.tls_cert {
            Some(chain) => tls.certificate(chain, self.tls_key.as_ref().unwrap_or(chain))?,
            None => tls,
        }))
    }

    pub fn admin(&self) -> Result<Admin> {
        let admin = self.builder()?.admin(&self.server)?;
        let Some(path) = &self.admin_token_file else { return Ok(admin) };
        Ok(admin.token(&read_text(path).with_context(|| format!("cannot read {path:?}"))?))
    }

    /// A cluster draws its credential only when it opens, and `status` must work before that.
    pub fn admin_for_status(&self) -> Result<Admin> {
        match &self.admin_token_file {
            Some(path) if !path.exists() => Ok(self.builder()?.admin(&self.server)?),
            _ => self.admin(),
        }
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
