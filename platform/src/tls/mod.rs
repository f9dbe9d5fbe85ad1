//! TLS over any [`Stream`](crate::Stream), with certificates and keys from PEM files.
//!
//! A handshake takes a plain stream and returns an encrypted one of the same type, so no other code
//! needs to know whether a connection has TLS, or whether the build has.

#[cfg_attr(not(feature = "tls"), path = "left_out.rs")]
mod handshake;
#[cfg(feature = "tls")]
mod pem;
#[cfg(feature = "tls")]
mod stream;

use std::path::{Path, PathBuf};

pub use handshake::{Acceptor, Certificate, Tls};

/// Whether a server asks its callers for certificates. An invalid certificate is always refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "server", derive(strum::Display, strum::EnumString))]
#[cfg_attr(feature = "server", strum(serialize_all = "lowercase", ascii_case_insensitive))]
pub enum ClientAuth {
    /// The server does not ask for a certificate.
    None,
    /// The server asks for a certificate, but also accepts callers that have none.
    Want,
    /// The server accepts only callers that have a certificate.
    Need,
}

/// Why a PEM file cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {path:?} as {purpose} in PEM form: {cause}")]
pub struct TlsError {
    path: PathBuf,
    purpose: &'static str,
    cause: String,
}

impl TlsError {
    fn new(path: &Path, purpose: &'static str, cause: impl ToString) -> Self {
        Self { path: path.into(), purpose, cause: cause.to_string() }
    }
}
