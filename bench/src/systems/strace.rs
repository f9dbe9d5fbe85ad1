//! Slow fsyncs for any program, from outside it: strace delays the return of each one.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::system::STRACE;

/// Runs `command` with slow fsyncs from its start. The seccomp filter keeps all other system calls
/// at full speed.
pub fn wrap(command: &Command, delay: Duration) -> Command {
    let mut strace = delaying_fsyncs(delay);
    strace.arg("--seccomp-bpf").arg(command.as_std().get_program());
    strace.args(command.as_std().get_args());
    strace
}

/// Slows the fsyncs of a running process for as long as the command runs. A running process cannot
/// be given a seccomp filter, so each of its other system calls stops briefly too.
pub fn attach(pid: u32, delay: Duration) -> Command {
    let mut strace = delaying_fsyncs(delay);
    // strace complains whenever a thread is killed in the middle of a delay.
    strace.args(["-p", &pid.to_string()]).stderr(Stdio::null());
    strace
}

fn delaying_fsyncs(delay: Duration) -> Command {
    let mut strace = Command::new(STRACE);
    strace
        .args(["-f", "-o", "/dev/null"])
        .args(["-e", "trace=fsync,fdatasync"])
        .args(["-e", &format!("inject=fsync,fdatasync:delay_exit={}", delay.as_micros())]);
    strace
}
