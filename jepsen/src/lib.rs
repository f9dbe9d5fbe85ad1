//! Tries to prove Paddock wrong, by Jepsen's method.
//!
//! In a *workload*, several *processes* each draw operations from a *generator* and perform them
//! with a *client*. Meanwhile the *nemesis* injects faults. Every invocation and completion goes
//! into one *history*. When the faults have stopped and the cluster has recovered, each workload's
//! *checker* judges that history, and sees nothing else. The same code runs against real processes
//! and in a deterministic simulation.
//!
//! A module imports only from the layers below its own:
//!
//! | layer | modules | job |
//! |--:|---|---|
//! | 10 | `commands` | what each command does and prints |
//! | 9 | `options`, `report` | the command line, and the results as text and HTML |
//! | 8 | `analysis`, `real`, `sim` | a run's verdicts, and the two kinds of cluster |
//! | 7 | `runner` | the phases of a run |
//! | 6 | `plan` | what a run consists of |
//! | 5 | `workloads`, `nemesis` | generators and clients, and faults |
//! | 4 | `stock_client` | a client that behaves as ZooKeeper's own do |
//! | 3 | `process`, `checkers` | one sequential actor, and the rules for a history |
//! | 2 | `recorder`, `verdict`, `cluster`, `world`, `observer` | recording, judging, what a run needs of a cluster, its conditions, and rare states |
//! | 1 | `history`, `fabric`, `timing`, `panics`, `prose` | events, breakable links, shared limits, failed assertions, wording |

mod analysis;
mod checkers;
mod cluster;
mod commands;
mod fabric;
mod history;
mod nemesis;
mod observer;
mod options;
mod panics;
mod plan;
mod process;
mod prose;
mod real;
mod recorder;
mod report;
mod runner;
mod sim;
mod stock_client;
mod timing;
mod verdict;
mod workloads;
mod world;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use paddock_platform::Bug;
use tokio::runtime::Builder;
use tracing_subscriber::EnvFilter;

use options::{Arguments, Command};
use verdict::Validity;

/// Runs the command that the program's arguments name.
pub fn main() -> ExitCode {
    let validity = dispatch(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("paddock-jepsen: {error:#}");
        Validity::NoVerdict
    });
    ExitCode::from(validity.exit_code())
}

fn dispatch(Arguments { command, bug }: Arguments) -> Result<Validity> {
    start_logging(&command);
    if let Some(bug) = bug {
        plant(bug)?;
    }
    match command {
        Command::Run(options) => block_on(1, commands::run(&options, bug)),
        Command::Sim(options) => commands::simulate(&options, bug),
        Command::Check(options) => commands::check(&options),
        Command::Member { threads, config } => {
            block_on(threads, real::serve_as_member(&config))?;
            Ok(Validity::Valid)
        }
    }
}

/// A member logs by default, because its output goes to a file. Other commands log only if
/// `PADDOCK_LOG` asks them to.
fn start_logging(command: &Command) {
    let default = match command {
        Command::Member { .. } => "warn,paddock=info,openraft=off",
        _ => "off",
    };
    let filter = EnvFilter::try_from_env("PADDOCK_LOG").unwrap_or_else(|_| default.into());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .with_writer(std::io::stderr);
    match command {
        Command::Sim(_) => log.with_timer(sim::LogPrefix).init(),
        _ => log.init(),
    }
}

/// Runs `work` on this thread. Its tasks run there too, unless it is to have several threads.
fn block_on<T>(threads: usize, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = if threads > 1 {
        Builder::new_multi_thread().worker_threads(threads).enable_all().build()?
    } else {
        Builder::new_current_thread().enable_all().build()?
    };
    let result = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A read of standard input cannot be cancelled, so the runtime must not wait for it.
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
