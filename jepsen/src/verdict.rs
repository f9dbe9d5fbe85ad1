//! What a check concludes: valid, a violation, or no verdict. Having no verdict is never a pass.

use crate::history::Operation;

/// `Ok` means valid. A verdict is a `Result` so that a checker can chain its rules with `?`.
pub type Verdict = Result<(), NotValid>;

/// Why a history is not called valid. [`violation`] and [`no_verdict`] make one.
#[derive(Clone, Debug)]
pub enum NotValid {
    /// The history breaks a rule.
    Violation {
        /// What is wrong, in plain words.
        reason: String,
        /// The smallest part of the history that was found to show the violation.
        evidence: Vec<Operation>,
    },
    /// The history proves nothing either way. Jepsen calls this `:unknown`.
    NoVerdict(String),
}

/// A malformed history gets no verdict.
impl From<anyhow::Error> for NotValid {
    fn from(error: anyhow::Error) -> Self {
        Self::NoVerdict(format!("{error:#}"))
    }
}

/// Reports a violation. The report draws `evidence`, so give the few operations that conflict.
pub fn violation<'a, T>(
    reason: impl Into<String>,
    evidence: impl IntoIterator<Item = &'a Operation>,
) -> Result<T, NotValid> {
    let mut evidence: Vec<_> = evidence.into_iter().cloned().collect();
    evidence.sort_by_key(|operation| operation.invoked);
    evidence.dedup_by_key(|operation| operation.invoked);
    Err(NotValid::Violation { reason: reason.into(), evidence })
}

/// Says that the history proves nothing either way, which is never a pass.
pub fn no_verdict<T>(reason: impl Into<String>) -> Result<T, NotValid> {
    Err(NotValid::NoVerdict(reason.into()))
}

/// The verdict on one workload, or on one property of the whole run.
#[derive(Clone, Debug)]
pub struct NamedVerdict {
    pub name: &'static str,
    pub verdict: Verdict,
}

impl NamedVerdict {
    pub fn validity(&self) -> Validity {
        match self.verdict {
            Ok(()) => Validity::Valid,
            Err(NotValid::NoVerdict(_)) => Validity::NoVerdict,
            Err(NotValid::Violation { .. }) => Validity::Violation,
        }
    }

    /// Why the verdict is not "valid".
    pub fn reason(&self) -> Option<&str> {
        match &self.verdict {
            Ok(()) => None,
            Err(NotValid::NoVerdict(reason) | NotValid::Violation { reason, .. }) => Some(reason),
        }
    }

    pub fn evidence(&self) -> &[Operation] {
        match &self.verdict {
            Err(NotValid::Violation { evidence, .. }) => evidence,
            _ => &[],
        }
    }
}

/// A verdict without its details. The worst of several is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Validity {
    #[strum(to_string = "valid")]
    Valid,
    #[strum(to_string = "no verdict")]
    NoVerdict,
    #[strum(to_string = "VIOLATION")]
    Violation,
}

impl Validity {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Valid => 0,
            Self::Violation => 1,
            Self::NoVerdict => 2,
        }
    }
}
