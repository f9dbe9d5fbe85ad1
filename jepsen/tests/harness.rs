//! Tests of the harness itself, which run its binary as a user would.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::tempdir;

const VALID: i32 = 0;
const VIOLATION: i32 = 1;
const NO_VERDICT: i32 = 2;

struct Output {
    exit_code: i32,
    /// Standard output, followed by standard error.
    text: String,
}

impl Output {
    #[track_caller]
    fn assert_exit(&self, exit_code: i32) -> &Self {
        assert_eq!(self.exit_code, exit_code, "{}", self.text);
        self
    }

    #[track_caller]
    fn assert_says(&self, words: &str) -> &Self {
        assert!(self.text.contains(words), "no {words:?} in:\n{}", self.text);
        self
    }
}

/// Runs the harness in `dir`. The arguments are separated by spaces.
fn jepsen(dir: &Path, arguments: &str) -> Result<Output> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_paddock-jepsen"));
    let output = command.args(arguments.split(' ')).current_dir(dir).output()?;
    Ok(Output {
        exit_code: output.status.code().context("the harness was killed")?,
        text: String::from_utf8([output.stdout, output.stderr].concat())?,
    })
}

fn check(history: &str, options: &str) -> Result<Output> {
    let dir = tempdir()?;
    fs::write(dir.path().join("history.jsonl"), history)?;
    jepsen(dir.path(), &format!("check history.jsonl {options}"))
}

/// One line of a history. `value` is JSON.
fn event(process: usize, event_type: &str, f: &str, value: impl Display) -> String {
    format!(r#"{{"process":{process},"type":"{event_type}","f":"{f}","value":{value}}}"#) + "\n"
}

/// The files in `tests/histories` are named `MODEL.STORY.VERDICT.jsonl`.
#[test]
fn each_small_history_gets_the_verdict_in_its_name() -> Result<()> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/histories");
    let files = fs::read_dir(&dir)?.collect::<Result<Vec<_>, _>>()?;
    assert!(!files.is_empty());
    for file in files {
        let name = file.file_name().to_string_lossy().into_owned();
        let parts: Vec<_> = name.split('.').collect();
        let (model, expected) = match parts[..] {
            [model, _, "valid", "jsonl"] => (model, VALID),
            [model, _, "invalid", "jsonl"] => (model, VIOLATION),
            [model, _, "unknown", "jsonl"] => (model, NO_VERDICT),
            _ => panic!("{name} is not named MODEL.STORY.VERDICT.jsonl"),
        };
        let output = jepsen(&dir, &format!("check --model {model} {name}"))?;
        assert_eq!(output.exit_code, expected, "{name}: {}", output.text);
    }
    Ok(())
}

#[test]
fn a_violation_deep_in_a_long_history_is_cut_down_to_its_own_lines() -> Result<()> {
    let mut history = String::new();
    for value in 0..1000 {
        let read = if value == 700 { value - 1 } else { value };
        history += &event(0, "invoke", "write", value);
        history += &event(0, "ok", "write", value);
        history += &event(1, "invoke", "read", "null");
        history += &event(1, "ok", "read", read);
    }
    let output = check(&history, "--model register")?;
    output.assert_exit(VIOLATION).assert_says("process 1 found 699, though the register had");
    let evidence: Vec<_> = output.text.lines().skip(1).map(str::trim).collect();
    assert_eq!(
        evidence,
        [
            "lines 2797-2798: Process 0 wrote 699.",
            "lines 2801-2802: Process 0 wrote 700.",
            "lines 2803-2804: Process 1 read 699."
        ]
    );
    Ok(())
}

#[test]
fn a_search_that_runs_out_of_time_gives_no_verdict() -> Result<()> {
    // No order of forty open writes explains the read, but there are 2^40 subsets of them to rule
    // out.
    let mut history = String::new();
    for process in 1..=40 {
        history += &event(process, "invoke", "write", process);
    }
    history += &event(0, "invoke", "read", "null");
    history += &event(0, "ok", "read", 99);
    check(&history, "--model register --timeout 200ms")?
        .assert_exit(NO_VERDICT)
        .assert_says("no verdict: the search took more than 200ms");
    Ok(())
}

