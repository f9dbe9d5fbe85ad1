//! The command's exit codes. Scripts rely on them, above all to learn whether anything has changed.

use std::io;
use std::process::ExitCode;

use paddock_client::{AdminError, Error, Outcome, Refusal};

use crate::output;

pub const HELP: &str = "\
Exit codes:
  0  The command succeeded.
  1  The command was refused or failed. Nothing was changed.
  2  The arguments are wrong.
  3  The cluster did not answer. Nothing was changed.
  4  The cluster did not answer, or long work failed part way. Something may have changed.
  5  `status` found a member that is not serving, or members whose digests differ.";

const FAILED: u8 = 1;
const BAD_ARGUMENTS: u8 = 2;
const NO_ANSWER: u8 = 3;
const MAY_HAVE_CHANGED: u8 = 4;
pub const UNHEALTHY: u8 = 5;

/// The exit code by which a shell reports that a signal ended a command.
pub fn killed_by(signal: i32) -> u8 {
    (128 + signal) as u8
}

/// Context for an error, which says that the failed work had already changed something.
#[derive(Debug)]
pub struct Unfinished;

impl std::fmt::Display for Unfinished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("only part of the work was done")
    }
}

/// Prints an error, and returns the exit code for it.
pub fn report(error: &anyhow::Error) -> ExitCode {
    // A broken pipe means that the reader has all that it wanted, as in `paddock ls / | head -1`.
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::print_error(error);
    if let Some(AdminError::Refused(Refusal::NotAuthorized)) = error.downcast_ref() {
        eprintln!(
            "paddock: give --admin-token-file the file `paddock/admin-token` from a member's data \
             directory"
        );
    }
    code_of(error).into()
}

fn code_of(error: &anyhow::Error) -> u8 {
    if error.is::<Unfinished>() {
        return MAY_HAVE_CHANGED;
    }
    if let Some(error) = error.downcast_ref::<Error>() {
        return match error {
            _ if error.outcome() == Outcome::Unknown => MAY_HAVE_CHANGED,
            Error::Unreachable(_) | Error::Deadline(_) | Error::SessionEnded(_) => NO_ANSWER,
            Error::BadPath { .. } | Error::BadConnectString { .. } | Error::TooLarge(_) => {
                BAD_ARGUMENTS
            }
            _ => FAILED,
        };
    }
    match error.downcast_ref() {
        Some(AdminError::Unanswered(_) | AdminError::Refused(Refusal::Unconfirmed(_))) => {
            MAY_HAVE_CHANGED
        }
        Some(AdminError::Unreachable(_)) => NO_ANSWER,
        _ => FAILED,
    }
}
