//! The command line, and the plans that it describes.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use paddock_platform::Bug;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use strum::VariantArray;

use crate::nemesis::{FaultKind, Selection};
use crate::plan::{Plan, System};
use crate::prose::list;
use crate::workloads::{self, Category, Workload};
use crate::world::World;

/// A history is kept in memory, so a run's length needs a limit.
const ALLOWED_TIMES: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_hours(2);

const WORKLOADS_PER_SEED: usize = 2;
const MIN_FAULTS_PER_SEED: usize = 3;

/// Tries to prove Paddock wrong. It exits with 0 for valid, 1 for a violation, and 2 for no
/// verdict.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Plant a bug, to see it caught. This needs a build with `--features planted-bugs`
    #[arg(long, global = true, value_parser = bug_parser())]
    pub bug: Option<Bug>,
}

impl Arguments {
    /// Parses the program's arguments, which may name its `own` workloads. This exits if they are
    /// wrong, or ask for help.
    pub fn parse_with(own: &'static [Workload]) -> Result<Self> {
        workloads::check_names(own)?;
        let defaults = own.iter().filter(|workload| workload.category != Category::Control);
        let with_own = |command: clap::Command| {
            command.mut_arg("workload", |argument| {
                let names = defaults.clone().map(|workload| workload.name);
                argument.value_parser(workload_parser(own, &[])).default_values(names)
            })
        };
        let models = workload_parser(own, &[workloads::PROBES]);
        let command = Self::command()
            .mut_subcommand("run", with_own)
            .mut_subcommand("sim", with_own)
            .mut_subcommand("check", |check| check.mut_arg("model", |m| m.value_parser(models)));
        Ok(Self::from_arg_matches(&command.get_matches())?)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run workloads under faults against real processes, or against a cluster that you run
    Run(RunOptions),
    /// Run workloads under faults in a simulation, which a seed replays exactly
    Sim(SimOptions),
    /// Judge a history in JSON Lines
    Check(CheckOptions),
    /// Be one member of the cluster that `run` tests
    #[command(hide = true)]
    Member {
        #[arg(long)]
        threads: usize,
        config: PathBuf,
    },
}

#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub common: CommonOptions,
    /// The seed decides the operations and the faults, though not their timing. The default is
    /// random
    #[arg(long)]
    seed: Option<u64>,
    /// Test Debian's ZooKeeper instead, with the workloads that need no extensions
    #[arg(long, conflicts_with = "bug")]
    pub zookeeper: bool,
    /// Test the Paddock or ZooKeeper cluster that you run at host:port,host:port/chroot. The run
    /// stays under a znode of its own, which it then removes, and has only faults on its clients
    #[arg(long, value_name = "HOSTS", conflicts_with_all = ["zookeeper", "bug", "nodes", "threads"])]
    pub server: Option<String>,
    /// With --server, the digest login with which to create and remove the run's znode
    #[arg(long, value_name = "USER:PASSWORD", env = "PADDOCK_AUTH", hide_env_values = true)]
    auth: Option<String>,
    /// How many worker threads each member has
    #[arg(long, default_value_t = 1, conflicts_with = "zookeeper")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    threads: u8,
}

impl RunOptions {
    /// By default a real run has three members, and every workload and fault that is possible.
    pub fn plan(&self, system: System) -> Result<Plan> {
        let is_possible = |kind: &FaultKind| match self.server {
            Some(_) => kind.spares_the_cluster(),
            None => {
                !kind.needs_simulation() && (system == System::Paddock || !kind.needs_paddock())
            }
        };
        let needs_paddock = |workload: &&&Workload| workload.category == Category::PaddockOnly;
        if system == System::ZooKeeper
            && let Some(workload) = self.common.workload.iter().find(needs_paddock)
        {
            bail!("the workload {} needs Paddock, and these servers are ZooKeeper", workload.name);
        }
        if let Some(kind) = self.common.fault.iter().find(|kind| !is_possible(kind)) {
            ensure!(
                self.server.is_none(),
                "the fault {kind} would strike your cluster; with --server the faults are {}",
                list(FaultKind::VARIANTS.iter().filter(|kind| is_possible(kind)))
            );
            bail!("the fault {kind} is not possible with these processes; `sim` has them all");
        }
        let needs_simulation = |one: &&&Workload| one.category == Category::SimulationOnly;
        if let Some(workload) = self.common.workload.iter().find(needs_simulation) {
            bail!("the workload {} runs only in `sim`", workload.name);
        }
        let runs_by_default = |workload: &&Workload| match workload.category {
            // Writes of up to 1 MB could disturb whatever else uses the cluster.
            _ if self.server.is_some() && workload.name == workloads::LARGE_VALUES.name => false,
            Category::Portable => true,
            Category::PaddockOnly => system == System::Paddock,
            Category::SimulationOnly | Category::Control => false,
        };
        let defaults = Defaults {
            members: 3,
            workloads: workloads::ALL.iter().filter(runs_by_default).collect(),
            faults: FaultKind::VARIANTS.iter().copied().filter(is_possible).collect(),
        };
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        Ok(Plan { threads: self.threads.into(), ..self.common.plan(system, seed, defaults) })
    }

    /// The user and the password. The error does not repeat the text, which may be a password.
    pub fn login(&self) -> Result<Option<(&str, &str)>> {
        let login = self.auth.as_deref().filter(|auth| !auth.is_empty());
        login.map(|auth| auth.split_once(':').context("--auth takes USER:PASSWORD")).transpose()
    }
}

