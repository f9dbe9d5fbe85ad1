//! A command and all that it starts, as one process group that cannot outlive this program.
//!
//! The group's first member is a warden: this binary again, reading a pipe from us. However we end,
//! even by `kill -9`, the pipe closes and the warden kills the group.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::select_all;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};

use crate::output::complain;

/// The hidden subcommand that runs [`watch_over_group`].
pub const WARDEN: &str = "warden";

/// Dropping it kills the group.
pub struct Job {
    group: Pid,
    _warden: Child,
    command: Option<Child>,
    has_terminal: bool,
}

impl Job {
    pub async fn prepare() -> Result<Self> {
        let mut warden = Command::new(std::env::current_exe()?);
        warden
            .arg(WARDEN)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut warden =
            warden.spawn().context("cannot start the process that watches the command")?;
        let group = Pid::from_raw(warden.id().context("the warden has ended")? as i32);
        warden.stdout.take().context("the warden has no pipe")?.read_u8().await?;
        Ok(Self { group, _warden: warden, command: None, has_terminal: false })
    }

    /// Starts the command, or gives the exit code that a shell would.
    pub fn start(&mut self, words: &[OsString], token: u64) -> Result<(), u8> {
        // Only the foreground group may read the terminal, and Ctrl-C goes straight to it.
        self.has_terminal =
            tcgetpgrp(io::stdin()) == Ok(getpgrp()) && tcsetpgrp(io::stdin(), self.group).is_ok();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("PADDOCK_FENCING_TOKEN", token.to_string());
        let started = command.process_group(self.group.as_raw()).spawn();
        self.command = Some(started.map_err(|error| {
            complain(&anyhow::anyhow!("cannot run {:?}: {error}", words[0]));
            if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
        })?);
        Ok(())
    }

    /// Waits for the command, and gives its exit code as a shell would. Cancel safe.
    pub async fn wait(&mut self) -> Result<u8> {
        let status = self.command.as_mut().context("the command was not started")?.wait().await?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
    }

    pub fn signal(&self, signal: Signal) {
        killpg(self.group, signal).ok();
    }

    /// Asks the group to stop, and kills it once the command has ended or `grace` has passed.
    pub async fn stop_within(mut self, grace: Duration) {
        self.signal(Signal::SIGTERM);
        tokio::time::timeout(grace, self.wait()).await.ok();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        // A background group that takes the terminal is stopped, unless it blocks this signal.
        if self.has_terminal && SigSet::from(Signal::SIGTTOU).thread_block().is_ok() {
            tcsetpgrp(io::stdin(), getpgrp()).ok();
        }
    }
}

/// The warden's whole life. It must run before any other thread is started.
pub fn watch_over_group() -> Result<()> {
    // Anyone else who runs this by hand would have their own group killed.
    anyhow::ensure!(getpgrp() == Pid::this(), "only `paddock lock` runs this");
    SigSet::all().thread_block()?;
    std::thread::spawn(|| {
        // After Ctrl-Z the lock would stay taken, with nothing left to read the terminal.
        while SigSet::from(Signal::SIGTSTP).wait().is_ok() {
            killpg(getpgrp(), Signal::SIGCONT).ok();
        }
    });
    println!();
    io::copy(&mut io::stdin(), &mut io::sink()).ok();
    Ok(killpg(getpgrp(), Signal::SIGKILL)?)
}

/// The signals that are passed on to the command.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
        let listen = |signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH]
            .map(listen)
            .into_iter()
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Signal {
        let (_, index, _) =
            select_all(self.0.iter_mut().map(|(_, stream)| Box::pin(stream.recv()))).await;
        self.0[index].0
    }

    /// The next one that would have ended this program. Cancel safe.
    pub async fn next_fatal(&mut self) -> Signal {
        loop {
            match self.next().await {
                Signal::SIGWINCH => {}
                signal => return signal,
            }
        }
    }
}
