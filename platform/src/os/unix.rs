//! Facts about this process and its machine, on Unix.

use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};
use tokio::net::TcpStream;

/// A monotonic clock that counts time spent in suspend. On Linux `CLOCK_MONOTONIC` does not, and so
/// neither does `std::time::Instant`.
#[cfg(target_os = "linux")]
const COUNTS_SUSPEND: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const COUNTS_SUSPEND: ClockId = ClockId::Monotonic;

/// The size of the reserve that [`reserve_left_percent`] measures.
const RESERVED_DESCRIPTORS: u64 = 128;

pub(crate) fn monotonic_time() -> Duration {
    clock_gettime(COUNTS_SUSPEND).try_into().unwrap_or_default()
}

/// The machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// How many file descriptors the process has open, and the most that it may have.
#[cfg(feature = "server")]
pub fn file_descriptors() -> (usize, u64) {
    // Since Linux 6.2 the directory's size is the count, which saves listing every connection.
    let open = match std::fs::metadata("/proc/self/fd") {
        Ok(directory) if directory.len() > 0 => directory.len() as usize,
        _ => std::fs::read_dir("/dev/fd").map_or(0, Iterator::count),
    };
    (open, descriptor_limit())
}

/// See [`Stream::reserve_left_percent`](crate::Stream::reserve_left_percent).
pub(crate) fn reserve_left_percent(newest: &TcpStream) -> u64 {
    // The kernel hands out the lowest free descriptor, so all those below the newest are in use.
    let in_use = newest.as_raw_fd() as u64 + 1;
    let limit = descriptor_limit();
    let free = limit.saturating_sub(in_use);
    let reserve = RESERVED_DESCRIPTORS.min(limit / 2);
    100 * free.min(reserve) / reserve.max(1)
}

/// The most file descriptors that the process may have open.
fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
