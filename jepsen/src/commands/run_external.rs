//! `run --server`: one run against a cluster that the user runs.
//!
//! However the run ends, its znodes are removed before anything is judged. The workloads have a
//! runtime of their own, which is shut down first, so none of their clients can write afterwards.

use std::fs;
use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::output::Output;
use super::run::run_with_progress;
use super::runtime::{Interrupts, block_on};
use crate::analysis::Analysis;
use crate::external::{ExternalCluster, Root, Survey};
use crate::options::RunOptions;
use crate::plan::{Plan, System, Target};
use crate::prose::{length, list, shell_word};
use crate::runner::Record;
use crate::verdict::Validity;

pub async fn run(options: &RunOptions, connect_string: &str) -> Result<Validity> {
    let mut interrupts = Interrupts::catch()?;
    let login = options.login()?;
    let root = interrupts.unless(Root::connect(connect_string, login)).await?;
    let target = Target {
        connect_string: connect_string.into(),
        user: login.map(|(user, _)| user.into()),
        root: root.path(),
    };
    let mut plan = Plan { target: Some(target.clone()), ..options.plan(root.system())? };
    let mut output = Output::create(&options.common.out, "run", &plan, None)?;

    let outcome = async {
        interrupts.unless(root.create()).await?;
        let survey = interrupts.unless(Survey::take(connect_string, &root.path())).await?;
        plan.members = survey.addresses.len();
        plan.world.session_timeouts = vec![survey.session_timeout];
        output.notes = coverage(&plan, &survey);
        say(&format!("Testing {}, under {}", subject(&plan, &survey), root.path()));
        run_apart(&plan, &survey, &mut interrupts).await
    };
    let outcome = outcome.await;
    let removal = clean_up(&root, &target, &mut interrupts).await;

    let judged = outcome.and_then(|record| {
        let analysis = Analysis::new(&plan, &record);
        output.write(&record.events, &analysis)?;
        Ok(analysis.validity())
    });
    // A run that never came to a history leaves no empty folder.
    fs::remove_dir(&output.dir).ok();
    // This comes last, so that it is seen.
    if let Some(removal) = removal {
        say(&removal);
    }
    judged
}

/// Runs the workloads on another thread. All their connections are closed when this returns.
async fn run_apart(plan: &Plan, survey: &Survey, interrupts: &mut Interrupts) -> Result<Record> {
    let (go_on, stop) = oneshot::channel::<()>();
    let plan = plan.clone();
    let cluster = ExternalCluster::new(survey.addresses.clone());
    let mut thread = spawn_blocking(move || {
        block_on(1, async {
            tokio::select! {
                record = run_with_progress(&cluster, &plan) => Ok(record),
                _ = stop => bail!("interrupted"),
            }
        })
    });
    let ended = match interrupts.unless(async { Ok((&mut thread).await) }).await {
        Ok(ended) => ended,
        Err(_) => {
            drop(go_on);
            thread.await
        }
    };
    ended.context("the run failed")?
}

/// Removes the root if it may exist, and returns what to tell the user.
async fn clean_up(root: &Root, target: &Target, interrupts: &mut Interrupts) -> Option<String> {
    if !root.may_exist() {
        return None;
    }
    let path = root.path();
    say(&format!("Removing {path}"));
    Some(match interrupts.unless(root.remove()).await {
        Ok(()) => "The run's znodes have been removed.".into(),
        Err(error) => {
            let hosts = target.connect_string.split('/').next().unwrap_or_default();
            format!(
                "COULD NOT remove the run's znodes: {error:#}\nTo remove them:\n\
                 paddock --server {}{} delete --recursive {}",
                shell_word(hosts),
                target.login_option(),
                shell_word(&path)
            )
        }
    })
}

fn subject(plan: &Plan, survey: &Survey) -> String {
    format!("{} at {}", plan.system, list(&survey.addresses))
}

/// The paragraphs that say what the verdict covers, and what it does not.
fn coverage(plan: &Plan, survey: &Survey) -> Vec<String> {
    let mut notes = vec![
        format!(
            "This verdict covers what the workloads' clients saw of {}, with sessions of {}, under \
             faults on those clients alone: {}.",
            subject(plan, survey),
            length(survey.session_timeout),
            list(&plan.faults),
        ),
        "It does not cover crashes, partitions or disk faults of the servers, unless you caused \
         them during the run. It does not check how soon service returns or a silent session \
         expires, or that the servers hold the same state."
            .into(),
    ];
    if plan.system == System::ZooKeeper {
        notes.push(
            "On ZooKeeper it does not cover locks or other recipes, or the exact moment at which \
             a session expires."
                .into(),
        );
    }
    if !survey.left_out.is_empty() {
        notes.push(format!("It leaves out {}.", list(&survey.left_out)));
    }
    notes
}

/// Ctrl-C may have ended the reader of a pipe, and `eprintln!` would then panic before the removal.
fn say(line: &str) {
    writeln!(io::stderr(), "{line}").ok();
}
