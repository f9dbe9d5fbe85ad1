//! `paddock lock`, `paddock locks` and `paddock unlock`.
//!
//! "The wrapper" is the `paddock lock` process, and "the command" is the program that it runs.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode};
use paddock_server::LocalCluster;
use paddock_testkit::until;
use tokio::process::Command;

use crate::support::*;

// The wrapper's own exit codes.
const LOST: i32 = 123;
const TIMED_OUT: i32 = 124;
const FAILED: i32 = 125;
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// A script that ignores SIGTERM, as does the child that it starts. It prints both process ids.
const STUBBORN: &str = "trap '' TERM; sleep 600 & echo started $$ $!; wait";

/// `paddock lock`, with a shell script as its command.
fn lock(hosts: &str, options: &str, script: &str) -> Command {
    let mut command = paddock(&format!("lock --server {hosts} {options}"));
    command.args(["--", "sh", "-c", script]);
    command
}

/// A wrapper that holds its lock.
struct Holder {
    wrapper: Process,
    /// What the script printed after the word "started".
    printed: String,
}

async fn hold(hosts: &str, options: &str, script: &str) -> Result<Holder> {
    let mut wrapper = spawn(&mut lock(hosts, options, script))?;
    let printed = wrapper.line_after("started").await?;
    Ok(Holder { wrapper, printed })
}

/// Whether any of these processes, whose ids have spaces between them, can still run. A zombie
/// cannot.
async fn is_any_running(pids: &str) -> Result<bool> {
    let listing = run(command("ps").args(["-o", "stat=", "-p", &pids.replace(' ', ",")])).await?;
    Ok(String::from_utf8(listing.stdout)?.lines().any(|state| !state.trim().starts_with('Z')))
}

#[tokio::test]
async fn the_command_gets_the_input_and_a_rising_fencing_token() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let mut last_token = 0;
    for options in ["/a", "/b --unfair", "/a --shared", "/c --permits 2"] {
        let mut wrapper =
            lock(&cluster.connect_string(), options, "cat; echo $PADDOCK_FENCING_TOKEN");
        let finished = run_with_input(&mut wrapper, b"token ").await?;
        let token: u64 = finished.text().strip_prefix("token ").unwrap().trim().parse()?;
        assert!(token > last_token);
        last_token = token;
    }
    assert_eq!(cluster.server(1)?.status().sessions, 0);
    Ok(())
}

#[tokio::test]
async fn the_exit_code_is_the_commands_or_says_why_it_did_not_run() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    run(&mut lock(&hosts, "/a", "exit 7")).await?.assert_failed(7, "");
    let killed = run(&mut lock(&hosts, "/a", "kill -USR1 $$")).await?;
    killed.assert_failed(128 + Signal::SIGUSR1 as i32, "");

    run(&mut lock(&hosts, "a", "true")).await?.assert_failed(FAILED, "must start with a slash");
    let missing = run_at(&hosts, "lock /a -- no-such-program").await?;
    missing.assert_failed(NOT_FOUND, "cannot run \"no-such-program\"");
    assert_eq!(cluster.server(1)?.status().sessions, 0);
    Ok(())
}

#[tokio::test]
async fn the_path_is_searched_for_a_file_that_can_be_run() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let folder = tempfile::tempdir()?;
    for (name, mode) in [("true", 0o644), ("forbidden", 0o644), ("no-format", 0o755)] {
        fs::write(folder.path().join(name), "exit 9")?;
        fs::set_permissions(folder.path().join(name), Permissions::from_mode(mode))?;
    }
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH")?);
    for (program, code, message) in [
        ("true", 0, ""),
        ("forbidden", NOT_EXECUTABLE, "cannot run \"forbidden\": Permission denied"),
        ("no-format", NOT_EXECUTABLE, "cannot run \"no-format\": Exec format error"),
        ("./true", NOT_FOUND, "cannot run \"./true\": No such file"),
        ("", NOT_FOUND, "cannot run \"\": No such file"),
    ] {
        let mut wrapper = paddock(&format!("lock --server {} /a --", cluster.connect_string()));
        run(wrapper.arg(program).env("PATH", &path)).await?.assert_failed(code, message);
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_command_inherits_what_it_would_without_a_wrapper() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let not_utf8 = OsStr::from_bytes(b"\xff");
    // `yes` complains of a broken pipe if SIGPIPE is ignored.
    let script = r#"echo "$@" "$ODD"; ls /proc/self/fd; { yes | true; } 2>&1"#;
    let mut outputs = Vec::new();
    for mut command in [shell(script), lock(&cluster.connect_string(), "/a", script)] {
        command.args(["sh", "--", "--help", ""]).arg(not_utf8).env("ODD", not_utf8);
        let finished = run(&mut command).await?;
        finished.assert_succeeded();
        outputs.push(finished.stdout.escape_ascii().to_string());
    }
    assert_eq!(outputs[0], outputs[1]);
    Ok(())
}

