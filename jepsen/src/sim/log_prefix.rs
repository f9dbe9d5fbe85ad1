//! Begins each line of a simulation's log with the simulated time, and with who wrote it.

use std::fmt;

use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use super::{scheduler, simulation};

pub struct LogPrefix;

impl FormatTime for LogPrefix {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        write!(out, "{:8.3} s", simulation::elapsed().as_secs_f64())?;
        match scheduler::running() {
            Some(endpoint) => write!(out, " {endpoint}"),
            None => Ok(()),
        }
    }
}
