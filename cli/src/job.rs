//! The command that `paddock lock` runs, and all the processes that the command starts.
//!
//! They run in the process group of a [watchdog](crate::watchdog), so that they cannot outlive the
//! lock. To the terminal that group is a background job, so this module also does the little job
//! control that an interactive command needs.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpgid, getpgrp, tcgetpgrp, tcsetpgrp};
use rustix::process::{WaitId, WaitIdOptions, waitid};

use crate::exit::killed_by;
use crate::launcher::Launcher;
use crate::watchdog::{Allowance, Watchdog};

/// A command under a watchdog. Dropping a job kills the command's process group.
pub struct Job {
    watchdog: Watchdog,
    launcher: Launcher,
    /// The terminal, once the command has been put in its foreground.
    terminal: Option<File>,
}

impl Job {
    /// Starts the watchdog, and the [launcher](crate::launcher) that will become the command. This
    /// is done before the lock is taken, so it adds nothing to the hold.
    pub async fn prepare(words: &[OsString]) -> Result<Self> {
        let mut watchdog = Watchdog::start()?;
        let launcher = Launcher::start(words, watchdog.group)?;
        watchdog.until_ready().await?;
        Ok(Self { watchdog, launcher, terminal: None })
    }

    /// Starts the command, and allows it to run for `time`. If the command cannot be started, the
    /// launcher prints the reason and ends with the exit code that a shell would give.
    pub async fn start(&mut self, token: u64, time: Duration) -> Result<()> {
        // A terminal must not stop this program, which keeps the session alive.
        SigSet::from_iter([Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]).thread_block().ok();
        // The watchdog is armed first, because this program could be stopped the moment that the
        // command runs.
        self.watchdog.arm(Allowance { command: self.launcher.pid, time }).await?;
        self.launcher.launch(token);
        Ok(())
    }

    /// Waits for the started command to end, and returns its exit code as a shell would. Cancel
    /// safe.
    pub async fn wait(&mut self) -> Result<u8> {
        let status = self.launcher.process.wait().await?;
        Ok(match status.code() {
            Some(code) => code as u8,
            None => killed_by(status.signal().unwrap_or(0)),
        })
    }

    /// Allows the started command to run for `time` from now, and resumes it if the terminal has
    /// stopped it. The caller must call this again before `time` has passed.
    pub async fn tick(&mut self, time: Duration) {
        let pid = self.launcher.pid;
        self.watchdog.allow(Allowance { command: pid, time }).await;
        match stopped_by(pid) {
            // Ctrl-Z is undone. The lock would stay taken, with nothing left to read the terminal.
            Some(Signal::SIGTSTP) => self.send(Signal::SIGCONT),
            // The command has tried to use the terminal from the background.
            Some(Signal::SIGTTIN | Signal::SIGTTOU) => {
                if let Some(terminal) = put_in_foreground(pid) {
                    self.terminal = Some(terminal);
                    self.send(Signal::SIGCONT);
                }
            }
            _ => {}
        }
    }

    /// Passes a signal on to the command's process group.
    pub fn signal(&self, signal: Signal) {
        self.send(signal);
        // A stopped process would not act on the signal.
        self.send(Signal::SIGCONT);
    }

    /// Asks the group to stop, and kills it once the command has ended or `grace` has passed.
    pub async fn stop_within(mut self, grace: Duration) {
        self.signal(Signal::SIGTERM);
        tokio::time::timeout(grace, self.wait()).await.ok();
    }

    fn send(&self, signal: Signal) {
        // Some commands, such as `timeout`, move to a process group of their own, which has their
        // id.
        killpg(self.launcher.pid, signal).ok();
        killpg(self.watchdog.group, signal).ok();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // The command is killed first, so that it cannot dodge by moving between the two groups.
        self.launcher.process.start_kill().ok();
        self.send(Signal::SIGKILL);
        if let Some(terminal) = &self.terminal {
            tcsetpgrp(terminal, getpgrp()).ok();
        }
    }
}

/// Makes the command's group the terminal's foreground group, and returns the terminal.
///
/// This is done only when the command asks for the terminal, because the rest of a shell pipeline
/// may need it. It returns `None` if this program is not in the foreground itself.
fn put_in_foreground(command: Pid) -> Option<File> {
    let terminal = File::open("/dev/tty").ok().filter(|tty| tcgetpgrp(tty) == Ok(getpgrp()))?;
    tcsetpgrp(&terminal, getpgid(Some(command)).ok()?).ok()?;
    Some(terminal)
}

/// The signal that has stopped a child process, or `None` if the child is not stopped.
fn stopped_by(pid: Pid) -> Option<Signal> {
    let pid = WaitId::Pid(rustix::process::Pid::from_raw(pid.as_raw())?);
    let status =
        waitid(pid, WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT);
    status.ok()??.stopping_signal()?.try_into().ok()
}