#[derive(Args)]
pub struct SimOptions {
    #[command(flatten)]
    pub common: CommonOptions,
    /// One seed, or a range such as 1..=500. A range stops at its first violation
    #[arg(long, default_value = "1", value_parser = parse_seeds)]
    pub seed: RangeInclusive<u64>,
    /// How many seeds run at once. The default is one for each core
    #[arg(long)]
    pub jobs: Option<NonZeroUsize>,
    /// After a violation, try at most this many smaller runs of its seed. 0 tries none
    #[arg(long, value_name = "RUNS", default_value_t = 200)]
    pub shrink: usize,
    /// Inject only these of the seed's faults, such as kill-one:3,halves:1, or none
    #[arg(long, value_name = "FAULTS")]
    pub only: Option<Selection>,
    /// Give no verdict unless each rare state is entered by some seed
    #[arg(long)]
    pub require_reach: bool,
}

impl SimOptions {
    /// By default the seed picks a few workloads and some of the faults. This is swarm testing:
    /// leaving things out finds the bugs that the full mix would mask.
    pub fn plan(&self, seed: u64) -> Plan {
        let mut rng = SmallRng::seed_from_u64(seed);
        let candidates: Vec<_> = workloads::ALL
            .iter()
            .filter(|workload| workload.category != Category::Control)
            .collect();
        let workloads = candidates.sample(&mut rng, WORKLOADS_PER_SEED).copied().collect();
        let fault_count = rng.random_range(MIN_FAULTS_PER_SEED..=FaultKind::VARIANTS.len());
        let faults = FaultKind::VARIANTS.sample(&mut rng, fault_count).copied().collect();
        let members = if rng.random_ratio(1, 5) { 5 } else { 3 };
        let plan = self.common.plan(System::Paddock, seed, Defaults { members, workloads, faults });
        Plan { world: World::draw(seed, plan.members), only: self.only.clone(), ..plan }
    }
}

#[derive(Args)]
pub struct CheckOptions {
    /// The workload whose rules apply
    #[arg(long, value_parser = workload_parser(&[], &[workloads::PROBES]))]
    pub model: &'static Workload,
    /// Give no verdict if the search takes longer than this
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    /// The history
    pub file: PathBuf,
}

/// The options of both `run` and `sim`.
#[derive(Args)]
pub struct CommonOptions {
    /// The workloads to run. `local-reads` and `unfenced-counter` are controls, which must be
    /// reported as violations
    #[arg(long, value_delimiter = ',', value_parser = workload_parser(&[], &[]))]
    workload: Vec<&'static Workload>,
    /// The kinds of fault to inject
    #[arg(long, value_delimiter = ',')]
    fault: Vec<FaultKind>,
    /// How many members the cluster has
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=7))]
    nodes: Option<u8>,
    /// How long the faults go on
    #[arg(long, default_value = "20s", value_parser = parse_time)]
    time: Duration,
    /// Each process's mean pause between operations
    #[arg(long, default_value = "50ms", value_parser = parse_time)]
    pace: Duration,
    /// Where the history and the report go
    #[arg(long, value_name = "DIR", default_value = "paddock-data/jepsen")]
    pub out: PathBuf,
}

/// What a plan has where the options say nothing.
struct Defaults {
    members: u8,
    workloads: Vec<&'static Workload>,
    faults: Vec<FaultKind>,
}

impl CommonOptions {
    fn plan(&self, system: System, seed: u64, defaults: Defaults) -> Plan {
        let chosen = if self.workload.is_empty() { &defaults.workloads } else { &self.workload };
        // A workload runs once however often it is named, because two copies would share their
        // znodes and spoil each other's histories.
        let mut workloads = chosen.clone();
        workloads.sort_by_key(|workload| {
            (workloads::ALL.iter().position(|known| known.name == workload.name), workload.name)
        });
        workloads.dedup_by_key(|workload| workload.name);
        Plan {
            system,
            target: None,
            seed,
            members: self.nodes.unwrap_or(defaults.members).into(),
            threads: 1,
            time: self.time,
            pace: self.pace,
            workloads,
            faults: if self.fault.is_empty() { defaults.faults } else { self.fault.clone() },
            only: None,
            world: World::default(),
        }
    }
}

fn bug_parser() -> impl TypedValueParser<Value = Bug> {
    PossibleValuesParser::new(Bug::VARIANTS.iter().map(<&str>::from)).try_map(|name| name.parse())
}

/// Parses the name of a workload that a run can choose, or of one of `others`. A program's `own`
/// workload hides one of Paddock's that has the same name.
fn workload_parser(
    own: &'static [Workload],
    others: &'static [Workload],
) -> impl TypedValueParser<Value = &'static Workload> {
    let known = move || own.iter().chain(workloads::ALL).chain(others);
    let names = PossibleValuesParser::new(known().map(|workload| workload.name));
    names.try_map(move |name| {
        known().find(|workload| workload.name == name).ok_or("no such workload")
    })
}

/// Parses `7`, `1..=500` or `0..500`.
fn parse_seeds(text: &str) -> Result<RangeInclusive<u64>> {
    const EMPTY: &str = "the range is empty";
    let seeds = if let Some((first, last)) = text.split_once("..=") {
        first.parse()?..=last.parse()?
    } else if let Some((first, end)) = text.split_once("..") {
        first.parse()?..=end.parse::<u64>()?.checked_sub(1).context(EMPTY)?
    } else {
        let seed = text.parse()?;
        seed..=seed
    };
    ensure!(!seeds.is_empty(), EMPTY);
    Ok(seeds)
}

fn parse_time(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text)?;
    ensure!(ALLOWED_TIMES.contains(&time), "it must be from 1ms to 2h");
    Ok(time)
}
