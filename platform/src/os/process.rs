//! Facts about this process and its machine.

use rustix::process::{Resource, getrlimit};

/// The machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// How many file descriptors the process has open, and the most that it may have.
pub fn file_descriptors() -> (usize, u64) {
    // Since Linux 6.2 the directory's size is the count, which saves listing every connection.
    let open = match std::fs::metadata("/proc/self/fd") {
        Ok(directory) if directory.len() > 0 => directory.len() as usize,
        _ => std::fs::read_dir("/dev/fd").map_or(0, Iterator::count),
    };
    (open, descriptor_limit())
}

/// The most file descriptors that the process may have open.
pub(crate) fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
