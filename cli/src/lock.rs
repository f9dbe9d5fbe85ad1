//! `paddock lock`, which runs a command while it holds a lock.
//!
//! The command is dead before the lock can pass to another holder. If the lock is lost, the command
//! gets `SIGTERM`, and `SIGKILL` after a short grace period. If this program is itself killed or
//! stopped, its [watchdog](crate::watchdog) kills the command.

use std::convert::Infallible;
use std::ffi::OsString;
use std::future::pending;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use clap::Args;
use paddock_client::{Client, Lock, LockError, LockGuard};
use tokio::time::sleep;

use crate::connect;
use crate::exit::killed_by;
use crate::job::Job;
use crate::locks;
use crate::output::print_error;
use crate::signals::Signals;

const LOST: u8 = 123;
const NOT_GRANTED: u8 = 124;
const FAILED: u8 = 125;

/// How often the watchdog is told how much longer the command may run.
const TICK: Duration = Duration::from_millis(50);

const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(1);

pub const HELP: &str = "\
The command finds the lock's fencing token in PADDOCK_FENCING_TOKEN. It runs in a process group of
its own. That whole group is killed when the command ends, when the lock is lost, and when this
program is killed or stopped.

Exit codes, other than the command's own:
  123      The lock was lost, and the command was stopped.
  124      The lock was not granted within --wait.
  125      The request for the lock failed.
  126/127  The command could not be run, or was not found.
  128+N    Signal N ended the command, or the wait for the lock.";

#[derive(Args)]
pub struct Command {
    /// The lock's path
    path: String,
    /// Use the unfair lock, which does not promise to serve waiters in order
    #[arg(long, group = "kind")]
    unfair: bool,
    /// Share the lock with other readers. A run without this option excludes all readers
    #[arg(long, group = "kind")]
    shared: bool,
    /// Use a semaphore, which this many holders may have at once
    #[arg(long, group = "kind", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    permits: Option<u32>,
    /// Give up if the lock is not granted within this time. With 0, give up unless the lock is
    /// free. By default the wait has no limit
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// Stop the command if it runs for longer than this
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    hold_limit: Option<Duration>,
    /// How long the lock stays taken if this program is killed or cut off from the cluster
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    session_timeout: Duration,
    /// The name that `paddock locks` shows for this holder. By default it names the host and the
    /// process
    #[arg(long)]
    label: Option<String>,
    /// The command to run, and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Command {
    pub async fn run(self, connection: &connect::Options) -> ExitCode {
        // Signals are caught only once the session is open. Before that they may end this program.
        let mut signals = None;
        let result = async {
            let builder = connection.builder()?.session_timeout(self.session_timeout);
            let work = async |client: &Client| {
                self.run_under_lock(client, signals.insert(Signals::listen()?)).await
            };
            connection.in_session(builder, work).await
        };
        let code = result.await.unwrap_or_else(|error| {
            print_error(&error);
            match error.downcast_ref() {
                Some(LockError::TimedOut) => NOT_GRANTED,
                Some(LockError::Lost(_)) => LOST,
                _ => FAILED,
            }
        });
        if let Some(signals) = signals {
            signals.die_if_interrupted(code);
        }
        code.into()
    }

    /// Takes the lock, runs the command, and releases the lock. Returns the exit code.
    async fn run_under_lock(&self, client: &Client, signals: &mut Signals) -> Result<u8> {
        let mut job = Job::prepare(&self.command).await?;
        let guard = tokio::select! {
            guard = self.acquire(self.lock(client)) => guard?,
            never = self.explain_wait(client) => match never {},
            signal = signals.next_fatal() => return Ok(killed_by(signal as i32)),
        };
        // The client reports a lock as lost a fifth of the session timeout before the lock can pass
        // on. The command gets half of that margin in which to end.
        let grace = client.session_timeout() / 10;
        job.start(guard.fencing_token(), guard.time_left() + grace).await?;
        let mut ticks = tokio::time::interval(TICK);
        let code = loop {
            tokio::select! {
                biased;
                reason = guard.lost() => {
                    job.stop_within(grace).await;
                    return Err(LockError::Lost(reason).into());
                }
                code = job.wait() => break code?,
                signal = signals.next() => job.signal(signal),
                _ = ticks.tick() => job.tick(guard.time_left() + grace).await,
            }
        };
        // Whatever the command has left running is killed before the lock is released.
        drop(job);
        // `run` releases the lock, and fails if the lock was lost before the command ended.
        Ok(guard.run(async |_| code).await?)
    }

    fn lock(&self, client: &Client) -> Lock {
        let lock = match self.permits {
            Some(permits) => client.semaphore(&self.path, permits),
            None if self.unfair => client.unfair_lock(&self.path),
            None if self.shared => client.rw_lock(&self.path).read(),
            None => client.fair_lock(&self.path),
        };
        // The client warns of a long hold unless it has a limit. A long command is no sign of
        // trouble, so by default it gets a limit that never passes.
        let lock = lock.hold_limit(self.hold_limit.unwrap_or(Duration::MAX));
        match &self.label {
            Some(label) => lock.label(label),
            None => lock,
        }
    }

    async fn acquire(&self, lock: Lock) -> Result<LockGuard, LockError> {
        match self.wait {
            None => lock.lock().await,
            Some(limit) => lock.lock_within(limit).await,
        }
    }

    /// Says so if the wait is long, and is for a znode that nobody would expect to be in the way.
    async fn explain_wait(&self, client: &Client) -> Infallible {
        sleep(EXPLAIN_WAIT_AFTER).await;
        let queue = client.contenders(&self.path).await.unwrap_or_default();
        if let Some(stranger) = queue.iter().find(|contender| contender.is_foreign) {
            let cause = locks::line(stranger, SystemTime::now());
            print_error(&anyhow!("waiting for {:?}: {cause}", self.path));
        }
        pending().await
    }
}
