//! The threads on which a command runs.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use paddock_server::Config;
use tokio::runtime::Builder;

const RETURN_MEMORY_EVERY: Duration = Duration::from_secs(1);

#[derive(Args, Clone, Copy)]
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
    /// Gives a member these threads, whatever its file says. The command's own filter decides what
    /// is logged of openraft.
    pub fn configure(self, config: Config) -> Config {
        match self.threads {
            Some(threads) => config.worker_threads(threads).log_openraft(),
            None => config.log_openraft(),
        }
    }
}

/// Runs a command that starts members. Those have threads of their own.
pub fn run_server(command: impl Future<Output = Result<()>>) -> Result<()> {
    std::thread::spawn(return_freed_memory);
    run_client(command)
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
