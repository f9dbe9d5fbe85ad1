//! The commands that run members.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use paddock_server::{Config, ConfigError, LocalCluster, Server, ServerError};
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::output::Printer;

const DEFAULT_PORT: u16 = 2181;
const DEFAULT_HTTP_PORT: u16 = 7181;

/// The four-letter words that neither show a path nor change anything.
const HARMLESS_WORDS: [&str; 9] =
    ["conf", "cons", "dirs", "envi", "isro", "mntr", "ruok", "stat", "wchs"];

#[derive(Args)]
pub struct Cluster {
    /// How many members
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=15))]
    nodes: u8,
    /// The first member's client port; the others count up from it. With 0, any free ports
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// The first member's HTTP port, likewise. The default is 7181, or 0 if --port is changed
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(..=65_520))]
    http_port: Option<u16>,
    /// Where the members keep their data
    #[arg(long, value_name = "DIR", default_value = "paddock-data/cluster")]
    data_dir: PathBuf,
}

impl Cluster {
    pub async fn run(self, printer: Printer) -> Result<()> {
        let mut stop = Stop::listen()?;
        allow_many_connections();
        let first_http =
            self.http_port.unwrap_or(if self.port == DEFAULT_PORT { DEFAULT_HTTP_PORT } else { 0 });
        let builder =
            LocalCluster::builder(self.nodes.into()).first_port(self.port).data_dir(&self.data_dir);
        let builder = builder.configure(move |id, config| {
            let port = if first_http == 0 { 0 } else { u64::from(first_http) + id - 1 };
            config.four_letter_words(HARMLESS_WORDS).http_address(format!("127.0.0.1:{port}"))
        });
        let cluster = tokio::select! {
            cluster = builder.start() => cluster?,
            () = stop.asked() => return Ok(()),
        };
        self.greet(&cluster, printer)?;
        let result = tokio::select! {
            error = cluster.failed() => Err(error.into()),
            () = stop.asked() => Ok(()),
        };
        cluster.shutdown().await;
        result
    }

    fn greet(&self, cluster: &LocalCluster, printer: Printer) -> Result<()> {
        let (hosts, data_dir) =
            (cluster.connect_string(), std::path::absolute(cluster.data_dir())?);
        let dashboard = cluster
            .server(1)?
            .http_address()
            .map(|address| format!("http://{address}/"))
            .unwrap_or_default();
        let token = std::path::absolute(cluster.admin_token_path())?;
        let program = std::env::args_os().next().unwrap_or_default();
        let program = shlex::try_quote(&program.to_string_lossy())?.into_owned();
        let server =
            if self.port == DEFAULT_PORT { String::new() } else { format!(" --server {hosts}") };
        let text = format!(
            "The cluster is ready, with {} member(s).\n\n  \
             Connect string: {hosts}\n  \
             Data directory: {}\n  \
             Admin token:    {}\n  \
             Dashboard:      {dashboard}\n\n\
             Try these in another terminal:\n\n  \
             {program} create /greeting hello{server}\n  \
             {program} get /greeting{server}\n  \
             {program} ls /{server}\n  \
             {program} status{server}\n\n\
             Press Ctrl-C to stop.",
            self.nodes,
            data_dir.display(),
            token.display(),
        );
        let (data_dir, token) = (data_dir.to_string_lossy(), token.to_string_lossy());
        let fields = json!({ "connect_string": hosts, "data_dir": data_dir, "admin_token_file": token, "dashboard": dashboard });
        Ok(printer.print(fields, text.lines().map(String::from))?)
    }
}

#[derive(Args)]
pub struct Serve {
    /// ZooKeeper's configuration file. Without it, a single node on 127.0.0.1:2181
    #[arg(long, value_name = "zoo.cfg")]
    config: Option<PathBuf>,
    /// The host:port for clients, in place of the file's
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// A host:port for probes, metrics and the dashboard, in place of the file's
    #[arg(long, value_name = "ADDRESS")]
    http: Option<String>,
    /// Where a single node keeps its data. With a file, `dataDir` says that
    #[arg(
        long,
        value_name = "DIR",
        default_value = "paddock-data/single",
        conflicts_with = "config"
    )]
    data_dir: PathBuf,
    /// Only check the configuration and the data directory, and print the effective settings
    #[arg(long)]
    check: bool,
}

impl Serve {
    pub async fn run(self, printer: Printer) -> Result<()> {
        let config =
            self.config.map_or(Ok(Config::new(self.data_dir)), Config::from_file).map(|config| {
                let config = self.listen.into_iter().fold(config, Config::client_address);
                self.http.into_iter().fold(config, Config::http_address)
            });
        if self.check {
            return check(config, printer).await;
        }
        let mut stop = Stop::listen()?;
        allow_many_connections();
        let server = Server::start(config?).await?;
        let serving = async {
            server.ready().await?;
            let (address, http) = (server.connect_string(), server.http_address());
            let lines = http.map(|http| format!("Serving HTTP on {http}")).into_iter();
            let lines = lines.chain([format!("Serving clients on {address}")]);
            // Whoever started it may have stopped listening, which is no reason to stop.
            printer.print(json!({ "connect_string": address, "http_address": http }), lines).ok();
            Err(server.failed().await.into())
        };
        let result = tokio::select! {
            result = serving => result,
            () = stop.asked() => Ok(()),
        };
        server.shutdown().await;
        result
    }
}

async fn check(config: Result<Config, ConfigError>, printer: Printer) -> Result<()> {
    let (settings, result) = match config {
        Ok(config) => (config.settings(), Server::check(&config).await),
        Err(error) => (Vec::new(), Err(error.into())),
    };
    let missing = match &result {
        Err(ServerError::Config(ConfigError::Missing { lines, .. })) => lines.clone(),
        Err(ServerError::Config(ConfigError::ExposedPeers { .. })) => {
            vec!["allowUnauthenticatedPeers=true".into()]
        }
        _ => Vec::new(),
    };
    let lines = settings.iter().map(|(key, value)| format!("{key}={value}"));
    let lines =
        lines.chain(missing.first().map(|_| "# Add these lines:".into())).chain(missing.clone());
    printer.print_aside(
        json!({ "settings": Value::from_iter(settings.clone()), "add": missing }),
        lines,
    )?;
    Ok(result?)
}

/// Raises the limit on open files as far as is allowed. Under a lower one, clients are refused sooner.
fn allow_many_connections() {
    let files = Resource::RLIMIT_NOFILE;
    getrlimit(files).and_then(|(_, hard)| setrlimit(files, hard, hard)).ok();
}

/// Ctrl-C, or a service manager's request to stop.
struct Stop([Signal; 2]);

impl Stop {
    fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn asked(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