#[test]
fn a_history_may_have_a_byte_order_mark_blank_lines_and_crlf() -> Result<()> {
    let invoke = event(0, "invoke", "write", 1);
    let ok = event(0, "ok", "write", 1);
    let history = format!("\u{feff}{invoke}\n{ok}").replace('\n', "\r\n");
    check(&history, "--model register")?.assert_exit(VALID);
    Ok(())
}

#[test]
fn a_malformed_or_empty_history_gives_no_verdict_and_says_why() -> Result<()> {
    let invoke = event(0, "invoke", "write", 1);
    let ok = event(0, "ok", "write", 1);
    for (history, cause) in [
        (format!("{invoke}{{\"process\""), "line 2"),
        (format!("{invoke}{invoke}"), "line 2: process 0 has an operation open already"),
        (ok.clone(), "line 1: process 0 has not invoked \"write\""),
        (event(0, "invoke", "write", "\"one\"") + &ok, "line 1: bad value"),
        (event(0, "invoke", "append", 1), "a register has no \"append\""),
        (String::new(), "only 0 operations succeeded"),
    ] {
        check(&history, "--model register")?.assert_exit(NO_VERDICT).assert_says(cause);
    }
    Ok(())
}

#[test]
fn a_seed_replays_exactly_and_another_differs() -> Result<()> {
    let history = |seed: u64| -> Result<String> {
        let dir = tempdir()?;
        let arguments = format!(
            "sim --seed {seed} --time 6s --nodes 3 --workload set,rw-lock,watches --out . \
             --fault kill-one,wipe-member,snapshot,delay,lose-replies"
        );
        jepsen(dir.path(), &arguments)?.assert_exit(VALID);
        Ok(fs::read_to_string(dir.path().join(format!("sim-{seed}/history.jsonl")))?)
    };
    let first = history(3)?;
    assert!(first.contains("nemesis"), "the run had no faults");
    assert!(first == history(3)?, "the same seed gave another history");
    assert!(first != history(4)?, "another seed gave the same history");
    Ok(())
}

#[test]
fn a_control_is_caught_and_its_printed_command_and_its_history_give_the_same_violation()
-> Result<()> {
    let dir = tempdir()?;
    let output = jepsen(
        dir.path(),
        "sim --seed 1..=20 --jobs 1 --time 5s --nodes 3 --workload local-reads \
         --fault delay,one-way --shrink 4 --out found",
    )?;
    output.assert_exit(VIOLATION).assert_says("shrank the failure").assert_says(" --only ");
    let violation = output.text.lines().find(|line| line.contains("VIOLATION: ")).unwrap();

    let (_program, replay_arguments) =
        output.text.lines().find_map(|line| line.split_once("paddock-jepsen ")).unwrap();
    jepsen(dir.path(), replay_arguments)?.assert_says(violation);

    let run_dir = fs::read_dir(dir.path().join("found"))?.next().unwrap()?.path();
    jepsen(&run_dir, "check --model local-reads history.jsonl")?.assert_says(violation);

    let report = fs::read_to_string(run_dir.join("report.html"))?;
    assert!(report.contains("What went wrong in local-reads"));
    assert!(report.contains("To replay this run exactly"));
    assert!(!report.contains("http"), "the report is not self-contained");
    Ok(())
}

/// A shrunk run would not do, since its failure may need no fault.
#[test]
fn a_report_names_its_faults_in_words_and_its_members_by_their_ids() -> Result<()> {
    let dir = tempdir()?;
    let arguments = "sim --time 15s --pace 500ms --nodes 3 --workload set --fault one-way --out .";
    jepsen(dir.path(), arguments)?.assert_exit(VALID);
    let report = fs::read_to_string(dir.path().join("sim-1/report.html"))?;
    assert!(report.contains("the traffic ") && !report.contains("server 0"));
    Ok(())
}

