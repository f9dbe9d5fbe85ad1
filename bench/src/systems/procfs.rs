//! A process's memory and processor time, from Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};

/// The unit of the times in `/proc/PID/stat`, which Linux calls `USER_HZ`.
const TICKS_PER_SECOND: f64 = 100.0;

/// The place of `utime` among the fields that follow the command's name. `stime` comes next.
const UTIME_FIELD: usize = 11;

pub fn resident_mb(pid: u32) -> Result<f64> {
    Ok(status_number(pid, "VmRSS:")? * 1024.0 / 1e6)
}

pub fn is_traced(pid: u32) -> Result<bool> {
    Ok(status_number(pid, "TracerPid:")? != 0.0)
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