#[tokio::test]
async fn a_second_wrapper_gets_in_only_where_the_kind_of_lock_allows() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    for (first, second, code) in [
        ("/a", "/a --wait 0", TIMED_OUT),
        ("/b --unfair", "/b --unfair --wait 200ms", TIMED_OUT),
        ("/c --shared", "/c --shared --wait 0", 0),
        ("/d --shared", "/d --wait 0", TIMED_OUT),
        ("/e --permits 2", "/e --permits 2 --wait 0", 0),
        ("/f --permits 2", "/f --permits 3", FAILED),
        ("/g", "/g --unfair", FAILED),
    ] {
        let _holder = hold(&hosts, first, STUBBORN).await?;
        assert_eq!(run(&mut lock(&hosts, second, "true")).await?.code, Some(code), "{second}");
    }
    Ok(())
}

#[tokio::test]
async fn on_a_cut_link_the_commands_whole_group_is_gone_before_the_next_grant() -> Result<()> {
    let cluster = LocalCluster::start(3).await?;
    let next = Client::connect(&cluster.connect_string()).await?;
    let link = cluster.link().await?;
    let options = "/lock --session-timeout 4s --timeout 1s";
    let Holder { mut wrapper, printed: pids } =
        hold(&link.connect_string(), options, STUBBORN).await?;
    assert!(is_any_running(&pids).await?);

    link.cut();
    let _guard = soon(next.fair_lock("/lock").lock()).await?;
    assert!(!is_any_running(&pids).await?);
    assert_eq!(wrapper.wait().await?.code(), Some(LOST));
    Ok(())
}

#[tokio::test]
async fn a_hold_limit_asks_the_command_to_stop_first() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let polite = "trap 'echo tidying up; exit' TERM; sleep 600 & wait";
    let finished =
        run(&mut lock(&cluster.connect_string(), "/lock --hold-limit 1s", polite)).await?;
    finished.assert_failed(LOST, "the hold limit passed");
    assert_eq!(finished.stdout, b"tidying up\n");
    Ok(())
}

#[tokio::test]
async fn a_waiting_wrapper_dies_of_ctrl_c_without_running_its_command() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let client = Client::connect(&cluster.connect_string()).await?;
    let _guard = client.fair_lock("/a").lock().await?;
    let mut waiter = spawn(&mut lock(&cluster.connect_string(), "/a", "echo ran"))?;
    until(async || client.contenders("/a").await.unwrap().len() == 2).await;

    waiter.signal(Signal::SIGINT)?;
    assert_eq!(waiter.wait().await?.signal(), Some(Signal::SIGINT as i32));
    assert!(waiter.remaining_lines().await?.is_empty());
    assert_eq!(client.contenders("/a").await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn signals_reach_the_command_and_nothing_outlives_the_wrapper() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let client = Client::connect(&cluster.connect_string()).await?;
    for name in ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2"] {
        // The script obeys the signal, but leaves a child behind that ignores it.
        let script = format!(
            "trap '' {name}; sleep 600 & trap 'echo got it; exit 9' {name}; echo started; wait"
        );
        let mut wrapper = hold(&cluster.connect_string(), "/a", &script).await?.wrapper;

        wrapper.signal(format!("SIG{name}").parse()?)?;
        assert_eq!(wrapper.wait().await?.code(), Some(9), "{name}");
        // The child shares the output, so the output ends only once the child is gone.
        assert_eq!(wrapper.remaining_lines().await?, ["got it"]);
        assert_eq!(client.contenders("/a").await?, []);
    }
    Ok(())
}

#[tokio::test]
async fn the_command_does_not_outlive_a_wrapper_that_is_killed() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let Holder { wrapper, printed: pids } = hold(&cluster.connect_string(), "/a", STUBBORN).await?;
    wrapper.signal(Signal::SIGKILL)?;
    until(async || !is_any_running(&pids).await.unwrap()).await;
    Ok(())
}

#[tokio::test]
async fn a_command_in_a_group_of_its_own_is_killed_before_a_stopped_wrappers_lock_passes_on()
-> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    // `timeout` moves itself to a new process group.
    let script = "exec timeout 600 sh -c 'echo started $PPID $$; exec sleep 600'";
    let Holder { mut wrapper, printed: pids } =
        hold(&hosts, "/lock --session-timeout 4s", script).await?;

    wrapper.signal(Signal::SIGSTOP)?;
    let _guard = soon(Client::connect(&hosts).await?.fair_lock("/lock").lock()).await?;
    assert!(!is_any_running(&pids).await?);
    wrapper.signal(Signal::SIGCONT)?;
    assert_eq!(wrapper.wait().await?.code(), Some(LOST));
    Ok(())
}

#[tokio::test]
async fn a_command_is_killed_even_if_its_wrapper_is_stopped_the_moment_that_it_starts() -> Result<()>
{
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let script = "kill -STOP $PPID; echo started $$; exec sleep 600";
    let Holder { mut wrapper, printed: pid } =
        hold(&hosts, "/lock --session-timeout 2s", script).await?;

    let _guard = soon(Client::connect(&hosts).await?.fair_lock("/lock").lock()).await?;
    let was_running = is_any_running(&pid).await?;
    // The wrapper is woken before the check, so that it cleans up even if the check fails.
    wrapper.signal(Signal::SIGCONT)?;
    wrapper.wait().await?;
    assert!(!was_running);
    Ok(())
}

