//! The launcher of `paddock lock`, a process that waits for the lock and then becomes the command.
//!
//! The [watchdog](crate::watchdog) must know the command's process id before the command runs. If
//! it were told afterwards, the wrapper could be stopped in between, and the command could leave
//! the watchdog's process group and never be found.
//!
//! So the wrapper starts this binary again as a launcher, and gives the watchdog the launcher's id.
//! Only then does it send the fencing token through a pipe. The launcher replaces itself with the
//! command, which keeps the id. If the pipe closes without a token, the command never runs.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use nix::errno::Errno;
use nix::unistd::{Pid, close, execve};
use rustix::io::{FdFlags, fcntl_setfd};
use signal_hook::consts::SIGPIPE;
use tokio::process::Child;

use crate::output::print_error;

/// The launcher's hidden subcommand, and the name of its process while it waits.
pub const NAME: &str = "lock-launcher";

const TOKEN_VARIABLE: &str = "PADDOCK_FENCING_TOKEN";

/// Where programs are looked for if `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

// The exit codes that a shell gives for a command that it cannot start.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// The wrapper's handle on the process that is first the launcher and then the command.
pub struct Launcher {
    pub process: Child,
    /// The process forgets its id once it has ended, but its process group may live on.
    pub pid: Pid,
    pipe: PipeWriter,
}

impl Launcher {
    /// Starts a launcher in `group`, for the command that `words` spell.
    pub fn start(words: &[OsString], group: Pid) -> Result<Self> {
        // The standard streams belong to the command, so the pipe is inherited beside them.
        let (reader, pipe) = io::pipe()?;
        fcntl_setfd(&reader, FdFlags::empty())?;
        let process = tokio::process::Command::new(std::env::current_exe()?)
            .arg0(NAME)
            .args([NAME, &reader.as_raw_fd().to_string(), "--"])
            .args(words)
            .process_group(group.as_raw())
            .spawn()
            .context("cannot start the process that launches the command")?;
        let id = process.id().expect("a child has an id until it is waited for");
        Ok(Self { process, pid: Pid::from_raw(id as i32), pipe })
    }

    /// Lets the command run, with this fencing token.
    pub fn launch(&mut self, token: u64) {
        // The write fails only if the launcher has ended, and then its exit status says why.
        self.pipe.write_all(&token.to_ne_bytes()).ok();
    }
}

#[derive(Args)]
pub struct Command {
    /// The inherited pipe through which the fencing token comes
    pipe: RawFd,
    /// The command to run, and its arguments
    #[arg(last = true, required = true)]
    words: Vec<OsString>,
}

impl Command {
    /// The launcher's `main`. It returns only if the command does not run.
    pub fn run(&self) -> ExitCode {
        let error = match self.wait_for_token() {
            Ok(token) => {
                let Err(error) = exec(&self.words, token);
                error
            }
            // The wrapper has ended without the lock, so nobody waits for this process.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return ExitCode::FAILURE,
            Err(error) => io::Error::other(format!("cannot read the fencing token: {error}")),
        };
        print_error(&anyhow!("cannot run {:?}: {error}", self.words[0]));
        if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }.into()
    }

    fn wait_for_token(&self) -> io::Result<u64> {
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_name(&CString::new(NAME)?)?;
        // Safe code cannot turn a number into a `File`, so the pipe is opened again by its path.
        // The original is closed so that the command does not inherit it.
        let mut pipe = File::open(format!("/dev/fd/{}", self.pipe))?;
        close(self.pipe)?;
        let mut token = [0; size_of::<u64>()];
        pipe.read_exact(&mut token)?;
        Ok(u64::from_ne_bytes(token))
    }
}

/// Replaces this process with the command.
///
/// The standard library's `exec` will not do. It hands a file that the kernel cannot run, such as a
/// binary for another machine, to `sh` as a script, where the exit code must be 126.
fn exec(words: &[OsString], token: u64) -> io::Result<Infallible> {
    let arguments = words.iter().map(c_string).collect::<io::Result<Vec<_>>>()?;
    let mut environment = vec![c_string(format!("{TOKEN_VARIABLE}={token}"))?];
    for (name, value) in std::env::vars_os().filter(|(name, _)| name != TOKEN_VARIABLE) {
        environment.push(c_string([name, value].join(OsStr::new("=")))?);
    }
    // Every Rust program ignores SIGPIPE, and the command would inherit that. A signal that is
    // caught gets its default action back instead.
    signal_hook::flag::register(SIGPIPE, Arc::default())?;

    let mut failure = Errno::ENOENT;
    for path in paths_to_try(&words[0]) {
        let Err(errno) = execve(&c_string(path)?, &arguments, &environment);
        match errno {
            // A later folder may still have the program. A file that was found but may not be run
            // explains a failure best.
            Errno::ENOENT | Errno::ENOTDIR | Errno::ESTALE if failure == Errno::EACCES => {}
            Errno::ENOENT | Errno::ENOTDIR | Errno::ESTALE | Errno::EACCES => failure = errno,
            _ => return Err(errno.into()),
        }
    }
    Err(failure.into())
}

/// The files that a program's name may stand for, in the order in which a shell tries them.
fn paths_to_try(program: &OsStr) -> Vec<PathBuf> {
    if program.is_empty() || program.as_bytes().contains(&b'/') {
        return vec![program.into()];
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    std::env::split_paths(&folders).map(|folder| folder.join(program)).collect()
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}
