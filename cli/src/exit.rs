//! What the exit code says. Scripts rely on these.

use std::io;
use std::process::ExitCode;

use paddock_client::{AdminError, Error, Outcome, Refusal};

use crate::output;

pub const HELP: &str = "\
Exit codes:
  0  done
  1  refused, or failed; nothing was changed
  2  bad arguments
  3  the cluster did not answer; nothing was changed
  4  the cluster did not answer, or long work failed part way; something may have changed
  5  `status` found a member that is not serving, or digests that differ";

pub const UNHEALTHY: u8 = 5;

/// Marks the failure of work that had begun to change things.
#[derive(Debug)]
pub struct Unfinished;

impl std::fmt::Display for Unfinished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("only part of the work was done")
    }
}

/// Prints an error, and gives its code.
pub fn report(error: &anyhow::Error) -> ExitCode {
    // The reader has what it wanted, as in `paddock ls / | head -1`.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    output::complain(error);
    if let Some(AdminError::Refused(Refusal::NotAuthorized)) = error.downcast_ref() {
        eprintln!(
            "paddock: give --admin-token-file the file `paddock/admin-token` from a member's data directory"
        );
    }
    ExitCode::from(match error.downcast_ref::<Error>() {
        _ if error.is::<Unfinished>() => 4,
        Some(error) if error.outcome() == Outcome::Unknown => 4,
        Some(Error::Unreachable(_) | Error::Deadline(_) | Error::SessionEnded(_)) => 3,
        Some(Error::BadPath { .. } | Error::BadConnectString { .. } | Error::TooLarge(_)) => 2,
        _ => match error.downcast_ref() {
            Some(AdminError::Unanswered(_) | AdminError::Refused(Refusal::Unconfirmed(_))) => 4,
            Some(AdminError::Unreachable(_)) => 3,
            _ => 1,
        },
    })
}
