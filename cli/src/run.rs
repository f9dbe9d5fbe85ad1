//! `paddock cluster` and `paddock serve`, the commands that run members.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use paddock_server::{Config, ConfigError, LocalCluster, Server, ServerError};
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::output::Printer;
use crate::runtime::{self, Threads};

const DEFAULT_PORT: u16 = 2181;
const DEFAULT_HTTP_PORT: u16 = 7181;

const MAX_LOCAL_MEMBERS: i64 = 15;

/// The highest first HTTP port that leaves a port for every member.
const MAX_FIRST_HTTP_PORT: i64 = u16::MAX as i64 - MAX_LOCAL_MEMBERS;

/// The four-letter words that neither show a path nor change anything.
const HARMLESS_WORDS: [&str; 9] =
    ["conf", "cons", "dirs", "envi", "isro", "mntr", "ruok", "stat", "wchs"];

#[derive(Args)]
pub struct Cluster {
    /// How many members to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=MAX_LOCAL_MEMBERS))]
    nodes: u8,
    /// The first member's client port. The other members' ports count up from it. With 0, the
    /// members take any free ports
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// The first member's HTTP port, which works as --port does. The default is 7181, or 0 if
    /// --port is changed
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(..=MAX_FIRST_HTTP_PORT))]
    http_port: Option<u16>,
    /// The directory in which the members keep their data
    #[arg(long, value_name = "DIR", default_value = "paddock-data/cluster")]
    data_dir: PathBuf,
    #[command(flatten)]
    threads: Threads,
}

impl Cluster {
    pub fn run(self, printer: Printer) -> Result<()> {
        runtime::run_server(self.serve(printer))
    }

    async fn serve(self, printer: Printer) -> Result<()> {
        let mut stop = Stop::listen()?;
        allow_many_connections();
        let first_http =
            self.http_port.unwrap_or(if self.port == DEFAULT_PORT { DEFAULT_HTTP_PORT } else { 0 });
        let builder =
            LocalCluster::builder(self.nodes.into()).first_port(self.port).data_dir(&self.data_dir);
        let threads = self.threads;
        let builder = builder.configure(move |id, config| {
            let config = threads.configure(config);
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

    /// Prints where the cluster is, and some commands to try on it.
    fn greet(&self, cluster: &LocalCluster, printer: Printer) -> Result<()> {
        let hosts = cluster.connect_string();
        let data_dir = std::path::absolute(cluster.data_dir())?;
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
        let fields = json!({
            "connect_string": hosts,
            "data_dir": data_dir.to_string_lossy(),
            "admin_token_file": token.to_string_lossy(),
            "dashboard": dashboard,
        });
        Ok(printer.print(fields, text.lines().map(String::from))?)
    }
}

#[derive(Args)]
pub struct Serve {
    /// Read the settings from this ZooKeeper configuration file. Without one, a single server runs
    /// on 127.0.0.1:2181
    #[arg(long, value_name = "zoo.cfg")]
    config: Option<PathBuf>,
    /// Listen for clients on this host:port, whatever the file says
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Serve probes, metrics and the dashboard on this host:port, whatever the file says
    #[arg(long, value_name = "ADDRESS")]
    http: Option<String>,
    /// The directory in which a single server keeps its data. With --config, the file's `dataDir`
    /// sets this
    #[arg(
        long,
        value_name = "DIR",
        default_value = "paddock-data/single",
        conflicts_with = "config"
    )]
    data_dir: PathBuf,
    #[command(flatten)]
    threads: Threads,
    /// Check the configuration and the data directory, print the settings that are in effect, and
    /// exit
    #[arg(long)]
    check: bool,
}

impl Serve {
    pub fn run(self, printer: Printer) -> Result<()> {
        let config = self.configuration();
        if self.check {
            return runtime::run_client(check(config, printer));
        }
        runtime::run_server(Self::serve(config?, printer))
    }

    async fn serve(config: Config, printer: Printer) -> Result<()> {
        let mut stop = Stop::listen()?;
        allow_many_connections();
        let server = Server::start(config).await?;
        let serving = async {
            server.ready().await?;
            let address = server.connect_string();
            let http = server.http_address();
            let mut lines = Vec::new();
            if let Some(http) = http {
                lines.push(format!("Serving HTTP on {http}"));
            }
            lines.push(format!("Serving clients on {address}"));
            // Whoever started the server may have closed its output, which is no reason to stop.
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

    /// The file's configuration or the default one, with the changes that the options ask for.
    fn configuration(&self) -> Result<Config, ConfigError> {
        let mut config = match &self.config {
            Some(path) => Config::from_file(path)?,
            None => Config::new(&self.data_dir),
        };
        if let Some(address) = &self.listen {
            config = config.client_address(address);
        }
        if let Some(address) = &self.http {
            config = config.http_address(address);
        }
        Ok(self.threads.configure(config))
    }
}

/// Prints the settings that are in effect, and any lines that the file needs before it can be used.
async fn check(config: Result<Config, ConfigError>, printer: Printer) -> Result<()> {
    let warnings = config.as_ref().map(Server::warnings).unwrap_or_default();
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
    let mut lines = Vec::from_iter(settings.iter().map(|(key, value)| format!("{key}={value}")));
    if !missing.is_empty() {
        lines.push("# Add these lines:".into());
        lines.extend_from_slice(&missing);
    }
    lines.extend(warnings.iter().map(|warning| format!("# Warning: {warning}.")));
    let fields =
        json!({ "settings": Value::from_iter(settings), "add": missing, "warnings": warnings });
    printer.print_ignoring_broken_pipe(fields, lines)?;
    Ok(result?)
}

/// Raises the limit on open files as far as is allowed. A failure is not fatal, because a member
/// with a lower limit only refuses clients sooner.
fn allow_many_connections() {
    let files = Resource::RLIMIT_NOFILE;
    if let Ok((_, hard)) = getrlimit(files) {
        setrlimit(files, hard, hard).ok();
    }
}

/// Catches Ctrl-C, and a service manager's request to stop.
struct Stop {
    interrupt: Signal,
    terminate: Signal,
}

impl Stop {
    fn listen() -> Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// Waits for either signal. Cancel safe.
    async fn asked(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
