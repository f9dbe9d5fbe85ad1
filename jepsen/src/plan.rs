//! A plan is everything that decides a run. Jepsen calls this the test.

use std::time::Duration;

use paddock_platform::Bug;

use crate::nemesis::{FaultKind, Selection};
use crate::prose::shell_word;
use crate::workloads::Workload;
use crate::world::World;

/// The server that the members run.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum System {
    Paddock,
    ZooKeeper,
}

/// A cluster that the user runs, as `--server` names it.
#[derive(Clone)]
pub struct Target {
    pub connect_string: String,
    /// The user of the login, if there is one.
    pub user: Option<String>,
    /// The znode under which the run keeps all its others.
    pub root: String,
}

impl Target {
    /// The option that repeats the login in a printed command, which must not show the password.
    pub fn login_option(&self) -> String {
        let option = |user| format!(" --auth {}:PASSWORD", shell_word(user));
        self.user.as_deref().map(option).unwrap_or_default()
    }
}

#[derive(Clone)]
pub struct Plan {
    pub system: System,
    /// Without a target, the harness runs the members itself.
    pub target: Option<Target>,
    pub seed: u64,
    pub members: usize,
    /// How many worker threads a real member's runtime has.
    pub threads: usize,
    /// How long the workloads and the faults go on.
    pub time: Duration,
    /// Each process's mean think time between operations.
    pub pace: Duration,
    pub workloads: Vec<&'static Workload>,
    pub faults: Vec<FaultKind>,
    /// Without a selection, every fault that the seed draws is injected.
    pub only: Option<Selection>,
    /// It follows from the seed and the number of members, so no option has to repeat it.
    pub world: World,
}

impl Plan {
    /// Whether the run checks how soon service returns. The bound is Paddock's own.
    pub fn has_probes(&self) -> bool {
        self.runs_paddock() && !self.faults.is_empty()
    }

    /// Whether the members are Paddock's, and the harness's own to look into.
    pub fn runs_paddock(&self) -> bool {
        self.system == System::Paddock && self.target.is_none()
    }

    /// All that a seed has decided before its simulation begins.
    pub fn describe_world(&self) -> String {
        let Self { seed, members, world, .. } = self;
        let faults: Vec<_> = self.faults.iter().map(FaultKind::to_string).collect();
        let faults = format!("  {:<18}{}", "faults", faults.join(", "));
        format!("The world of seed {seed} has {members} member(s), and:\n{world}{faults}\n")
    }

    /// The command-line options that give this plan, whatever the defaults are.
    pub fn to_options(&self, bug: Option<Bug>) -> String {
        let workloads: Vec<_> = self.workloads.iter().map(|workload| workload.name).collect();
        let faults: Vec<_> = self.faults.iter().map(FaultKind::to_string).collect();
        let mut options = format!(
            "--seed {} --time {}ms --pace {}us --workload {} --fault {}",
            self.seed,
            self.time.as_millis(),
            self.pace.as_micros(),
            workloads.join(","),
            faults.join(","),
        );
        if let Some(target) = &self.target {
            let hosts = shell_word(&target.connect_string);
            return format!("{options} --server {hosts}{}", target.login_option());
        }
        options += &format!(" --nodes {}", self.members);
        if let Some(only) = &self.only {
            options += &format!(" --only {only}");
        }
        if self.threads > 1 {
            options += &format!(" --threads {}", self.threads);
        }
        if let Some(bug) = bug {
            options += &format!(" --bug {bug}");
        }
        if self.system == System::ZooKeeper {
            options += " --zookeeper";
        }
        options
    }
}
