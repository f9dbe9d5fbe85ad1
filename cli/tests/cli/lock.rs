//! `paddock lock`, `locks` and `unlock`.

use std::os::unix::process::ExitStatusExt;

use paddock_client::{Client, CreateMode};
use paddock_server::LocalCluster;
use serde_json::Value;
use tokio::process::Command;

use crate::support::*;

/// It ignores SIGTERM, and so does the grandchild that it starts. Both keep the output open.
const STUBBORN: &str = "trap '' TERM; sleep 600 & echo started $$ $!; wait";

fn lock(hosts: &str, options: &str, script: &str) -> Command {
    let mut command = paddock(&["lock", "--server", hosts]);
    command.args(options.split(' ')).args(["--", "sh", "-c", script]);
    command
}

async fn hold(hosts: &str, options: &str, script: &str) -> Result<(Running, String)> {
    let mut holder = Running::start(&mut lock(hosts, options, script))?;
    let rest = holder.line_after("started").await?;
    Ok((holder, rest))
}

/// Whether any of the processes can still run. One that nobody has reaped yet cannot.
async fn is_any_running(pids: &str) -> Result<bool> {
    let states =
        finish(Command::new("ps").args(["-o", "stat=", "-p", &pids.replace(' ', ",")]), b"")
            .await?
            .stdout;
    Ok(String::from_utf8(states)?.lines().any(|state| !state.trim().starts_with('Z')))
}

#[tokio::test]
async fn the_command_gets_its_input_and_a_rising_token_and_gives_its_exit_code() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let mut tokens = Vec::new();
    for options in ["/a", "/b --unfair", "/a --shared", "/c --permits 2"] {
        let finished =
            finish(&mut lock(&hosts, options, "cat; echo $PADDOCK_FENCING_TOKEN"), b"1").await?;
        tokens.push(finished.text().trim().parse::<u64>()?);
    }
    assert!(tokens.is_sorted_by(|a, b| a < b));
    finish(&mut lock(&hosts, "/a", "exit 7"), b"").await?.assert_failed(7, "");
    finish(&mut lock(&hosts, "/a", "kill -USR1 $$"), b"")
        .await?
        .assert_failed(128 + Signal::SIGUSR1 as i32, "");
    finish(&mut lock(&hosts, "a", "true"), b"")
        .await?
        .assert_failed(125, "must start with a slash");
    let missing =
        finish(&mut paddock(&["lock", "--server", &hosts, "/a", "--", "no-such-program"]), b"")
            .await?;
    missing.assert_failed(127, "cannot run \"no-such-program\"");
    assert_eq!(cluster.server(1)?.status().sessions, 0);
    Ok(())
}

#[tokio::test]
async fn each_kind_admits_whom_it_should() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    for (held, second, code) in [
        ("/a", "/a --wait 0", 124),
        ("/b --unfair", "/b --unfair --wait 200ms", 124),
        ("/c --shared", "/c --shared --wait 0", 0),
        ("/d --shared", "/d --wait 0", 124),
        ("/e --permits 2", "/e --permits 2 --wait 0", 0),
        ("/f --permits 2", "/f --permits 3", 125),
        ("/g", "/g --unfair", 125),
    ] {
        let _holder = hold(&hosts, held, STUBBORN).await?;
        assert_eq!(
            finish(&mut lock(&hosts, second, "true"), b"").await?.code,
            Some(code),
            "{second}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn on_a_cut_link_the_whole_group_is_gone_before_the_next_grant() -> Result<()> {
    let cluster = LocalCluster::start(3).await?;
    let (link, next) = (cluster.link().await?, Client::connect(&cluster.connect_string()).await?);
    let (mut holder, pids) =
        hold(&link.connect_string(), "/lock --session-timeout 4s --timeout 1s", STUBBORN).await?;
    assert!(is_any_running(&pids).await?);
    link.cut();
    let _guard = soon(next.fair_lock("/lock").lock()).await??;
    assert!(!is_any_running(&pids).await?);
    assert_eq!(holder.wait().await?.code(), Some(123));
    Ok(())
}

#[tokio::test]
async fn a_hold_limit_asks_the_command_to_stop_first() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let polite = "trap 'echo tidying up; exit' TERM; sleep 600 & wait";
    let finished =
        finish(&mut lock(&cluster.connect_string(), "/lock --hold-limit 1s", polite), b"").await?;
    finished.assert_failed(123, "the hold limit passed");
    assert_eq!(finished.stdout, b"tidying up\n");
    Ok(())
}

