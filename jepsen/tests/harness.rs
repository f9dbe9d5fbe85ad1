//! The harness, run as its users run it.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

/// The exit code, and all that was printed.
fn jepsen(dir: &Path, arguments: &str) -> Result<(i32, String)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_paddock-jepsen"));
    let output = command.args(arguments.split(' ')).current_dir(dir).output()?;
    Ok((
        output.status.code().unwrap_or(-1),
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

fn check(history: &str, options: &str) -> Result<(i32, String)> {
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("h.jsonl"), history)?;
    jepsen(dir.path(), &format!("check h.jsonl {options}"))
}

fn event(process: usize, kind: &str, f: &str, value: impl std::fmt::Display) -> String {
    format!("{{\"process\":{process},\"type\":\"{kind}\",\"f\":\"{f}\",\"value\":{value}}}\n")
}

/// Each file is called `model.story.verdict.jsonl`.
#[test]
fn each_small_history_gets_the_verdict_in_its_name() -> Result<()> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/histories");
    let names =
        fs::read_dir(&dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let names = names.collect::<Result<Vec<_>>>()?;
    assert!(!names.is_empty());
    for name in names {
        let [model, _, verdict, _] = Vec::from_iter(name.split('.'))[..] else { panic!("{name}") };
        let (code, output) = jepsen(&dir, &format!("check --model {model} {name}"))?;
        assert_eq!(
            ["valid", "invalid", "unknown"].get(code as usize),
            Some(&verdict),
            "{name}: {output}"
        );
    }
    Ok(())
}

#[test]
fn a_violation_deep_in_a_long_history_is_cut_down_to_its_own_lines() -> Result<()> {
    let mut history = String::new();
    for value in 0..1000 {
        let read = if value == 700 { value - 1 } else { value };
        let lines = [
            event(0, "invoke", "write", value),
            event(0, "ok", "write", value),
            event(1, "invoke", "read", "null"),
            event(1, "ok", "read", read),
        ];
        history.write_str(&lines.concat())?;
    }
    let (code, output) = check(&history, "--model register")?;
    assert!(
        code == 1
            && output.contains("line 2804; the register held 700")
            && output.lines().count() == 2,
        "{output}"
    );
    Ok(())
}

#[test]
fn a_search_that_runs_out_of_time_is_no_verdict() -> Result<()> {
    // No order of forty unfinished writes explains the read, but there are 2^40 sets to rule out.
    let mut history: String =
        (1..=40).map(|process| event(process, "invoke", "write", process)).collect();
    history += &[event(0, "invoke", "read", "null"), event(0, "ok", "read", 99)].concat();
    let (code, output) = check(&history, "--model register --timeout 200ms")?;
    assert!(
        code == 2 && output.contains("no verdict: the search took more than 200ms"),
        "{output}"
    );
    Ok(())
}

#[test]
fn a_history_is_read_however_it_was_saved_and_a_broken_one_names_its_line() -> Result<()> {
    let (invoke, ok) = (event(0, "invoke", "write", 1), event(0, "ok", "write", 1));
    assert_eq!(
        check(&format!("\u{feff}{invoke}\n{ok}").replace('\n', "\r\n"), "--model register")?.0,
        0
    );
    for (history, cause) in [
        (format!("{invoke}{{\"process\""), "line 2"),
        (format!("{invoke}{invoke}"), "line 2: process 0 has an operation open already"),
        (ok.clone(), "line 1: process 0 has not invoked \"write\""),
        (event(0, "invoke", "write", "\"one\"") + &ok, "line 1: bad value"),
        (event(0, "invoke", "append", 1), "a register has no \"append\""),
        (String::new(), "only 0 operations succeeded"),
    ] {
        let (code, output) = check(&history, "--model register")?;
        assert!(code == 2 && output.contains(cause), "{output}");
    }
    Ok(())
}

#[cfg(tokio_unstable)]
#[test]
fn a_seed_replays_exactly_and_another_does_not() -> Result<()> {
    let history = |seed: u64| {
        let dir = tempfile::tempdir()?;
        let (code, output) = jepsen(
            dir.path(),
            &format!(
                "sim --seed {seed} --time 6s --nodes 3 --workload set,rw-lock,watches --out . \
                 --fault kill-one,wipe-member,snapshot,delay,lose-replies"
            ),
        )?;
        assert_eq!(code, 0, "{output}");
        anyhow::Ok(fs::read_to_string(dir.path().join(format!("sim-{seed}/history.jsonl")))?)
    };
    let first = history(3)?;
    assert!(first.contains("nemesis") && first == history(3)? && first != history(4)?);
    Ok(())
}

#[cfg(tokio_unstable)]
#[test]
fn a_control_is_caught_and_its_printed_command_and_its_history_give_the_same_violation()
-> Result<()> {
    let dir = tempfile::tempdir()?;
    let (code, output) = jepsen(
        dir.path(),
        "sim --seed 1..=20 --jobs 1 --time 5s --nodes 3 --workload local-reads --fault delay,one-way --out .",
    )?;
    assert_eq!(code, 1, "{output}");
    let violation = output.lines().find(|line| line.contains("VIOLATION: no order")).unwrap();
    let replay = output.lines().find_map(|line| line.split_once("paddock-jepsen ")).unwrap().1;
    assert!(jepsen(dir.path(), replay)?.1.contains(violation));

    let run = fs::read_dir(dir.path())?
        .flatten()
        .find(|run| run.file_name() != "paddock-data")
        .unwrap()
        .path();
    assert!(jepsen(&run, "check --model local-reads history.jsonl")?.1.contains(violation));
    let report = fs::read_to_string(run.join("report.html"))?;
    assert!(report.contains("What went wrong in local-reads") && !report.contains("http"));
    Ok(())
}

#[cfg(tokio_unstable)]
#[test]
fn a_run_in_which_nothing_happened_is_no_verdict() -> Result<()> {
    let (code, output) = jepsen(tempfile::tempdir()?.path(), "sim --time 1ms --workload register")?;
    assert!(
        code == 2
            && output.contains("operations succeeded")
            && output.contains("no fault took effect"),
        "{output}"
    );
    Ok(())
}

#[cfg(not(tokio_unstable))]
#[test]
fn a_build_that_cannot_replay_refuses_and_names_the_flag() -> Result<()> {
    let (code, output) = jepsen(tempfile::tempdir()?.path(), "sim")?;
    assert!(code == 2 && output.contains("--cfg tokio_unstable"), "{output}");
    Ok(())
}

#[cfg(not(feature = "planted-bugs"))]
#[test]
fn a_normal_build_cannot_be_given_a_bug() -> Result<()> {
    let (code, output) = jepsen(tempfile::tempdir()?.path(), "sim --bug ack-before-sync")?;
    assert!(code == 2 && output.contains("--features planted-bugs"), "{output}");
    Ok(())
}

#[test]
fn real_processes_pass_while_they_are_killed() -> Result<()> {
    let arguments = "run --seed 1 --time 8s --pace 20ms --workload set,fair-lock --fault kill-one";
    let (code, output) = jepsen(tempfile::tempdir()?.path(), arguments)?;
    assert!(code == 0 && output.contains("digests           valid"), "{output}");
    Ok(())
}
