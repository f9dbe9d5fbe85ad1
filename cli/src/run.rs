//! The commands that run members.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use paddock_server::{Config, ConfigError, LocalCluster, Server};
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::output::Printer;

const DEFAULT_PORT: u16 = 2181;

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
    /// Where the members keep their data
    #[arg(long, value_name = "DIR", default_value = "paddock-data/cluster")]
    data_dir: PathBuf,
}

impl Cluster {
    pub async fn run(self) -> Result<()> {
        let mut stop = Stop::listen()?;
        allow_many_connections();
        let builder = LocalCluster::builder(self.nodes.into())
            .first_port(self.port)
            .data_dir(self.data_dir)
            .configure(|_, config| config.four_letter_words(HARMLESS_WORDS));
        let cluster = tokio::select! {
            cluster = builder.start() => cluster?,
            () = stop.asked() => return Ok(()),
        };
        let hosts = cluster.connect_string();
        let program = std::env::args_os().next().unwrap_or_default();
        let program = shlex::try_quote(&program.to_string_lossy())?.into_owned();
        let server =
            if self.port == DEFAULT_PORT { String::new() } else { format!(" --server {hosts}") };
        println!(
            "The cluster is ready, with {} member(s).\n\n  \
             Connect string: {hosts}\n  \
             Data directory: {}\n\n\
             Try these in another terminal:\n\n  \
             {program} create /greeting hello{server}\n  \
             {program} get /greeting{server}\n  \
             {program} ls /{server}\n\n\
             Press Ctrl-C to stop.",
            self.nodes,
            std::path::absolute(cluster.data_dir())?.display(),
        );
        let result = tokio::select! {
            error = cluster.failed() => Err(error.into()),
            () = stop.asked() => Ok(()),
        };
        cluster.shutdown().await;
        result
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
        let config = self.config.map_or(Ok(Config::new(self.data_dir)), Config::from_file);
        if let (true, Err(ConfigError::Missing { lines, .. })) = (self.check, &config) {
            let heading = "# Add these lines:".to_owned();
            printer.print(json!({ "add": lines }), [heading].into_iter().chain(lines.clone()))?;
        }
        let config = self.listen.into_iter().fold(config?, Config::client_address);
        if self.check {
            let settings = config.settings();
            let lines = settings.iter().map(|(key, value)| format!("{key}={value}"));
            printer.print(Value::from_iter(settings.clone()), lines)?;
            return Ok(Server::check(&config)?);
        }

        let mut stop = Stop::listen()?;
        allow_many_connections();
        let server = Server::start(config).await?;
        let serving = async {
            server.ready().await?;
            println!("Serving clients on {}", server.connect_string());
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
