//! The `paddock` command: it runs members, and talks to them.

mod acl;
mod backup;
mod certs;
mod connect;
mod copy;
mod exit;
mod import;
mod job;
mod lock;
mod locks;
mod members;
mod output;
mod run;
mod signals;
mod status;
mod subtree;
mod tree;
mod warden;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use paddock_client::Client;
use tokio::runtime::{Builder, Runtime};
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A ZooKeeper-compatible coordination service, with locks that are safe in production.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: connect::Options,
    /// Print results, and the log, as JSON
    #[arg(long, global = true, help_heading = connect::HEADING)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine, until Ctrl-C
    Cluster(run::Cluster),
    /// Run one member, until Ctrl-C
    Serve(run::Serve),
    #[command(flatten)]
    InSession(InSession),
    /// Run a command under a lock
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
    /// Copy a subtree and its ACLs between running servers, Paddock's or ZooKeeper's
    Copy(copy::Command),
    /// Make the certificates of a cluster and its clients
    Certs(certs::Command),
    /// Print a shell's completions for this command
    Completions { shell: clap_complete::Shell },
    #[command(name = warden::NAME, hide = true)]
    Warden,
}

#[derive(Subcommand)]
enum InSession {
    #[command(flatten)]
    Tree(tree::Command),
    #[command(flatten)]
    Subtree(subtree::Command),
    /// Print a node's ACL, or set it
    Acl(acl::Command),
    #[command(flatten)]
    Locks(locks::Command),
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let result = match arguments.command {
        Command::Warden => warden::keep_watch().map(|()| ExitCode::SUCCESS),
        _ => runtime(&arguments.command).and_then(|runtime| runtime.block_on(run(arguments))),
    };
    result.unwrap_or_else(|error| exit::report(&error))
}

async fn run(Arguments { command, connection, json }: Arguments) -> Result<ExitCode> {
    log_to_stderr(
        if command.is_server() { "warn,paddock=info,openraft=off" } else { "warn" },
        json,
    );
    if command.is_server() {
        std::thread::spawn(return_freed_memory);
    }
    let printer = output::Printer { json };
    match command {
        Command::Cluster(cluster) => cluster.run(printer).await?,
        Command::Serve(serve) => serve.run(printer).await?,
        Command::InSession(command) => {
            connection
                .with(connection.builder()?, async |client| command.run(client, printer).await)
                .await?
        }
        Command::Lock(lock) => return Ok(lock.run(&connection).await),
        Command::Status(status) => return status.run(&connection, printer).await,
        Command::Members(members) => members.run(&connection.admin()?, printer).await?,
        Command::Backup(backup) => backup.run(&connection, printer).await?,
        Command::Import(import) => import.run(printer)?,
        Command::Copy(copy) => copy.run(&connection, printer).await?,
        Command::Certs(certs) => certs.run(printer)?,
        Command::Completions { shell } => {
            // The library panics if its reader leaves early.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "paddock", &mut script);
            std::io::stdout().write_all(&script)?;
        }
        Command::Warden => unreachable!("it needs no runtime"),
    }
    Ok(ExitCode::SUCCESS)
}

impl Command {
    fn is_server(&self) -> bool {
        matches!(self, Self::Cluster(_) | Self::Serve(_))
    }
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

/// By itself the allocator does this only while it is busy, so a member would stay at its peak.
fn return_freed_memory() {
    loop {
        std::thread::sleep(std::time::Duration::from_secs(1));
        mimalloc::collect(false);
    }
}

/// `PADDOCK_LOG` replaces the default filter.
fn log_to_stderr(default: &str, json: bool) {
    let filter = EnvFilter::try_from_env("PADDOCK_LOG").unwrap_or_else(|_| default.into());
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr);
    if json {
        logger.json().flatten_event(true).init();
    } else {
        logger.with_ansi(std::io::stderr().is_terminal()).init();
    }
}

/// A member takes half the cores, since its disk threads and the kernel's network work need some.
fn runtime(command: &Command) -> Result<Runtime> {
    Ok(match std::thread::available_parallelism()?.get() / 2 {
        workers @ 2.. if command.is_server() => {
            Builder::new_multi_thread().worker_threads(workers).enable_all().build()?
        }
        _ => Builder::new_current_thread().enable_all().build()?,
    })
}
