//! Tests of `run --server`, against clusters that the tests run on loopback.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use paddock_client::{Acl, Client, CreateMode, Identity, Permissions};
use paddock_server::LocalCluster;
use paddock_testkit::{Ensemble, Process, ReservedPort, until, words, zookeeper};
use tempfile::{TempDir, tempdir};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};

const VALID: i32 = 0;
const NO_VERDICT: i32 = 2;

struct Run {
    child: Child,
    progress: BufReader<ChildStderr>,
    text: String,
    _dir: TempDir,
}

impl Run {
    /// The options are separated by spaces.
    fn start(hosts: &str, options: &str) -> Result<Self> {
        let dir = tempdir()?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_paddock-jepsen"));
        command.args(["run", "--server", hosts]).args(options.split_whitespace());
        command.env_clear().current_dir(&dir).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        let progress = BufReader::new(child.stderr.take().context("it is piped")?);
        Ok(Self { child, progress, text: String::new(), _dir: dir })
    }

    async fn wait_for(&mut self, words: &str) -> Result<()> {
        while !self.text.contains(words) {
            assert!(self.progress.read_line(&mut self.text).await? > 0, "{}", self.text);
        }
        Ok(())
    }

    fn interrupt(&self) -> Result<()> {
        let id = self.child.id().context("the run has ended")?;
        Ok(kill(Pid::from_raw(id.try_into()?), Signal::SIGINT)?)
    }

    /// Waits for the end, and returns all that the run has printed.
    async fn ends(mut self, exit_code: i32, phrases: &[&str]) -> Result<String> {
        let rest = self.progress.read_to_string(&mut self.text);
        let (_, output) = tokio::try_join!(rest, self.child.wait_with_output())?;
        let text = self.text + &String::from_utf8(output.stdout)?;
        assert_eq!(output.status.code(), Some(exit_code), "{text}");
        for phrase in phrases {
            assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
        }
        Ok(text)
    }
}

/// Makes `/` read-only, and a znode `/app` to which only the returned client may write.
async fn lock_down(hosts: &str) -> Result<Client> {
    let owner = Client::builder().digest("ann", "secret").connect(hosts).await?;
    let acl = vec![Acl { permissions: Permissions::ALL, identity: Identity::new("auth", "") }];
    owner.create("/app", "mine", CreateMode::Persistent.with_acl(acl)).await?;
    owner.set_acl("/", vec![Acl::anyone(Permissions::READ)], None).await?;
    Ok(owner)
}

/// A write outside the run's own znode would be refused, and so leave its workload no verdict.
#[tokio::test]
async fn every_workload_passes_in_a_chroot_with_a_login_a_dead_host_and_another_timeout()
-> Result<()> {
    let timeout = Duration::from_millis(1500);
    let builder = LocalCluster::builder(1);
    let cluster = builder
        .configure(move |_, config| config.session_timeouts(timeout..=timeout))
        .start()
        .await?;
    let owner = lock_down(&cluster.connect_string()).await?;
    let before = owner.descendants("/", |_| {}).await?;

    let dead = ReservedPort::new()?;
    let by_name = cluster.connect_string().replace("127.0.0.1", "localhost");
    let hosts = format!("{},{by_name}/app", dead.address());
    let left_out = format!("It leaves out {}", dead.address());
    let text = Run::start(&hosts, "--auth ann:secret --seed 1 --time 3s")?
        .ends(VALID, &["Paddock at", "sessions of 1.5 s", &left_out, "have been removed"])
        .await?;
    assert!(!text.contains("secret"));
    assert_eq!(owner.descendants("/", |_| {}).await?, before);
    Ok(())
}

#[tokio::test]
async fn a_run_that_cannot_be_made_is_refused_and_leaves_nothing() -> Result<()> {
    let (cluster, other) = tokio::try_join!(LocalCluster::start(1), LocalCluster::start(1))?;
    let hosts = cluster.connect_string();
    let both = format!("{hosts},{}", other.connect_string());
    Run::start(&both, "")?.ends(NO_VERDICT, &["the hosts are not one cluster"]).await?;
    let owner = lock_down(&hosts).await?;
    for (chroot, options, phrase) in [
        ("/app", "--fault kill-one", "the faults are pause-clients, cut-clients and lose-replies"),
        ("/app", "--fault heavy-neighbour", "would strike your cluster"),
        ("/app", "--nodes 5", "cannot be used with"),
        ("/app", "--auth secret", "--auth takes USER:PASSWORD"),
        ("/app", "--auth ann:wrong", "log in with"),
        ("/absent", "", "the chroot \"/absent\" does not exist"),
    ] {
        Run::start(&format!("{hosts}{chroot}"), options)?.ends(NO_VERDICT, &[phrase]).await?;
    }
    assert_eq!(owner.children("/").await?, ["app", "zookeeper"]);
    assert!(owner.children("/app").await?.is_empty());
    assert_eq!(Client::connect(&other.connect_string()).await?.children("/").await?, ["zookeeper"]);
    Ok(())
}

#[tokio::test]
async fn an_interrupted_run_removes_its_znodes_or_says_that_it_could_not() -> Result<()> {
    let mut cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let client = Client::connect(&hosts).await?;
    let before = client.descendant_count("/").await?;
    let run = Run::start(&hosts, "--time 1h")?;
    until(async || client.descendant_count("/").await.is_ok_and(|count| count > before + 60)).await;
    run.interrupt()?;
    run.ends(NO_VERDICT, &["interrupted", "have been removed"]).await?;
    assert_eq!(client.descendant_count("/").await?, before);

    let mut run = Run::start(&hosts, "--time 1h --workload set")?;
    run.wait_for("Testing").await?;
    cluster.kill(cluster.leader().await).await?;
    run.interrupt()?;
    run.wait_for("Removing").await?;
    run.interrupt()?;
    run.ends(NO_VERDICT, &["COULD NOT remove", "delete --recursive /paddock-jepsen-"]).await?;
    Ok(())
}

#[tokio::test]
#[ignore = "it needs Debian's ZooKeeper; .ci/run runs it"]
async fn two_runs_pass_on_zookeeper_with_its_defaults_while_its_leader_is_killed() -> Result<()> {
    let ensemble = Ensemble::new(3)?;
    let mut servers = Vec::new();
    for index in 0..ensemble.size() {
        ensemble.write_config(index, "tickTime=2000\ninitLimit=10\nsyncLimit=5\n")?;
        let mut java = zookeeper::command(&["-Xmx512m"], &ensemble.config_path(index))?;
        servers.push(Process::spawn(&mut java)?);
    }
    let mode = async |index| words::mode(&ensemble.client_address(index).to_string()).await;
    for index in 0..ensemble.size() {
        until(async || mode(index).await.is_some()).await;
    }
    let owner = lock_down(&ensemble.connect_string()).await?;
    let hosts = ensemble.connect_string() + "/app";
    Run::start(&hosts, "--workload fair-lock")?.ends(NO_VERDICT, &["needs Paddock"]).await?;

    let options = "--auth ann:secret --seed 1 --time 12s";
    let mut runs = [Run::start(&hosts, options)?, Run::start(&hosts, options)?];
    for run in &mut runs {
        run.wait_for(" ok ").await?;
    }
    for (index, server) in servers.iter_mut().enumerate() {
        if mode(index).await.as_deref() == Some("leader") {
            server.kill().await?;
            break;
        }
    }
    for run in runs {
        run.ends(VALID, &["ZooKeeper at", "sessions of 4.0 s", "have been removed"]).await?;
    }
    until(async || owner.children("/app").await.is_ok_and(|names| names.is_empty())).await;
    Ok(())
}
