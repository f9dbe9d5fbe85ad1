//! Child processes that die with their handle, so that a failed test leaves nothing running.

use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::soon;

/// A child process, which is killed when this value is dropped.
///
/// The methods that wait for the child's output or exit are for tests: they panic after a minute,
/// as [`soon`] does. A caller with its own time limit takes [`Self::input`] and [`Self::output`]
/// instead.
#[derive(Debug)]
pub struct Process {
    /// The child's standard input, if that is piped. Dropping it ends the input.
    pub input: Option<ChildStdin>,
    /// The child's standard output, if that is piped.
    pub output: Option<Lines<BufReader<ChildStdout>>>,
    child: Child,
    leads_group: bool,
}

impl Process {
    /// Runs `command` with the input and output that it has been given. The same command can be run
    /// again, to restart a server.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let spawned = command.kill_on_drop(true).spawn();
        let program = command.as_std().get_program();
        let mut child = spawned.with_context(|| format!("cannot run {program:?}"))?;
        let input = child.stdin.take();
        let output = child.stdout.take().map(|output| BufReader::new(output).lines());
        Ok(Self { input, output, child, leads_group: false })
    }

    /// Runs `command` with pipes for its standard input and output.
    pub fn spawn_piped(command: &mut Command) -> Result<Self> {
        Self::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
    }

    /// Runs `command` as the leader of a new process group. Signals and the final kill go to the
    /// whole group, so they reach a server that runs under a wrapper such as `strace`. Ctrl-C at
    /// the terminal does not reach the group.
    pub fn spawn_group(command: &mut Command) -> Result<Self> {
        let mut process = Self::spawn(command.process_group(0))?;
        process.leads_group = true;
        Ok(process)
    }

    /// The process id, until the child has been seen to exit.
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Sends a signal. This fails if the child has been seen to exit.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.id().context("the process has ended")? as i32);
        if self.leads_group { Ok(killpg(pid, signal)?) } else { Ok(kill(pid, signal)?) }
    }

    /// Kills the child if it still runs, and waits until it is gone.
    pub async fn kill(&mut self) -> Result<()> {
        self.start_kill();
        self.child.wait().await?;
        Ok(())
    }

    /// The exit status, if the child has exited. This does not wait.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Waits for the child to exit.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        Ok(soon(self.child.wait()).await?)
    }

    /// Writes `line` and a newline to the child's input.
    pub async fn write_line(&mut self, line: &str) -> Result<()> {
        let input = self.input.as_mut().context("the process has no input pipe")?;
        Ok(input.write_all(format!("{line}\n").as_bytes()).await?)
    }

    /// Reads the next line of output. The end of the output is an error.
    pub async fn read_line(&mut self) -> Result<String> {
        self.next_line().await?.context("the process has ended")
    }

    /// Reads up to the next line that holds `marker`, and returns the rest of that line, trimmed.
    pub async fn line_after(&mut self, marker: &str) -> Result<String> {
        while let Some(line) = self.next_line().await? {
            if let Some((_, rest)) = line.split_once(marker) {
                return Ok(rest.trim().into());
            }
        }
        bail!("the process ended without printing {marker:?}")
    }

    /// Reads until the child, and every process that inherited its output, has ended.
    pub async fn remaining_lines(&mut self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        while let Some(line) = self.next_line().await? {
            lines.push(line);
        }
        Ok(lines)
    }

    async fn next_line(&mut self) -> Result<Option<String>> {
        let output = self.output.as_mut().context("the process has no output pipe")?;
        Ok(soon(output.next_line()).await?)
    }

    fn start_kill(&self) {
        // This fails only if the child has already ended.
        self.signal(Signal::SIGKILL).ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.start_kill();
    }
}