#[test]
fn a_fault_stays_the_same_when_the_others_are_left_out() -> Result<()> {
    let faults = |options: &str| -> Result<Vec<serde_json::Value>> {
        let dir = tempdir()?;
        let arguments = "sim --time 30s --pace 500ms --nodes 1 --workload set --out . \
                         --fault clock-jump";
        jepsen(dir.path(), &format!("{arguments}{options}"))?;
        let history = fs::read_to_string(dir.path().join("sim-1/history.jsonl"))?;
        let lines =
            history.lines().filter(|line| line.contains("nemesis") && line.contains("invoke"));
        Ok(lines.map(serde_json::from_str).collect::<Result<_, _>>()?)
    };
    let all = faults("")?;
    let second =
        all.iter().find(|fault| fault["key"] == 2).context("the run had no second fault")?;
    let only = faults(&format!(" --only {}:2", second["f"].as_str().unwrap()))?;
    // The state at which a fault is aimed is not drawn, and depends on the run so far.
    let drawn = |fault: &serde_json::Value| {
        fault["value"].as_str().unwrap().split(", aimed at").next().map(String::from)
    };
    assert_eq!(Vec::from_iter(only.iter().map(drawn)), [drawn(second)]);
    Ok(())
}

#[test]
fn a_cluster_of_two_builds_outlasts_an_operator_and_is_restored() -> Result<()> {
    let arguments = "sim --seed 4 --time 5s --pace 200ms --nodes 3 --workload restore \
                     --fault operator,change-build";
    jepsen(tempdir()?.path(), arguments)?.assert_exit(VALID).assert_says("versions");
    Ok(())
}

#[test]
fn one_seed_shows_its_world_and_a_range_that_misses_a_rare_state_gives_no_verdict() -> Result<()> {
    let dir = tempdir()?;
    let sim = "sim --time 4s --pace 200ms --nodes 1 --workload set --fault kill-one --seed";
    jepsen(dir.path(), &format!("{sim} 1"))?.assert_exit(VALID).assert_says("session timeouts");
    // A single member is never sent a snapshot.
    jepsen(dir.path(), &format!("{sim} 1..=2 --require-reach"))?
        .assert_exit(NO_VERDICT)
        .assert_says(" 0 install-begun")
        .assert_says(" 2 version-raised")
        .assert_says("because no seed entered");
    Ok(())
}

#[test]
fn a_run_in_which_nothing_happened_gives_no_verdict() -> Result<()> {
    jepsen(tempdir()?.path(), "sim --time 1ms --workload register")?
        .assert_exit(NO_VERDICT)
        .assert_says("operations succeeded")
        .assert_says("no fault took effect");
    Ok(())
}

#[test]
fn slow_disks_and_far_links_last_until_service_is_back_and_the_wait_is_shown() -> Result<()> {
    let dir = tempdir()?;
    let arguments = "sim --seed 2 --time 10s --pace 200ms --nodes 3 --workload set --out . \
                     --fault slow-disks,far-links,kill-all";
    let wait = "The longest wait for service was";
    jepsen(dir.path(), arguments)?.assert_exit(VALID).assert_says(wait);

    let run_dir = dir.path().join("sim-2");
    assert!(fs::read_to_string(run_dir.join("report.html"))?.contains(wait));
    let history = fs::read_to_string(run_dir.join("history.jsonl"))?;
    assert!(history.contains(r#""f":"slow-disks""#) && history.contains(r#""f":"far-links""#));
    jepsen(&run_dir, "check --model service history.jsonl")?.assert_exit(VALID);
    Ok(())
}

#[cfg(not(feature = "planted-bugs"))]
#[test]
fn a_normal_build_cannot_be_given_a_bug() -> Result<()> {
    jepsen(tempdir()?.path(), "sim --bug ack-before-sync")?
        .assert_exit(NO_VERDICT)
        .assert_says("--features planted-bugs");
    Ok(())
}

#[test]
fn real_processes_pass_while_they_are_killed() -> Result<()> {
    let arguments =
        "run --seed 1 --time 8s --pace 20ms --workload set,fair-lock --fault kill-one --threads 2";
    jepsen(tempdir()?.path(), arguments)?.assert_exit(VALID).assert_says("digests           valid");
    Ok(())
}
