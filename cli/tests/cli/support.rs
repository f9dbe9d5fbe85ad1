//! Running the command, and clusters of its processes.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Context;
pub use anyhow::Result;
pub use nix::sys::signal::Signal;
use paddock_testkit::Ensemble;
pub use paddock_testkit::{Process, soon, until};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub const BINARY: &str = env!("CARGO_BIN_EXE_paddock");

/// A command that inherits neither Paddock's settings nor ignored signals from whoever runs the
/// tests. Every process that a test starts comes from here.
///
/// A shell ignores SIGINT and SIGQUIT for a background job, and `nohup` ignores SIGHUP. Children
/// inherit that, and `paddock lock` deliberately leaves such a signal ignored. GNU `env` restores
/// the defaults and then replaces itself with the program, so the process id is the program's.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("env");
    command.arg("--default-signal").arg(program);
    command.env_remove("PADDOCK_SERVER").env_remove("PADDOCK_LOG");
    command
}

/// `paddock` with the arguments in `line`, which is split at its spaces.
pub fn paddock(line: &str) -> Command {
    let mut command = command(BINARY);
    command.args(line.split(' '));
    command
}

/// `paddock serve` with the file at `config`, logging only errors.
pub fn serve(config: impl AsRef<Path>) -> Command {
    let mut command = paddock("serve --config");
    command.arg(config.as_ref()).env("PADDOCK_LOG", "error,openraft=off");
    command
}

/// A shell script, in which `$PADDOCK` is the command.
pub fn shell(script: &str) -> Command {
    let mut command = command("sh");
    command.args(["-c", script]).env("PADDOCK", BINARY);
    command
}

/// Starts a command that has no input, and whose output the test reads.
pub fn spawn(command: &mut Command) -> Result<Process> {
    Process::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()))
}

/// Waits until a `paddock serve` is ready, and returns the address on which it serves clients.
pub async fn until_serving(server: &mut Process) -> Result<String> {
    server.line_after("Serving clients on").await
}

/// Runs a command to its end, with no input.
pub async fn run(command: &mut Command) -> Result<Finished> {
    run_with_input(command, b"").await
}

/// Runs `paddock` to its end, with the arguments in `line`, against the cluster at `hosts`.
pub async fn run_at(hosts: &str, line: &str) -> Result<Finished> {
    run(paddock(line).env("PADDOCK_SERVER", hosts)).await
}

pub async fn run_with_input(command: &mut Command, input: &[u8]) -> Result<Finished> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    // This write fails if the command refuses its input, and so stops reading it.
    child.stdin.take().context("no input")?.write_all(input).await.ok();
    let output = soon(child.wait_with_output()).await?;
    Ok(Finished {
        code: output.status.code(),
        stdout: output.stdout,
        stderr: String::from_utf8(output.stderr)?,
    })
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn assert_succeeded(&self) {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
    }

    /// Checks the exit code, and that the error output holds `message`.
    #[track_caller]
    pub fn assert_failed(&self, code: i32, message: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(message), "{self:?}");
    }

    /// Checks that the command succeeded, and returns its output.
    #[track_caller]
    pub fn text(&self) -> &str {
        self.assert_succeeded();
        str::from_utf8(&self.stdout).unwrap()
    }

    /// Checks that the command succeeded, and parses its output.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.text()).unwrap()
    }
}

#[track_caller]
pub fn assert_contains(whole: impl Display, part: &str) {
    let whole = whole.to_string();
    assert!(whole.contains(part), "there is no {part:?} in: {whole}");
}

/// The indexes of a [`Cluster`]'s members. A member's server id is its index plus one.
pub const ALL: [usize; 3] = [0, 1, 2];

/// Three `paddock serve` processes, set up with the files that one would write for ZooKeeper.
pub struct Cluster {
    /// This field comes before the files, so that the members are killed before those are deleted.
    members: [Option<Process>; 3],
    pub files: Ensemble,
}

impl Cluster {
    /// Writes the members' files, and starts nothing.
    pub fn configure() -> Result<Self> {
        let files = Ensemble::new(ALL.len())?;
        for index in ALL {
            files.write_config(index, "tickTime=500\ninitLimit=10\n")?;
        }
        Ok(Self { members: Default::default(), files })
    }

    /// Writes the members' files, and waits until all three serve.
    pub async fn start() -> Result<Self> {
        let mut cluster = Self::configure()?;
        cluster.start_members(&ALL).await?;
        Ok(cluster)
    }

    /// Adds lines to a member's `zoo.cfg`. They override earlier lines with the same key.
    pub fn add_settings(&self, index: usize, lines: &str) -> Result<()> {
        let path = self.files.config_path(index);
        Ok(fs::write(&path, fs::read_to_string(&path)? + lines)?)
    }

    pub fn address(&self, index: usize) -> String {
        self.files.client_address(index).to_string()
    }

    pub fn connect_string(&self) -> String {
        self.files.connect_string()
    }

    /// The folder in which a member keeps all of its data.
    pub fn folder(&self, index: usize) -> PathBuf {
        self.files.dir(index).join("paddock")
    }

    /// The command that runs a member.
    pub fn serve(&self, index: usize) -> Command {
        serve(self.files.config_path(index))
    }

    /// Starts a member without waiting for it.
    pub fn spawn_member(&mut self, index: usize) -> Result<()> {
        self.members[index] = Some(spawn(&mut self.serve(index))?);
        Ok(())
    }

    /// Starts members, and waits until they all serve.
    pub async fn start_members(&mut self, indexes: &[usize]) -> Result<()> {
        for &index in indexes {
            self.spawn_member(index)?;
        }
        for &index in indexes {
            until_serving(self.members[index].as_mut().unwrap()).await?;
        }
        Ok(())
    }

    /// Ends members with SIGKILL.
    pub async fn kill(&mut self, indexes: &[usize]) -> Result<()> {
        for &index in indexes {
            self.members[index].take().context("the member is not running")?.kill().await?;
        }
        Ok(())
    }

    /// Ends a member with SIGTERM, and checks that it exits with success.
    pub async fn stop(&mut self, index: usize) -> Result<()> {
        let mut member = self.members[index].take().context("the member is not running")?;
        member.signal(Signal::SIGTERM)?;
        assert!(member.wait().await?.success());
        Ok(())
    }
}
