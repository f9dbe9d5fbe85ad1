//! The watchdog of `paddock lock`, which kills the command before its lock can pass to someone
//! else.
//!
//! `paddock lock`, the wrapper, stops its command when the lock is lost. But a wrapper that has
//! been killed or stopped can do nothing, while its session expires and its command runs on. So it
//! starts this binary again as a watchdog, which leads the process group in which the command runs.
//!
//! The wrapper keeps sending [`Allowance`]s through a pipe, and each says how much longer the
//! command may run. If the wrapper is killed, the pipe closes. If it is stopped, the last allowance
//! runs out. In both cases the watchdog kills the whole group, itself included.
//!
//! An allowance also names the command, which may move to a process group of its own. The
//! [launcher](crate::launcher) holds the command back until the first allowance is in the pipe.

use std::io;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::{Pid, getpgrp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, Command};

/// The watchdog's hidden subcommand. This is also the name of its process, so that
/// `killall paddock` spares it.
pub const NAME: &str = "lock-warden";

/// A watchdog that someone has stopped must not hold up the wrapper for longer than this.
const WRITE_TIMEOUT: Duration = Duration::from_millis(10);

/// Permission for a command to run a little longer. It crosses the pipe as one line of text.
pub struct Allowance {
    pub command: Pid,
    /// How long the command may run, from when the watchdog reads this.
    pub time: Duration,
}

impl Allowance {
    fn to_line(&self) -> String {
        format!("{} {}\n", self.command, self.time.as_millis())
    }

    fn parse(line: &str) -> Option<Self> {
        let (pid, millis) = line.split_once(' ')?;
        Some(Self {
            command: Pid::from_raw(pid.parse().ok()?),
            time: Duration::from_millis(millis.parse().ok()?),
        })
    }
}

/// The wrapper's handle on its watchdog.
pub struct Watchdog {
    /// The process group that the watchdog leads.
    pub group: Pid,
    pipe: ChildStdin,
    process: Child,
}

impl Watchdog {
    /// Starts a watchdog in a new process group.
    pub fn start() -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg0(NAME)
            .arg(NAME)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut process =
            command.spawn().context("cannot start the process that watches the command")?;
        let pipe = process.stdin.take().expect("standard input was piped");
        let id = process.id().expect("a child has an id until it is waited for");
        Ok(Self { group: Pid::from_raw(id as i32), pipe, process })
    }

    /// Waits until the watchdog can survive the signals that are sent to its group.
    pub async fn until_ready(&mut self) -> Result<()> {
        self.process.stdout.as_mut().expect("standard output was piped").read_u8().await?;
        Ok(())
    }

    /// Sends the first allowance. Once that is in the pipe, the watchdog reads it whatever becomes
    /// of the wrapper. The pipe is still empty, so this needs no timeout.
    pub async fn arm(&mut self, allowance: Allowance) -> Result<()> {
        let written = self.pipe.write_all(allowance.to_line().as_bytes()).await;
        written.context("the process that watches the command has ended")
    }

    /// Replaces the last allowance. If the write fails, the last allowance stays in force.
    pub async fn allow(&mut self, allowance: Allowance) {
        let line = allowance.to_line();
        tokio::time::timeout(WRITE_TIMEOUT, self.pipe.write_all(line.as_bytes())).await.ok();
    }
}

/// The watchdog's `main`. It must run before any other thread is started, so that every thread
/// inherits its signal mask.
pub fn run() -> Result<()> {
    // The watchdog kills its own process group, so it must be in a group that was made for it.
    ensure!(getpgrp() == Pid::this(), "only `paddock lock` runs this");
    // Signals for the command go to the whole group, and the watchdog must survive them.
    SigSet::all().thread_block()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(&std::ffi::CString::new(NAME)?)?;

    // Standard input cannot be read with a timeout, so a thread reads it into a channel.
    let (sender, allowances) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        for allowance in io::stdin().lines().map_while(|line| Allowance::parse(&line.ok()?)) {
            if sender.send(allowance).is_err() {
                break;
            }
        }
    });
    // This line tells the wrapper that the watchdog is ready.
    println!();

    let mut command = None;
    let mut time = Duration::MAX;
    while let Ok(allowance) = allowances.recv_timeout(time) {
        command = Some(allowance.command);
        time = allowance.time;
    }
    // The command may have moved to a process group of its own, which then has the command's id.
    // The command is killed first, so that it cannot dodge by moving between the two groups.
    if let Some(command) = command {
        kill(command, Signal::SIGKILL).ok();
        killpg(command, Signal::SIGKILL).ok();
    }
    Ok(killpg(getpgrp(), Signal::SIGKILL)?)
}
