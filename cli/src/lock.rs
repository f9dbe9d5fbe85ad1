//! `paddock lock`: runs a command under a lock.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use paddock_client::{Client, Lock, LockError, LockGuard};

use crate::connect;
use crate::job::Job;
use crate::output::complain;
use crate::signals::Signals;

const LOST: u8 = 123;
const NOT_GRANTED: u8 = 124;
const FAILED: u8 = 125;

const LOOK_AFTER_JOB_EVERY: Duration = Duration::from_millis(50);

pub const HELP: &str = "\
The command finds the lock's fencing token in PADDOCK_FENCING_TOKEN. It runs in a process group of
its own, which is stopped when it ends, when the lock is lost, and when this program is killed or stopped.

Exit codes, other than the command's own:
  123      the lock was lost, and the command was stopped
  124      the lock was not granted within --wait
  125      the lock could not be asked for
  126/127  the command could not be run, or was not found
  128+N    signal N ended the command, or the wait";

#[derive(Args)]
pub struct Command {
    /// The lock
    path: String,
    /// Use the unfair lock
    #[arg(long, group = "kind")]
    unfair: bool,
    /// Share the lock with other readers. A run without this excludes them all
    #[arg(long, group = "kind")]
    shared: bool,
    /// Let this many hold it at once
    #[arg(long, group = "kind", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    permits: Option<u32>,
    /// Give up after this long, or with 0 unless the lock is free now. The default is to wait
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// Stop the command if it runs for longer than this
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    hold_limit: Option<Duration>,
    /// How long the lock outlives this program if that is killed or cut off
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    session_timeout: Duration,
    /// The name that `paddock locks` shows. The default is the host and the process
    #[arg(long)]
    label: Option<String>,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Command {
    pub async fn run(self, connection: &connect::Options) -> ExitCode {
        let mut signals = None;
        let work =
            async |client: &Client| self.run_as(client, signals.insert(Signals::listen()?)).await;
        let locked = async {
            connection.with(connection.builder()?.session_timeout(self.session_timeout), work).await
        };
        let code = locked.await.unwrap_or_else(|error| {
            complain(&error);
            match error.downcast_ref() {
                Some(LockError::TimedOut) => NOT_GRANTED,
                Some(LockError::Lost(_)) => LOST,
                _ => FAILED,
            }
        });
        signals.inspect(|signals| signals.die_if_interrupted(code));
        code.into()
    }

    async fn run_as(&self, client: &Client, signals: &mut Signals) -> Result<u8> {
        let mut job = Job::prepare().await?;
        let guard = tokio::select! {
            guard = self.acquire(self.lock(client)) => guard?,
            signal = signals.next_fatal() => return Ok(128 + signal as u8),
        };
        // The lock can pass on a fifth of the timeout after it is lost.
        let grace = client.session_timeout() / 10;
        let allowed = guard.time_left() + grace;
        if let Err(code) = job.start(&self.command, guard.fencing_token(), allowed).await {
            return Ok(code);
        }
        let mut rounds = tokio::time::interval(LOOK_AFTER_JOB_EVERY);
        let code = loop {
            tokio::select! {
                biased;
                reason = guard.lost() => {
                    job.stop_within(grace).await;
                    return Err(LockError::Lost(reason).into());
                }
                code = job.wait() => break code?,
                signal = signals.next() => job.signal(signal),
                _ = rounds.tick() => job.look_after(guard.time_left() + grace).await,
            }
        };
        drop(job);
        Ok(guard.run(async |_| code).await?)
    }

    fn lock(&self, client: &Client) -> Lock {
        let lock = match self.permits {
            Some(permits) => client.semaphore(&self.path, permits),
            None if self.unfair => client.unfair_lock(&self.path),
            None if self.shared => client.rw_lock(&self.path).read(),
            None => client.fair_lock(&self.path),
        };
        // A long command is no sign of trouble, so it gets a limit that never passes and no warning.
        self.label
            .iter()
            .fold(lock.hold_limit(self.hold_limit.unwrap_or(Duration::MAX)), Lock::label)
    }

    async fn acquire(&self, lock: Lock) -> Result<LockGuard, LockError> {
        match self.wait {
            None => lock.lock().await,
            Some(Duration::ZERO) => lock.try_lock().await?.ok_or(LockError::TimedOut),
            Some(limit) => lock.lock_within(limit).await,
        }
    }
}
