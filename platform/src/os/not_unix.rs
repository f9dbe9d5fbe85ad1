//! Facts about this process and its machine, on Windows. Only a client runs there.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;

/// On Windows, `Instant` counts time spent in suspend.
pub(crate) fn monotonic_time() -> Duration {
    static FIRST_READING: LazyLock<Instant> = LazyLock::new(Instant::now);
    FIRST_READING.elapsed()
}

/// The machine's name.
pub fn host_name() -> String {
    std::env::var("COMPUTERNAME").unwrap_or_default()
}

/// Sockets do not count against a limit on files.
pub(crate) fn reserve_left_percent(_: &TcpStream) -> u64 {
    100
}