#[tokio::test]
async fn signals_reach_the_command_and_nothing_outlives_the_wrapper() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let obedient = "trap '' TERM; sleep 600 & trap 'echo got it; exit 9' TERM; echo started; wait";
    let (mut holder, _) = hold(&hosts, "/a", obedient).await?;

    let (mut waiter, observer) =
        (Running::start(&mut lock(&hosts, "/a", "echo ran"))?, Client::connect(&hosts).await?);
    soon(async { while observer.contenders("/a").await.unwrap().len() < 2 {} }).await?;
    waiter.signal(Signal::SIGINT)?;
    assert_eq!(
        (waiter.wait().await?.signal(), waiter.rest().await?),
        (Some(Signal::SIGINT as i32), vec![])
    );

    holder.signal(Signal::SIGTERM)?;
    assert_eq!(
        (holder.wait().await?.code(), holder.rest().await?),
        (Some(9), vec!["got it".into()])
    );
    assert_eq!(observer.contenders("/a").await?, []);

    let (mut holder, pids) = hold(&hosts, "/b", STUBBORN).await?;
    holder.signal(Signal::SIGKILL)?;
    holder.rest().await?;
    soon(async { while is_any_running(&pids).await.unwrap() {} }).await
}

#[tokio::test]
async fn an_operator_sees_the_holder_and_takes_its_lock_away() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let run =
        async |line: &str| finish(paddock(&["--server", &hosts]).args(line.split(' ')), b"").await;
    let script = "echo started $PADDOCK_FENCING_TOKEN; exec sleep 600";
    let (mut holder, token) = hold(&hosts, "/jobs/nightly --label back\u{1b}[2Jup", script).await?;

    let listing = run("locks").await?;
    assert!(
        listing.text().starts_with("/jobs/nightly\n  holds")
            && listing.text().ends_with(" back\\u{1b}[2Jup\n")
    );
    let listing: Value = serde_json::from_str(run("locks /jobs --json").await?.text())?;
    assert_eq!(listing["/jobs/nightly"][0]["token"].to_string(), token);

    run("unlock /jobs/nightly --token 1").await?.assert_failed(1, "has no such holder");
    assert!(
        run("unlock /jobs/nightly").await?.text().starts_with(&format!("released token {token}"))
    );
    assert_eq!(holder.wait().await?.code(), Some(123));
    run("unlock /jobs/nightly").await?.assert_failed(1, "has no holder");
    Ok(())
}

#[tokio::test]
async fn a_command_in_a_group_of_its_own_is_killed_before_a_stopped_wrappers_lock_passes_on()
-> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    // `timeout` moves itself to a new process group.
    let script = "exec timeout 600 sh -c 'echo started $PPID $$; exec sleep 600'";
    let (mut holder, pids) = hold(&hosts, "/lock --session-timeout 4s", script).await?;
    holder.signal(Signal::SIGSTOP)?;
    let _guard = soon(Client::connect(&hosts).await?.fair_lock("/lock").lock()).await??;
    assert!(!is_any_running(&pids).await?);
    holder.signal(Signal::SIGCONT)?;
    assert_eq!(holder.wait().await?.code(), Some(123));
    Ok(())
}

#[tokio::test]
async fn a_command_is_killed_even_if_its_wrapper_is_stopped_the_moment_that_it_starts() -> Result<()>
{
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let script = "kill -STOP $PPID; echo started $$; exec sleep 600";
    let (mut holder, pids) = hold(&hosts, "/lock --session-timeout 2s", script).await?;
    let _guard = soon(Client::connect(&hosts).await?.fair_lock("/lock").lock()).await??;
    let is_running = is_any_running(&pids).await?;
    holder.signal(Signal::SIGCONT)?;
    holder.wait().await?;
    assert!(!is_running);
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn under_nohup_a_hang_up_is_ignored() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let script = "kill -HUP $PPID $$; echo alive";
    let arguments =
        [BINARY, "lock", "--server", &cluster.connect_string(), "/lock", "--", "sh", "-c", script];
    assert_eq!(finish(Command::new("nohup").args(arguments), b"").await?.text(), "alive\n");
    Ok(())
}

#[tokio::test]
async fn unlock_leaves_a_node_that_is_no_locks() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let client = Client::connect(&cluster.connect_string()).await?;
    for (parent, mode) in
        [("/jobs", CreateMode::Sequential), ("/workers", CreateMode::EphemeralSequential)]
    {
        client.create(&format!("{parent}/n-"), "", mode.with_parents()).await?;
        let finished =
            finish(&mut paddock(&["unlock", parent, "--server", &cluster.connect_string()]), b"")
                .await?;
        finished.assert_failed(1, "is no lock's node");
        assert_eq!(client.children(parent).await?.len(), 1);
    }
    Ok(())
}
