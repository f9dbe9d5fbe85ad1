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
use crate::prose::shell_word;
use crate::report::{self, Replay};
use crate::verdict::Validity;

/// How often a command that is still running prints a line of progress.
pub const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub struct Output {
    pub dir: PathBuf,
    /// Paragraphs that say what the verdict covers.
    pub notes: Vec<String>,
    replay: Replay,
}

impl Output {
    /// Creates the run's folder inside `parent`.
    pub fn create(parent: &Path, subcommand: &str, plan: &Plan, bug: Option<Bug>) -> Result<Self> {
        // Two runs against the user's cluster may have the same seed, and run at the same time.
        let dir = match plan.target.as_ref().and_then(|target| target.root.rsplit_once('/')) {
            Some((_, name)) => parent.join(name),
            None => parent.join(format!("{subcommand}-{}", plan.seed)),
        };
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {dir:?}"))?;
        let program = std::env::args().next().unwrap_or_default();
        let command = format!("{} {subcommand} {}", shell_word(&program), plan.to_options(bug));
        Ok(Self {
            dir,
            notes: Vec::new(),
            replay: Replay { command, is_exact: subcommand == "sim" },
        })
    }

    /// Writes the history and the report, and prints the verdicts.
    pub fn write(&self, events: &[Event], analysis: &Analysis) -> Result<()> {
        let history_file = File::create(self.dir.join("history.jsonl"))?;
        history::write(events, BufWriter::new(history_file))?;
        let report_path = self.dir.join("report.html");
        fs::write(&report_path, report::page(analysis, &self.replay, &self.notes))?;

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
        for note in &self.notes {
            println!("{note}");
        }
        println!("The report is {}, beside history.jsonl.", report_path.display());
        if analysis.validity() != Validity::Valid {
            println!("{}:\n{}", self.replay.label(), self.replay.command);
        }
        Ok(())
    }
}
