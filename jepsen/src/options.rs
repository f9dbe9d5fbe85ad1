//! The command line, and the plans that it describes.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use paddock_platform::Bug;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use strum::VariantArray;

use crate::nemesis::Kind;
use crate::runner::Plan;
use crate::workloads::{self, Needs, Workload};

/// Tries to prove Paddock wrong. It exits with 0 for valid, 1 for a violation, and 2 for no verdict.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Plant a bug, to see it caught. It needs a build with `--features planted-bugs`
    #[arg(long, global = true, value_parser = PossibleValuesParser::new(Bug::VARIANTS.iter().map(|bug| <&str>::from(bug))).try_map(|name| name.parse::<Bug>()))]
    pub bug: Option<Bug>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run workloads against real processes, under faults
    Run(Run),
    /// Run them in a simulation, which a seed replays exactly
    Sim(Sim),
    /// Judge a history in JSON Lines
    Check(Check),
    #[command(hide = true)]
    Member { config: PathBuf },
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub shape: Shape,
    /// Decides the operations and the faults, though not their timing. The default is random
    #[arg(long)]
    pub seed: Option<u64>,
    /// Test Debian's ZooKeeper instead, with the workloads that need no extensions
    #[arg(long, conflicts_with = "bug")]
    pub zookeeper: bool,
}

#[derive(Args)]
pub struct Sim {
    #[command(flatten)]
    pub shape: Shape,
    /// One seed, or a range such as 1..=500. A range stops at its first violation
    #[arg(long, default_value = "1", value_parser = seeds)]
    pub seed: RangeInclusive<u64>,
    /// How many seeds run at once. The default is one for each core
    #[arg(long)]
    pub jobs: Option<std::num::NonZeroUsize>,
}

#[derive(Args)]
pub struct Check {
    /// The workload whose rules apply
    #[arg(long, value_parser = workload())]
    pub model: &'static Workload,
    /// Give no verdict if the search takes longer than this
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    pub file: PathBuf,
}

/// What to run. For whatever is left out, `run` takes everything and `sim` lets the seed choose.
#[derive(Args)]
pub struct Shape {
    /// The last two are controls, which must be reported as violations
    #[arg(long, value_delimiter = ',', value_parser = workload())]
    workload: Vec<&'static Workload>,
    #[arg(long, value_delimiter = ',')]
    fault: Vec<Kind>,
    /// How many members
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=7))]
    nodes: Option<u8>,
    /// How long the faults go on
    #[arg(long, default_value = "20s", value_parser = bounded_time)]
    time: Duration,
    /// Each process's mean pause between operations
    #[arg(long, default_value = "50ms", value_parser = bounded_time)]
    pace: Duration,
    /// Where the history and the report go
    #[arg(long, value_name = "DIR", default_value = "paddock-data/jepsen")]
    pub out: PathBuf,
}

fn workload() -> impl TypedValueParser<Value = &'static Workload> {
    let names = PossibleValuesParser::new(workloads::ALL.iter().map(|workload| workload.name));
    names.try_map(|name| workloads::named(&name).ok_or("no such workload"))
}

fn seeds(text: &str) -> anyhow::Result<RangeInclusive<u64>> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let is_half_open = text.contains("..") && !last.starts_with('=');
    let last = last.trim_start_matches('=').parse::<u64>()?.checked_sub(is_half_open.into());
    let range = last.map(|last| first.parse().map(|first| first..=last)).transpose()?;
    range.filter(|range| !range.is_empty()).ok_or(anyhow::anyhow!("the range is empty"))
}

/// A history is kept in memory, so a run has an end.
fn bounded_time(text: &str) -> anyhow::Result<Duration> {
    let time = humantime::parse_duration(text)?;
    anyhow::ensure!(
        (Duration::from_millis(1)..=Duration::from_secs(7200)).contains(&time),
        "it must be from 1ms to 2h"
    );
    Ok(time)
}

fn given_or<T: Clone>(given: &[T], default: impl Iterator<Item = T>) -> Vec<T> {
    let default = default.collect();
    if given.is_empty() { default } else { given.into() }
}

impl Shape {
    pub fn real_plan(&self, seed: u64, is_zookeeper: bool) -> anyhow::Result<Plan> {
        let is_possible =
            |kind: &Kind| !(kind.needs_simulation() || is_zookeeper && kind.needs_paddock());
        if let Some(kind) = self.fault.iter().find(|kind| !is_possible(kind)) {
            anyhow::bail!(
                "the fault {kind} is not possible with these processes; `sim` has them all"
            );
        }
        let is_suited = |workload: &&Workload| {
            workload.needs == Needs::PlainOperations
                || workload.needs == Needs::Paddock && !is_zookeeper
        };
        let workloads = given_or(&self.workload, workloads::ALL.iter().filter(is_suited));
        let faults = given_or(&self.fault, Kind::VARIANTS.iter().copied().filter(is_possible));
        Ok(Plan { compares_digests: !is_zookeeper, ..self.plan(seed, 3, workloads, faults) })
    }

    /// A few workloads and some of the faults: leaving things out finds bugs that a crowd would mask.
    pub fn simulated_plan(&self, seed: u64) -> Plan {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let honest = Vec::from_iter(
            workloads::ALL.iter().filter(|workload| workload.needs != Needs::ToBeCaught),
        );
        let workloads = given_or(&self.workload, honest.sample(rng, 2).copied());
        let count = rng.random_range(3..=Kind::VARIANTS.len());
        let faults = given_or(&self.fault, Kind::VARIANTS.sample(rng, count).copied());
        self.plan(seed, if rng.random_ratio(1, 5) { 5 } else { 3 }, workloads, faults)
    }

    fn plan(
        &self,
        seed: u64,
        members: u8,
        mut workloads: Vec<&'static Workload>,
        faults: Vec<Kind>,
    ) -> Plan {
        // Two copies of a workload would share their nodes, and spoil each other's histories.
        workloads.sort_by_key(|workload| {
            workloads::ALL.iter().position(|known| known.name == workload.name)
        });
        workloads.dedup_by_key(|workload| workload.name);
        let members = self.nodes.unwrap_or(members).into();
        Plan {
            seed,
            members,
            time: self.time,
            pace: self.pace,
            workloads,
            faults,
            compares_digests: true,
        }
    }
}

impl Plan {
    /// The options that give this plan, whatever the defaults are.
    pub fn options(&self, bug: Option<Bug>) -> String {
        let workloads =
            Vec::from_iter(self.workloads.iter().map(|workload| workload.name)).join(",");
        let faults = Vec::from_iter(self.faults.iter().map(Kind::to_string)).join(",");
        format!(
            "--seed {} --nodes {} --time {}ms --pace {}us --workload {workloads} --fault {faults}{}",
            self.seed,
            self.members,
            self.time.as_millis(),
            self.pace.as_micros(),
            bug.map(|bug| format!(" --bug {bug}")).unwrap_or_default(),
        )
    }
}
