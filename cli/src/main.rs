//! The `paddock` command: it runs members, and talks to them.

mod connect;
mod copy;
mod exit;
mod import;
mod job;
mod lock;
mod locks;
mod output;
mod run;
mod signals;
mod tree;
mod warden;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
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
    /// Print results as JSON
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
    Tree(tree::Command),
    /// Run a command under a lock
    #[command(after_help = lock::HELP)]
    Lock(lock::Command),
    #[command(flatten)]
    Locks(locks::Command),
    /// Convert ZooKeeper's files into the data of a new cluster
    Import(import::Command),
    /// Copy a subtree and its ACLs between running servers, Paddock's or ZooKeeper's
    Copy(copy::Command),
    #[command(name = warden::NAME, hide = true)]
    Warden,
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
    log_to_stderr(if command.is_server() { "warn,paddock=info,openraft=off" } else { "warn" });
    let (printer, builder) = (output::Printer { json }, connection.builder());
    match command {
        Command::Cluster(cluster) => cluster.run().await?,
        Command::Serve(serve) => serve.run(printer).await?,
        Command::Import(import) => import.run(printer)?,
        Command::Copy(copy) => copy.run(&connection, printer).await?,
        Command::Tree(tree) => {
            connection.with(builder, async |client| tree.run(client, printer).await).await?
        }
        Command::Locks(locks) => {
            connection.with(builder, async |client| locks.run(client, printer).await).await?
        }
        Command::Lock(lock) => return Ok(lock.run(&connection).await),
        Command::Warden => unreachable!("it needs no runtime"),
    }
    Ok(ExitCode::SUCCESS)
}

impl Command {
    fn is_server(&self) -> bool {
        matches!(self, Self::Cluster(_) | Self::Serve(_))
    }
}

/// `PADDOCK_LOG` replaces the default filter.
fn log_to_stderr(default: &str) {
    let filter = EnvFilter::try_from_env("PADDOCK_LOG").unwrap_or_else(|_| default.into());
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logger.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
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
