//! The signals that `paddock lock` passes on to its command.

use std::io;

use futures_util::future::select_all;
use nix::sys::signal::Signal::{
    self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH,
};
use tokio::signal::unix::{self, SignalKind};

use crate::exit::killed_by;

/// The signals that are passed on, and that would otherwise end this program.
const FATAL: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// Catches the signals that are to be passed on.
pub struct Signals {
    streams: Vec<(Signal, unix::Signal)>,
    was_interrupted: bool,
}

impl Signals {
    /// Begins to catch signals. A signal that is ignored, as `SIGHUP` is under `nohup`, stays
    /// ignored, so that the command inherits that.
    pub fn listen() -> io::Result<Self> {
        let ignored = ignored_mask().unwrap_or(0);
        let is_ignored = |signal: Signal| ignored & (1 << (signal as u32 - 1)) != 0;
        let mut streams = Vec::new();
        for signal in FATAL.into_iter().filter(|signal| !is_ignored(*signal)).chain([SIGWINCH]) {
            streams.push((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        }
        Ok(Self { streams, was_interrupted: false })
    }

    /// Waits for the next signal. Cancel safe.
    pub async fn next(&mut self) -> Signal {
        let (_, index, _) =
            select_all(self.streams.iter_mut().map(|(_, stream)| Box::pin(stream.recv()))).await;
        let signal = self.streams[index].0;
        self.was_interrupted |= signal == SIGINT;
        signal
    }

    /// Waits for the next signal that would have ended this program. Cancel safe.
    pub async fn next_fatal(&mut self) -> Signal {
        loop {
            match self.next().await {
                SIGWINCH => {}
                signal => return signal,
            }
        }
    }

    /// Ends this program by `SIGINT`, if Ctrl-C has ended its command or its wait. An exit code
    /// would not do, because a shell script stops at Ctrl-C only if its command has died of that
    /// signal.
    pub fn die_if_interrupted(&self, exit_code: u8) {
        if self.was_interrupted && exit_code == killed_by(SIGINT as i32) {
            signal_hook::low_level::emulate_default_handler(SIGINT as i32).ok();
        }
    }
}

/// The signals that this process ignores, with bit `N - 1` set for signal `N`. Only Linux tells
/// this without `unsafe` code, and elsewhere the result is `None`.
fn ignored_mask() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}
