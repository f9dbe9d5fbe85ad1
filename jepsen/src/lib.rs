//! Tries to prove Paddock wrong, or your own code that uses it, by Jepsen's method.
//!
//! In a [`Workload`], several [`Process`]es each perform one operation after another. Meanwhile the
//! *nemesis* injects faults. Every invocation and completion goes into one *history*. When the
//! faults have stopped and the cluster has recovered, each workload's [`Checker`] judges its
//! [`Operation`]s, and sees nothing else.
//!
//! [`main`] gives a program the whole command line of `paddock-jepsen`, with that program's own
//! workloads. The same workload then runs in a deterministic simulation (`sim`), against real
//! processes (`run`), and against a cluster that you run (`run --server HOSTS`).
//!
//! ```no_run
//! use std::process::ExitCode;
//! use std::time::Duration;
//!
//! use paddock_client::CreateMode;
//! use paddock_jepsen::{NO_KEY, Operation, Process, Verdict, Workload, successes, violation};
//!
//! const WORKLOADS: &[Workload] =
//!     &[Workload::new("claim", |process| Box::pin(claim(process)), check)];
//!
//! fn main() -> ExitCode {
//!     paddock_jepsen::main(WORKLOADS)
//! }
//!
//! /// The processes race to create the same znodes.
//! async fn claim(process: &Process) {
//!     let client = process.client().await;
//!     let mut job = 0;
//!     while process.think().await {
//!         let invocation = process.invoke("claim", NO_KEY, job);
//!         let result = client.create(&format!("/{job}"), "", CreateMode::Persistent).await;
//!         invocation.complete(result.map(drop));
//!         job += 1;
//!     }
//! }
//!
//! fn check(operations: &[&Operation], _search_time: Duration) -> Verdict {
//!     let mut claims = std::collections::BTreeMap::new();
//!     for claim in successes(operations, "claim") {
//!         if let Some(other) = claims.insert(claim.input::<u64>()?, claim) {
//!             return violation("a job was claimed twice", [other, claim]);
//!         }
//!     }
//!     Ok(())
//! }
//! ```
//!
//! # Code that can be simulated
//!
//! A seed replays a simulation exactly only if the code under test takes nothing from outside it.
//! So use [`Process::client`] for all I/O, `tokio::time` for all time, and the [`Process`] for
//! random numbers. Start no threads, write `biased;` in each `tokio::select!`, and let no `HashMap`
//! decide an order. Seeds run side by side, so keep no state in a `static`.

// A module imports only from the layers below its own:
//
// | layer | modules | job |
// |--:|---|---|
// | 10 | `commands` | what each command does and prints |
// | 9 | `options`, `report` | the command line, and the results as text and HTML |
// | 8 | `analysis`, `real`, `sim`, `external` | a run's verdicts, and the three kinds of cluster |
// | 7 | `runner` | the phases of a run |
// | 6 | `plan` | what a run consists of |
// | 5 | `workloads`, `nemesis` | generators and clients, and faults |
// | 4 | `stock_client` | a client that behaves as ZooKeeper's own do |
// | 3 | `process`, `checkers` | one sequential actor, and the rules for a history |
// | 2 | `recorder`, `verdict`, `cluster`, `world`, `observer` | recording, judging, what a run needs of a cluster, its conditions, and rare states |
// | 1 | `history`, `fabric`, `timing`, `panics`, `prose` | events, breakable links, shared limits, failed assertions, wording |

mod analysis;
mod checkers;
mod cluster;
mod commands;
mod convergence;
mod external;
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
use paddock_platform::Bug;
use tracing_subscriber::EnvFilter;

use commands::block_on;
use options::{Arguments, Command};
use verdict::Validity;

pub use checkers::{Checker, successes};
pub use history::{EventType, NO_KEY, Operation, Point};
pub use process::{Invocation, Process};
pub use verdict::{NotValid, Verdict, no_verdict, violation};
pub use workloads::{Phase, Workload};

/// Runs the command that the program's arguments name, with `workloads` beside Paddock's own.
/// Unless `--workload` names others, a run has those of `workloads` that are not controls.
///
/// The exit code is 0 for a valid history, 1 for a violation, and 2 for no verdict.
///
/// Let this be the whole of the program's `main`, outside any tokio runtime. `run` starts the same
/// program again for each member, and talks to it over its standard input and output.
#[must_use = "the exit code is the verdict"]
pub fn main(workloads: &'static [Workload]) -> ExitCode {
    let validity = Arguments::parse_with(workloads).and_then(dispatch).unwrap_or_else(|error| {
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
        Command::Run(options) => match &options.server {
            Some(hosts) => block_on(1, commands::run_external(&options, hosts)),
            None => block_on(1, commands::run(&options, bug)),
        },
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
    // A user's program may have set up its own logging, which then stays.
    match command {
        Command::Sim(_) => log.with_timer(sim::LogPrefix).try_init().ok(),
        _ => log.try_init().ok(),
    };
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
