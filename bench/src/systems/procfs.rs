//! A process's memory and processor time, from Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};

/// The unit of the times in `/proc/PID/stat`, which Linux calls `USER_HZ`.
const TICKS_PER_SECOND: f64 = 100.0;

/// The place of `utime` among the fields that follow the command's name. `stime` comes next.
const UTIME_FIELD: usize = 11;

/// The command to `/proc/PID/clear_refs` that makes the present resident memory the peak.
const RESET_PEAK_MEMORY: &str = "5";

pub fn resident_mb(pid: u32) -> Result<f64> {
    status_mb(pid, "VmRSS:")
}

/// Follows a process's resident memory from one moment on. The kernel keeps the peak, so no burst
/// is missed.
pub struct MemoryTracker {
    pid: u32,
    first_mb: f64,
}

impl MemoryTracker {
    pub fn start(pid: u32) -> Result<Self> {
        fs::write(format!("/proc/{pid}/clear_refs"), RESET_PEAK_MEMORY)?;
        Ok(Self { pid, first_mb: status_mb(pid, "VmHWM:")? })
    }

    pub fn peak_growth_mb(&self) -> Result<f64> {
        Ok((status_mb(self.pid, "VmHWM:")? - self.first_mb).max(0.0))
    }
}

pub fn is_traced(pid: u32) -> Result<bool> {
    Ok(status_number(pid, "TracerPid:")? != 0.0)
}

fn status_mb(pid: u32, label: &str) -> Result<f64> {
    Ok(status_number(pid, label)? * 1024.0 / 1e6)
}

fn status_number(pid: u32, label: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(label));
    let value = value.with_context(|| format!("/proc has no {label}"))?;
    Ok(value.trim_end_matches("kB").trim().parse()?)
}

/// The time that the process has spent on a processor, in user mode and in the kernel.
pub fn processor_seconds(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The name is in brackets, and may contain spaces.
    let (_pid_and_name, fields) = stat.rsplit_once(") ").context("/proc has no name")?;
    let mut ticks = 0.0;
    for field in fields.split(' ').skip(UTIME_FIELD).take(2) {
        ticks += field.parse::<f64>()?;
    }
    Ok(ticks / TICKS_PER_SECOND)
}
