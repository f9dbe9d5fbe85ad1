//! The command that `paddock lock` runs, and all the processes that the command starts.
//!
//! They run in the process group of a [watchdog](crate::watchdog), so that they cannot outlive the
//! lock. To the terminal that group is a background job, so this module also does the little job
//! control that an interactive command needs.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpgid, getpgrp, tcgetpgrp, tcsetpgrp};
use rustix::process::{WaitId, WaitIdOptions, waitid};
use tokio::process::{Child, Command};

use crate::exit::killed_by;
use crate::output::print_error;
use crate::watchdog::{Allowance, Watchdog};

// The exit codes that a shell gives for a command that it cannot start.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// A command under a watchdog. Dropping a job kills the command's process group.
pub struct Job {
    watchdog: Watchdog,
    /// The command, once it has been started.
    command: Option<Started>,
    /// The terminal, once the command has been put in its foreground.
    terminal: Option<File>,
}

struct Started {
    child: Child,
    /// The child forgets its id once it has ended, but its process group may live on.
    pid: Pid,
}

impl Job {
    /// Starts the watchdog. This is done before the lock is taken, so it adds nothing to the hold.
    pub async fn prepare() -> Result<Self> {
        Ok(Self { watchdog: Watchdog::start().await?, command: None, terminal: None })
    }

    /// Starts the command, and allows it to run for `time`. If the command cannot be started, this
    /// prints the reason and returns the exit code that a shell would.
    pub async fn start(
        &mut self,
        words: &[OsString],
        token: u64,
        time: Duration,
    ) -> Result<(), u8> {
        // The watchdog is armed first, because this program could be stopped the moment that the
        // command exists. Until the command has an id, the allowance names the watchdog's group.
        self.watchdog.allow(Allowance { command: self.watchdog.group, time }).await;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("PADDOCK_FENCING_TOKEN", token.to_string());
        let child =
            command.process_group(self.watchdog.group.as_raw()).spawn().map_err(|error| {
                print_error(&anyhow::anyhow!("cannot run {:?}: {error}", words[0]));
                if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }
            })?;
        let id = child.id().expect("a child has an id until it is waited for");
        self.command = Some(Started { child, pid: Pid::from_raw(id as i32) });
        // A terminal must not stop this program, which keeps the session alive.
        SigSet::from_iter([Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]).thread_block().ok();
        Ok(())
    }

    /// Waits for the started command to end, and returns its exit code as a shell would. Cancel
    /// safe.
    pub async fn wait(&mut self) -> Result<u8> {
        let status = self.started().child.wait().await?;
        Ok(match status.code() {
            Some(code) => code as u8,
            None => killed_by(status.signal().unwrap_or(0)),
        })
    }

    /// Allows the started command to run for `time` from now, and resumes it if the terminal has
    /// stopped it. The caller must call this again before `time` has passed.
    pub async fn tick(&mut self, time: Duration) {
        let pid = self.started().pid;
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

    fn started(&mut self) -> &mut Started {
        self.command.as_mut().expect("a job is waited for and ticked only after its start")
    }

    fn send(&self, signal: Signal) {
        // Some commands, such as `timeout`, move to a process group of their own, which has their
        // id.
        if let Some(command) = &self.command {
            killpg(command.pid, signal).ok();
        }
        killpg(self.watchdog.group, signal).ok();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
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
