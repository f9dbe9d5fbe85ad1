//! The dead man's switch of `paddock lock`.
//!
//! The warden is this binary again, and the first member of the command's process group. The wrapper
//! keeps telling it how long the lock is sure to last. If the wrapper is killed, the pipe closes; if it
//! is stopped, the time runs out. Either way the warden kills the group.

use std::io;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpgrp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, Command};

/// The hidden subcommand. It is the process's name too, so that `killall paddock` spares it.
pub const NAME: &str = "lock-warden";

/// The wrapper's end.
pub struct Warden {
    pub group: Pid,
    pipe: ChildStdin,
    _process: tokio::process::Child,
}

impl Warden {
    pub async fn start() -> Result<Self> {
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
        let ((pipe, mut ready), id) = process
            .stdin
            .take()
            .zip(process.stdout.take())
            .zip(process.id())
            .context("the warden has ended")?;
        ready.read_u8().await?;
        Ok(Self { group: Pid::from_raw(id as i32), pipe, _process: process })
    }

    /// Lets the command run for `time` from now.
    pub async fn allow(&mut self, command: Pid, time: Duration) {
        let line = format!("{command} {}\n", time.as_millis());
        // A warden that someone has stopped or killed must not hold the wrapper up as well.
        tokio::time::timeout(Duration::from_millis(10), self.pipe.write_all(line.as_bytes()))
            .await
            .ok();
    }
}

/// The warden's whole life. It must run before any other thread is started.
pub fn keep_watch() -> Result<()> {
    // Anyone else who runs this by hand would have their own group killed.
    ensure!(getpgrp() == Pid::this(), "only `paddock lock` runs this");
    SigSet::all().thread_block()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(&std::ffi::CString::new(NAME)?)?;
    let (allow, allowances) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        io::stdin()
            .lines()
            .map_while(|line| parse(&line.ok()?))
            .try_for_each(|next| allow.send(next))
    });
    println!();

    let (mut command, mut time) = (None, Duration::MAX);
    while let Ok((pid, allowed)) = allowances.recv_timeout(time) {
        (command, time) = (Some(pid), allowed);
    }
    command.map(|own_group| killpg(own_group, Signal::SIGKILL));
    Ok(killpg(getpgrp(), Signal::SIGKILL)?)
}

fn parse(line: &str) -> Option<(Pid, Duration)> {
    let (pid, millis) = line.split_once(' ')?;
    Some((Pid::from_raw(pid.parse().ok()?), Duration::from_millis(millis.parse().ok()?)))
}
