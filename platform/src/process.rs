//! Facts about this process, which are only ever reported.

use rustix::process::{Resource, getrlimit};

/// The machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// How many file descriptors are open, and how many may be.
pub fn file_descriptors() -> (usize, u64) {
    (std::fs::read_dir("/dev/fd").map_or(0, Iterator::count), descriptor_limit())
}

pub(crate) fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