/// The watchdog can find a command that has left its process group only by the command's id, so it
/// must have that id before the command runs.
#[tokio::test]
async fn a_command_that_leaves_its_group_is_killed_even_if_its_wrapper_is_stopped_at_once()
-> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let client = Client::connect(&hosts).await?;
    let script = "kill -STOP $PPID; exec timeout 600 sh -c 'echo started $PPID $$; exec sleep 600'";

    // A wrapper that sent the id too late would not always lose the race, so several try.
    let attempts = (0..8).map(async |attempt| {
        let path = format!("/{attempt}");
        let Holder { mut wrapper, printed: pids } =
            hold(&hosts, &format!("{path} --session-timeout 2s"), script).await?;
        let _guard = soon(client.fair_lock(&path).lock()).await?;
        let outlived_its_lock = is_any_running(&pids).await?;
        wrapper.signal(Signal::SIGCONT)?;
        wrapper.wait().await?;
        anyhow::Ok(outlived_its_lock)
    });
    assert_eq!(try_join_all(attempts).await?, [false; 8]);
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn under_nohup_both_wrapper_and_command_ignore_a_hang_up() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let mut nohup = command("nohup");
    nohup.args([BINARY, "lock", "--server", &cluster.connect_string(), "/lock"]);
    nohup.args(["--", "sh", "-c", "kill -HUP $PPID $$; echo alive"]);
    assert_eq!(run(&mut nohup).await?.text(), "alive\n");
    Ok(())
}

#[tokio::test]
async fn an_operator_sees_the_holder_and_takes_its_lock_away() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let script = "echo started $PADDOCK_FENCING_TOKEN; exec sleep 600";
    let Holder { mut wrapper, printed: token } =
        hold(&hosts, "/jobs/nightly --label back\u{1b}[2Jup", script).await?;

    // The escape code in the label does not reach the operator's terminal.
    let listing = run_at(&hosts, "locks").await?;
    assert!(listing.text().starts_with("/jobs/nightly\n  holds"));
    assert!(listing.text().ends_with(" back\\u{1b}[2Jup\n"));
    let listing = run_at(&hosts, "locks /jobs --json").await?.json();
    assert_eq!(listing["/jobs/nightly"][0]["token"].to_string(), token);

    run_at(&hosts, "unlock /jobs/nightly --token 1").await?.assert_failed(1, "has no such holder");
    let unlocked = run_at(&hosts, "unlock /jobs/nightly").await?;
    assert!(unlocked.text().starts_with(&format!("released token {token}")));
    assert_eq!(wrapper.wait().await?.code(), Some(LOST));
    run_at(&hosts, "unlock /jobs/nightly").await?.assert_failed(1, "has no holder");
    Ok(())
}

#[tokio::test]
async fn unlock_leaves_a_znode_that_belongs_to_no_lock() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let client = Client::connect(&hosts).await?;
    for (parent, mode) in
        [("/jobs", CreateMode::Sequential), ("/workers", CreateMode::EphemeralSequential)]
    {
        client.create(&format!("{parent}/n-"), "", mode.with_parents()).await?;
        run_at(&hosts, &format!("unlock {parent}")).await?.assert_failed(1, "is no lock's node");
        assert_eq!(client.children(parent).await?.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn the_listing_gives_kinds_and_waiters_and_suspects_a_ring_of_sessions() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let one = Client::builder().label("one").connect(&hosts).await?;
    let two = Client::builder().label("two").connect(&hosts).await?;
    let _held = (one.fair_lock("/a").lock().await?, two.unfair_lock("/b").lock().await?);
    let _waiters = [one.unfair_lock("/b"), two.fair_lock("/a")]
        .map(|lock| tokio::spawn(async move { lock.lock().await }));

    let ring = "\n  one waits for /b, which two holds\n  two waits for /a, which one holds\n";
    until(async || run_at(&hosts, "locks").await.unwrap().text().ends_with(ring)).await;
    let listing = run_at(&hosts, "locks --json").await?.json();
    let [holder, waiter] = [0, 1].map(|place| &listing["/b"][place]);
    assert_eq!((&holder["kind"], &waiter["label"]), (&"unfair".into(), &"one".into()));
    assert!(holder["held_since"].is_string() && waiter["held_since"].is_null());
    assert!(waiter["suspected_deadlock"] == true && holder["suspected_deadlock"] == false);
    Ok(())
}

#[tokio::test]
async fn a_wait_behind_a_znode_that_belongs_to_no_lock_is_explained() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let client = Client::connect(&hosts).await?;
    let _held = client.fair_lock("/z/0000000000").lock().await?;
    let cause = "\"/z/0000000000\" is no lock's node, but its name ends in ten digits";

    let lock = client.fair_lock("/z");
    let _waiter = tokio::spawn(async move { lock.lock().await });
    until(async || run_at(&hosts, "locks").await.unwrap().text().contains(cause)).await;
    run_at(&hosts, "lock /z --wait 3s -- true").await?.assert_failed(124, cause);
    Ok(())
}
