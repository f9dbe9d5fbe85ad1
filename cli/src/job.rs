//! A command and all that it starts, as a process group that cannot outlive this program's lock.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpgid, getpgrp, tcgetpgrp, tcsetpgrp};
use rustix::process::{WaitId, WaitIdOptions, waitid};
use tokio::process::{Child, Command};

use crate::output::complain;
use crate::warden::Warden;

/// Dropping it kills the command's group.
pub struct Job {
    warden: Warden,
    command: Option<(Child, Pid)>,
    /// The terminal, once the command has been lent it.
    terminal: Option<File>,
}

impl Job {
    pub async fn prepare() -> Result<Self> {
        Ok(Self { warden: Warden::start().await?, command: None, terminal: None })
    }

    /// Starts the command in the warden's group and allows it `time`, or gives the exit code that a
    /// shell would.
    pub async fn start(
        &mut self,
        words: &[OsString],
        token: u64,
        time: Duration,
    ) -> Result<(), u8> {
        // First, since this program may be stopped the moment that the command exists.
        self.warden.allow(self.warden.group, time).await;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("PADDOCK_FENCING_TOKEN", token.to_string());
        let child = command.process_group(self.warden.group.as_raw()).spawn().map_err(|error| {
            complain(&anyhow::anyhow!("cannot run {:?}: {error}", words[0]));
            if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
        })?;
        self.command = child.id().map(|id| (child, Pid::from_raw(id as i32)));
        // A terminal must not stop this program, which keeps the session alive.
        SigSet::from_iter([Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]).thread_block().ok();
        Ok(())
    }

    /// Waits for the command, and gives its exit code as a shell would. Cancel safe.
    pub async fn wait(&mut self) -> Result<u8> {
        let status = self.command.as_mut().context("the command was not started")?.0.wait().await?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
    }

    /// Allows the command `time` more, and wakes it if the terminal has stopped it. Call it often.
    pub async fn look_after(&mut self, time: Duration) {
        let Some(pid) = self.command.as_ref().map(|(_, pid)| *pid) else { return };
        self.warden.allow(pid, time).await;
        match stopped_by(pid) {
            // After Ctrl-Z the lock would stay taken, with nothing left to read the terminal.
            Some(Signal::SIGTSTP) => self.send(Signal::SIGCONT),
            Some(Signal::SIGTTIN | Signal::SIGTTOU) if self.lend_terminal(pid).is_some() => {
                self.send(Signal::SIGCONT)
            }
            _ => {}
        }
    }

    pub fn signal(&self, signal: Signal) {
        self.send(signal);
        // A stopped process would not see it.
        self.send(Signal::SIGCONT);
    }

    /// Asks the group to stop, and kills it once the command has ended or `grace` has passed.
    pub async fn stop_within(mut self, grace: Duration) {
        self.signal(Signal::SIGTERM);
        tokio::time::timeout(grace, self.wait()).await.ok();
    }

    /// Some commands, such as `timeout`, move to a group of their own, which has their own number.
    fn send(&self, signal: Signal) {
        for group in self.command.iter().map(|(_, pid)| *pid).chain([self.warden.group]) {
            killpg(group, signal).ok();
        }
    }

    /// Only on demand, because the rest of a pipeline may need it, and only while it is ours to lend.
    fn lend_terminal(&mut self, command: Pid) -> Option<()> {
        let terminal = File::open("/dev/tty").ok().filter(|tty| tcgetpgrp(tty) == Ok(getpgrp()))?;
        tcsetpgrp(&terminal, getpgid(Some(command)).ok()?).ok()?;
        self.terminal = Some(terminal);
        Some(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.send(Signal::SIGKILL);
        self.terminal.as_ref().map(|terminal| tcsetpgrp(terminal, getpgrp()));
    }
}

fn stopped_by(pid: Pid) -> Option<Signal> {
    let pid = WaitId::Pid(rustix::process::Pid::from_raw(pid.as_raw())?);
    let status =
        waitid(pid, WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT);
    status.ok()??.stopping_signal()?.try_into().ok()
}
