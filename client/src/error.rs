//! Why a call failed, and whether it may have taken effect all the same.

use std::fmt;

use paddock_proto::path::PathError;
use paddock_proto::{ErrorCode, MAX_MULTI_STEPS, MAX_REQUEST_BYTES, Malformed};

/// Why a call failed. Unless [`Error::outcome`] is unknown, it has changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the call.
    #[error("{path:?}: {code}")]
    Refused {
        /// Why.
        code: ErrorCode,
        /// The node that the call named.
        path: String,
    },
    /// The server refused one step of a transaction, and so made none.
    #[error("step {step} of the transaction, on {path:?}: {code}")]
    Aborted {
        /// The step's index, from zero.
        step: usize,
        /// Why.
        code: ErrorCode,
        /// The node that the step named.
        path: String,
    },
    /// No answer came in time. A write that was sent may still take effect, but only before any
    /// later write of this session.
    #[error("the cluster did not answer in time; it may be unreachable or have no quorum ({0})")]
    Deadline(Outcome),
    /// The session expired or was closed. Its ephemeral nodes, watches and locks are gone. After
    /// an expiry, later calls use a new session.
    #[error("the session has ended ({0})")]
    SessionEnded(Outcome),
    /// Only with a ZooKeeper server, which cannot recognise a repeated write: the connection broke
    /// before the reply came, so the outcome is unknown.
    #[error("the connection to ZooKeeper broke during a write ({})", Outcome::Unknown)]
    Interrupted,
    /// The path is not valid, so nothing was sent.
    #[error("{path:?} is not a valid path: {cause}")]
    BadPath {
        /// The path.
        path: String,
        /// What is wrong with it.
        cause: PathError,
    },
    /// The request is too long, so nothing was sent.
    #[error("the request takes {0} bytes, but the limit is {MAX_REQUEST_BYTES}")]
    TooLarge(usize),
    /// The transaction has too many steps, so nothing was sent.
    #[error("the transaction has {0} steps, but the limit is {MAX_MULTI_STEPS}")]
    TooManySteps(usize),
    /// A recipe's node holds something that the recipe cannot use.
    #[error("{path:?}: {problem}")]
    BadData {
        /// The node.
        path: String,
        /// What is wrong with its data.
        problem: &'static str,
    },
    /// Unanswered calls take up 256 MiB already, so nothing was sent.
    #[error("too many calls are waiting for answers; await some before making more")]
    QueueFull,
    /// The connect string cannot be read.
    #[error("{text:?} is not a connect string like \"host:2181,host:2182/chroot\": {problem}")]
    BadConnectString {
        /// The string.
        text: String,
        /// What is wrong with it.
        problem: String,
    },
    /// No server gave the client its first session in time. The text has each one's last failure.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// The call uses one of Paddock's extensions, as locks and recipes do, and the server lacks it.
    #[error("the server is ZooKeeper or an older Paddock, and lacks what this call needs")]
    NeedsPaddock,
    /// The server's reply makes no sense, so the outcome is unknown.
    #[error("cannot read the server's reply: {0}")]
    Malformed(#[from] Malformed),
}

/// Whether a call that got no answer may have changed something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It has changed nothing, and never will.
    NoEffect,
    /// It took effect once, or not at all.
    Unknown,
}

impl Error {
    /// The server's reason, if it refused the call.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } | Self::Aborted { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the call may have taken effect.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Deadline(outcome) | Self::SessionEnded(outcome) => *outcome,
            Self::Interrupted | Self::Malformed(_) => Outcome::Unknown,
            _ => Outcome::NoEffect,
        }
    }

    pub(crate) fn refused(path: &str) -> impl FnOnce(ErrorCode) -> Self {
        move |code| Self::Refused { code, path: path.into() }
    }
}

/// Turns one refusal into `None`.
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
