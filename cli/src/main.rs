//! The `paddock` command: it runs members, and talks to them.

mod connect;
mod exit;
mod output;
mod run;
mod tree;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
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
}

fn main() -> ExitCode {
    let Arguments { command, connection, json } = Arguments::parse();
    let is_server = matches!(command, Command::Cluster(_) | Command::Serve(_));
    log_to_stderr(if is_server { "warn,paddock=info,openraft=off" } else { "warn" });
    let printer = output::Printer { json };
    let result = runtime().map_err(Into::into).and_then(|runtime| {
        runtime.block_on(async {
            match command {
                Command::Cluster(cluster) => cluster.run().await,
                Command::Serve(serve) => serve.run().await,
                Command::Tree(command) => {
                    connection.with_client(async |client| command.run(client, printer).await).await
                }
            }
        })
    });
    result.map_or_else(|error| exit::report(&error), |()| ExitCode::SUCCESS)
}

/// `PADDOCK_LOG` replaces the default filter.
fn log_to_stderr(default: &str) {
    let filter = EnvFilter::try_from_env("PADDOCK_LOG").unwrap_or_else(|_| default.into());
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logger.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
}

/// A member's three disk threads need cores too, and on one thread a request wakes no other.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    match std::thread::available_parallelism()?.get() / 2 {
        ..=1 => tokio::runtime::Builder::new_current_thread().enable_all().build(),
        workers => {
            tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()
        }
    }
}
