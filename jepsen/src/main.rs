//! Tries to prove Paddock wrong: it runs workloads under faults, and judges what they recorded.

mod checkers;
mod commands;
mod fabric;
mod history;
mod nemesis;
mod options;
mod panics;
mod process;
mod real;
mod report;
mod runner;
mod sim;
mod stock_client;
mod workloads;
mod world;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use paddock_platform::Bug;

use options::{Arguments, Command};
use runner::Summary;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    ExitCode::from(
        run(Arguments::parse())
            .unwrap_or_else(|error| {
                eprintln!("paddock-jepsen: {error:#}");
                Summary::NoVerdict
            })
            .exit_code(),
    )
}

fn run(Arguments { command, bug }: Arguments) -> Result<Summary> {
    // A member's log goes to a file, so it says what happened. Otherwise the log is off unless asked for.
    let default =
        if let Command::Member { .. } = command { "warn,paddock=info,openraft=off" } else { "off" };
    let filter = tracing_subscriber::EnvFilter::try_from_env("PADDOCK_LOG")
        .unwrap_or_else(|_| default.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    bug.map(plant).transpose()?;
    match command {
        Command::Run(run) => on_runtime(commands::run(run, bug)),
        Command::Sim(sim) => commands::simulate(&sim, bug),
        Command::Check(check) => commands::check(&check),
        Command::Member { config } => {
            on_runtime(real::member::serve(&config)).map(|()| Summary::Valid)
        }
    }
}

fn on_runtime<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A read of standard input cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    result
}

#[cfg(feature = "planted-bugs")]
fn plant(bug: Bug) -> Result<()> {
    bug.plant();
    Ok(())
}

#[cfg(not(feature = "planted-bugs"))]
fn plant(bug: Bug) -> Result<()> {
    anyhow::bail!("this build cannot have the bug {bug}; build with `--features planted-bugs`")
}
