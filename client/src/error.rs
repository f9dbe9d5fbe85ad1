//! Why a call failed, and whether it may have taken effect all the same.

use std::fmt;

use paddock_proto::path::PathError;
use paddock_proto::{ErrorCode, MAX_MULTI_STEPS, MAX_REQUEST_BYTES, Malformed};

/// Why a call failed. The call has changed nothing, unless [`Error::outcome`] is
/// [`Outcome::Unknown`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the call.
    #[error("{path:?}: {code}")]
    Refused {
        /// The server's reason.
        code: ErrorCode,
        /// The znode that the call named.
        path: String,
    },
    /// The server refused one step of a transaction, so none of its steps took effect.
    #[error("step {step} of the transaction, on {path:?}: {code}")]
    Aborted {
        /// The index of the step that failed, counted from zero.
        step: usize,
        /// The server's reason.
        code: ErrorCode,
        /// The znode that the step named.
        path: String,
    },
    /// No answer came in time. A write that was sent may still take effect, but only before any
    /// later write of this session.
    #[error("the cluster did not answer in time; it may be unreachable or have no quorum ({0})")]
    Deadline(Outcome),
    /// The session expired or was closed. Its ephemeral znodes, watches and locks are gone. After
    /// an expiry, later calls use a new session.
    #[error("the session has ended ({0})")]
    SessionEnded(Outcome),
    /// The connection to a ZooKeeper server broke before a write was answered, so its outcome is
    /// unknown. ZooKeeper cannot recognise a repeated write, so the client does not send it again.
    /// This never happens with a Paddock server.
    #[error("the connection to ZooKeeper broke during a write ({})", Outcome::Unknown)]
    Interrupted,
    /// The path is not valid, so nothing was sent.
    #[error("{path:?} is not a valid path: {cause}")]
    BadPath {
        /// The path that was given.
        path: String,
        /// What is wrong with the path.
        #[source]
        cause: PathError,
    },
    /// The request takes this many bytes, which is too many, so nothing was sent.
    #[error("the request takes {0} bytes, but the limit is {MAX_REQUEST_BYTES}")]
    TooLarge(usize),
    /// The transaction has this many steps, which is too many, so nothing was sent.
    #[error("the transaction has {0} steps, but the limit is {MAX_MULTI_STEPS}")]
    TooManySteps(usize),
    /// A recipe's znode holds data that the recipe cannot use.
    #[error("{path:?}: {problem}")]
    BadData {
        /// The znode's path.
        path: String,
        /// What is wrong with the data.
        problem: &'static str,
    },
    /// This client's unanswered calls take up 256 MiB already, so nothing was sent.
    #[error("too many calls are waiting for answers; await some before making more")]
    QueueFull,
    /// The connect string cannot be read.
    #[error("{text:?} is not a connect string like \"host:2181,host:2182/chroot\": {problem}")]
    BadConnectString {
        /// The string that was given.
        text: String,
        /// What is wrong with the string.
        problem: String,
    },
    /// No server gave the client its first session in time. The text has each server's last
    /// failure.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// The call uses one of Paddock's extensions, as locks and recipes do, and the server lacks it.
    #[error("the server is ZooKeeper or an older Paddock, and lacks what this call needs")]
    NeedsPaddock,
    /// The server's reply cannot be read, so the call's outcome is unknown.
    #[error("cannot read the server's reply: {0}")]
    Malformed(#[from] Malformed),
}

/// Whether a call that got no answer may have changed something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The call has changed nothing, and never will.
    NoEffect,
    /// The call takes effect once or not at all, and the client cannot tell which.
    Unknown,
}

impl Error {
    /// Returns the server's reason, if the server refused the call.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } | Self::Aborted { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Returns whether the call may have taken effect.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Deadline(outcome) | Self::SessionEnded(outcome) => *outcome,
            Self::Interrupted | Self::Malformed(_) => Outcome::Unknown,
            _ => Outcome::NoEffect,
        }
    }

    /// Returns a function that turns the server's error code into an error about `path`.
    pub(crate) fn refused(path: &str) -> impl FnOnce(ErrorCode) -> Self {
        move |code| Self::Refused { code, path: path.into() }
    }
}

/// Turns the error with this `code` into `None`, for callers to whom it is an ordinary answer.
pub(crate) fn unless<T>(code: ErrorCode, result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(code) => Ok(None),
        result => result.map(Some),
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoEffect => "nothing was changed",
            Self::Unknown => "the write may or may not have taken effect",
        })
    }
}
