//! Reads certificates and private keys from PEM files.

use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::TlsError;
use crate::os::read_text;

/// Reads all the certificates in a file, which must hold at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let text = read_text(path).map_err(|error| TlsError::new(path, "certificates", error))?;
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(TlsError::new(path, "certificates", "it holds none, or a broken one")),
    }
}

/// Reads the first private key in a file.
pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    let text = read_text(path).map_err(|error| TlsError::new(path, "a key", error))?;
    // The parser's own message is dropped, because it may quote the key.
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| TlsError::new(path, "a key", "it holds no unencrypted private key"))
}
