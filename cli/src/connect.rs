//! The options with which client commands reach a cluster.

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
    /// The servers to connect to, as host:port,host:port[/chroot]
    #[arg(
        long,
        global = true,
        value_name = "HOSTS",
        env = "PADDOCK_SERVER",
        default_value = "127.0.0.1:2181"
    )]
    server: String,
    /// How long to wait for the cluster to answer
    #[arg(long, global = true, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Authenticate as this `digest` user. Use the environment variable to keep the password out of
    /// `ps`
    #[arg(
        long,
        global = true,
        value_name = "USER:PASSWORD",
        env = "PADDOCK_AUTH",
        hide_env_values = true
    )]
    auth: Vec<String>,
    /// Read the administrator's credential from this file. Each member has it in
    /// `paddock/admin-token` in its data directory
    #[arg(long, global = true, value_name = "FILE", env = "PADDOCK_ADMIN_TOKEN_FILE")]
    admin_token_file: Option<PathBuf>,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE", env = "PADDOCK_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// Authenticate with the client certificate in this PEM file
    #[arg(long, global = true, value_name = "FILE", env = "PADDOCK_TLS_CERT", requires = "tls_ca")]
    tls_cert: Option<PathBuf>,
    /// Read the certificate's private key from this PEM file. By default it is in the certificate's
    /// file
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
    /// A client builder with the timeout, the credentials and the TLS settings of these options.
    pub fn builder(&self) -> Result<ClientBuilder> {
        let mut builder = Client::builder().connect_timeout(self.timeout).deadline(self.timeout);
        for auth in &self.auth {
            let (user, password) = auth.split_once(':').unwrap_or((auth, ""));
            builder = builder.digest(user, password);
        }
        if let Some(authorities) = &self.tls_ca {
            let mut tls = Tls::default().trust(authorities)?;
            if let Some(chain) = &self.tls_cert {
                tls = tls.certificate(chain, self.tls_key.as_ref().unwrap_or(chain))?;
            }
            builder = builder.tls(tls);
        }
        Ok(builder)
    }

    /// A client for operators' requests, with the administrator's credential if one was named.
    pub fn admin(&self) -> Result<Admin> {
        let admin = self.builder()?.admin(&self.server)?;
        let Some(path) = &self.admin_token_file else { return Ok(admin) };
        Ok(admin.token(&read_text(path).with_context(|| format!("cannot read {path:?}"))?))
    }

    /// Makes a client as [`Options::admin`] does, but allows the credential's file to be missing. A
    /// cluster writes that file only at its initialisation, and `status` must work before that.
    pub fn admin_for_status(&self) -> Result<Admin> {
        match &self.admin_token_file {
            Some(path) if !path.exists() => Ok(self.builder()?.admin(&self.server)?),
            _ => self.admin(),
        }
    }

    /// Opens a session with the cluster that `--server` names, runs `work`, and closes the session.
    pub async fn in_session<T>(
        &self,
        builder: ClientBuilder,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        self.in_session_with(&self.server, builder, work).await
    }

    /// Opens a session with `hosts`, runs `work`, and closes the session.
    pub async fn in_session_with<T>(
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
