//! The threads on which a command runs.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use paddock_server::Config;
use tokio::runtime::Builder;

const RETURN_MEMORY_EVERY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Threads {
    /// How many worker threads serve clients and run Raft. The default is half the cores
    #[arg(
        long,
        value_name = "N",
        value_parser = RangedU64ValueParser::<usize>::from(1..=Config::MAX_WORKER_THREADS as u64)
    )]
    threads: Option<usize>,
}

impl Threads {
    /// The count that the option gives, or else the one in the file, or else half the cores. The
    /// I/O threads and the kernel's network work need the other half.
    pub fn count(&self, in_file: Option<usize>) -> usize {
        self.threads.or(in_file).unwrap_or_else(|| {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            (cores / 2).clamp(1, Config::MAX_WORKER_THREADS)
        })
    }
}

/// Runs a command that serves clients, with `threads` worker threads.
pub fn run_server(threads: usize, command: impl Future<Output = Result<()>>) -> Result<()> {
    std::thread::spawn(return_freed_memory);
    // A single thread does better without the scheduler that shares tasks between threads.
    let mut builder =
        if threads > 1 { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let runtime =
        builder.worker_threads(threads).thread_name("paddock-worker").enable_all().build();
    runtime.context("cannot start the worker threads")?.block_on(command)
}

/// Runs any other command, on the calling thread alone.
pub fn run_client<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// Keeps giving freed memory back to the operating system. By itself the allocator does that only
/// while it is busy, so an idle member would stay at its peak size.
fn return_freed_memory() {
    loop {
        std::thread::sleep(RETURN_MEMORY_EVERY);
        mimalloc::collect(false);
    }
}
