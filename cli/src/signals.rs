//! The signals that `paddock lock` passes on to its command.

use std::io;

use futures_util::future::select_all;
use nix::sys::signal::Signal::{
    self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH,
};
use tokio::signal::unix::{self, SignalKind};

pub struct Signals {
    streams: Vec<(Signal, unix::Signal)>,
    was_interrupted: bool,
}

impl Signals {
    /// One that is ignored, as under `nohup`, is left so, and the command inherits that.
    pub fn listen() -> io::Result<Self> {
        let ignored = ignored_mask().unwrap_or(0);
        let signals = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].into_iter();
        let signals =
            signals.filter(|signal| ignored >> (*signal as u32 - 1) & 1 == 0).chain([SIGWINCH]);
        let listen = |signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        Ok(Self {
            streams: signals.map(listen).collect::<io::Result<_>>()?,
            was_interrupted: false,
        })
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Signal {
        let (_, index, _) =
            select_all(self.streams.iter_mut().map(|(_, stream)| Box::pin(stream.recv()))).await;
        let signal = self.streams[index].0;
        self.was_interrupted |= signal == SIGINT;
        signal
    }

    /// The next one that would have ended this program. Cancel safe.
    pub async fn next_fatal(&mut self) -> Signal {
        loop {
            match self.next().await {
                SIGWINCH => {}
                signal => return signal,
            }
        }
    }

    /// A shell script stops at Ctrl-C only if its command has died of it.
    pub fn die_if_interrupted(&self, exit_code: u8) {
        if self.was_interrupted && exit_code == 128 + SIGINT as u8 {
            signal_hook::low_level::emulate_default_handler(SIGINT as i32).ok();
        }
    }
}

/// Only Linux tells this without `unsafe`.
fn ignored_mask() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}
