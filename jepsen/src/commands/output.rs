//! What `run` and `sim` leave behind: a folder with the history and the report, and the printed
//! verdicts.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use paddock_platform::Bug;

use crate::analysis::Analysis;
use crate::history::{self, Event};
use crate::plan::Plan;
use crate::report;
use crate::verdict::Validity;

/// How often a command that is still running prints a line of progress.
pub const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub struct Output {
    pub dir: PathBuf,
    /// The command line that repeats the run.
    replay_command: String,
}

impl Output {
    /// Creates the run's folder inside `parent`.
    pub fn create(parent: &Path, subcommand: &str, plan: &Plan, bug: Option<Bug>) -> Result<Self> {
        let dir = parent.join(format!("{subcommand}-{}", plan.seed));
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {dir:?}"))?;
        let program = std::env::args().next().unwrap_or_default();
        let replay_command = format!("{program} {subcommand} {}", plan.to_options(bug));
        Ok(Self { dir, replay_command })
    }

    /// Writes the history and the report, and prints the verdicts.
    pub fn write(&self, events: &[Event], analysis: &Analysis) -> Result<()> {
        let history_file = File::create(self.dir.join("history.jsonl"))?;
        history::write(events, BufWriter::new(history_file))?;
        let report_path = self.dir.join("report.html");
        fs::write(&report_path, report::page(analysis, &self.replay_command))?;

        for verdict in &analysis.verdicts {
            print!("{}", report::describe(verdict));
        }
        println!(
            "\n{}: {}; {} faults took effect",
            analysis.validity(),
            report::tally(analysis.client_operations()),
            analysis.faults().count()
        );
        if let Some(wait) = analysis.longest_wait() {
            println!("The longest wait for service was {wait}.");
        }
        println!("The report is {}, beside history.jsonl.", report_path.display());
        if analysis.validity() != Validity::Valid {
            println!("To run it again:\n{}", self.replay_command);
        }
        Ok(())
    }
}
