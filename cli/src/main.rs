//! The `paddock` command, which both runs members and acts as their client.
//!
//! Each subcommand, or family of subcommands, has a module. They share [`connect`] to reach a
//! cluster, [`output`] to print, and [`exit`] to turn an error into an exit code. The doc comments
//! on subcommands and their arguments are the text of `--help`.

mod acl;
mod backup;
mod certs;
mod connect;
mod copy;
mod exit;
mod import;
mod job;
mod launcher;
mod lock;
mod locks;
mod members;
mod output;
mod run;
mod runtime;
mod signals;
mod status;
mod subtree;
mod target;
mod tree;
mod watchdog;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use paddock_client::Client;
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// The default log filters. The variable `PADDOCK_LOG` replaces them.
const SERVER_LOG_FILTER: &str = "warn,paddock=info,openraft=off";
const CLIENT_LOG_FILTER: &str = "warn";

/// A ZooKeeper-compatible coordination service, with locks that are safe in production.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: connect::Options,
    /// Print results and log messages as JSON
    #[arg(long, global = true, help_heading = connect::HEADING)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine until Ctrl-C
    Cluster(run::Cluster),
    /// Run one member until Ctrl-C
    Serve(run::Serve),
    #[command(flatten)]
    InSession(InSession),
    /// Run a command while holding a lock
    #[command(after_help = lock::HELP)]
    Lock(lock::Command),
    #[command(flatten)]
    Status(status::Command),
    #[command(flatten)]
    Members(members::Command),
    #[command(flatten)]
    Backup(backup::Command),
    /// Convert ZooKeeper's files into the data of a new cluster
    Import(import::Command),
    /// Copy a subtree and its ACLs between running Paddock or ZooKeeper servers
    Copy(copy::Command),
    /// Create TLS certificates for a cluster's members and clients
    Certs(certs::Command),
    /// Print a script that lets a shell complete this command's arguments
    Completions {
        /// The shell for which to print the script
        shell: clap_complete::Shell,
    },
    #[command(name = watchdog::NAME, hide = true)]
    Watchdog,
    #[command(name = launcher::NAME, hide = true)]
    Launcher(launcher::Command),
}

// These subcommands need only a client with an open session.
#[derive(Subcommand)]
enum InSession {
    #[command(flatten)]
    Tree(tree::Command),
    #[command(flatten)]
    Subtree(subtree::Command),
    /// Print or replace a znode's ACL
    Acl(acl::Command),
    #[command(flatten)]
    Locks(locks::Command),
}

fn main() -> ExitCode {
    let Arguments { command, connection, json } = Arguments::parse();
    let printer = output::Printer { json };
    let result = match command {
        // The watchdog must run before any other thread exists, so it gets no runtime.
        Command::Watchdog => watchdog::run().map(|()| ExitCode::SUCCESS),
        Command::Launcher(launcher) => Ok(launcher.run()),
        Command::Cluster(cluster) => {
            log_to_stderr(SERVER_LOG_FILTER, printer);
            cluster.run(printer).map(|()| ExitCode::SUCCESS)
        }
        Command::Serve(serve) => {
            log_to_stderr(SERVER_LOG_FILTER, printer);
            serve.run(printer).map(|()| ExitCode::SUCCESS)
        }
        _ => {
            log_to_stderr(CLIENT_LOG_FILTER, printer);
            runtime::run_client(run_client(command, connection, printer))
        }
    };
    result.unwrap_or_else(|error| exit::report(&error))
}

async fn run_client(
    command: Command,
    connection: connect::Options,
    printer: output::Printer,
) -> Result<ExitCode> {
    match command {
        Command::InSession(command) => {
            let work = async |client: &Client| command.run(client, printer).await;
            connection.in_session(connection.builder()?, work).await?
        }
        Command::Lock(lock) => return Ok(lock.run(&connection).await),
        Command::Status(status) => return status.run(&connection, printer).await,
        Command::Members(members) => members.run(&connection.admin()?, printer).await?,
        Command::Backup(backup) => backup.run(&connection, printer).await?,
        Command::Import(import) => import.run(printer)?,
        Command::Copy(copy) => copy.run(&connection, printer).await?,
        Command::Certs(certs) => certs.run(printer)?,
        Command::Completions { shell } => {
            // The script goes to a buffer first, because clap_complete panics on a broken pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "paddock", &mut script);
            std::io::stdout().write_all(&script)?;
        }
        Command::Cluster(_) | Command::Serve(_) | Command::Watchdog | Command::Launcher(_) => {
            unreachable!("`main` runs these itself")
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl InSession {
    async fn run(self, client: &Client, printer: output::Printer) -> Result<()> {
        match self {
            Self::Tree(command) => command.run(client, printer).await,
            Self::Subtree(command) => command.run(client, printer).await,
            Self::Acl(command) => command.run(client, printer).await,
            Self::Locks(command) => command.run(client, printer).await,
        }
    }
}

fn log_to_stderr(default_filter: &str, printer: output::Printer) {
    let filter = EnvFilter::try_from_env("PADDOCK_LOG").unwrap_or_else(|_| default_filter.into());
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr);
    if printer.json {
        logger.json().flatten_event(true).init();
    } else {
        logger.with_ansi(std::io::stderr().is_terminal()).init();
    }
}
