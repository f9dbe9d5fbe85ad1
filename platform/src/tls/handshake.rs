//! Both ends of the TLS handshake, with rustls.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::der::Decode;

use super::stream::into_stream;
use super::{ClientAuth, TlsError, pem};
use crate::address::host_of;
use crate::network::Stream;

/// One end's TLS settings: the authorities that it trusts, and its own certificate.
///
/// The default trusts no authority and has no certificate.
#[derive(Clone, Default)]
pub struct Tls {
    roots: Option<Arc<RootCertStore>>,
    own: Option<Arc<SingleCertAndKey>>,
}

impl Tls {
    /// Trusts the authorities whose certificates are in this file, and no others.
    pub fn trust(self, authorities: impl AsRef<Path>) -> Result<Self, TlsError> {
        let path = authorities.as_ref();
        let mut roots = RootCertStore::empty();
        for certificate in pem::read_certificates(path)? {
            roots.add(certificate).map_err(|error| TlsError::new(path, "an authority", error))?;
        }
        Ok(Self { roots: Some(roots.into()), ..self })
    }

    /// Sets this end's certificate chain and its unencrypted private key. Both may be in one file.
    pub fn certificate(
        self,
        chain: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Result<Self, TlsError> {
        let chain = pem::read_certificates(chain.as_ref())?;
        let key_path = key.as_ref();
        let own = CertifiedKey::from_der(chain, pem::read_key(key_path)?, &provider())
            .map_err(|error| TlsError::new(key_path, "the certificate's key", error))?;
        Ok(Self { own: Some(Arc::new(own.into())), ..self })
    }

    /// Makes the client's side of the handshake. The server's certificate must name the host in
    /// `address`.
    pub async fn connect(&self, stream: Stream, address: &str) -> io::Result<Stream> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(self.trusted_roots());
        let config = match self.own.clone() {
            Some(own) => builder.with_client_cert_resolver(own),
            None => builder.with_no_client_auth(),
        };
        let Stream { reader, writer, peer, reserve_left_percent } = stream;
        let secured = TlsConnector::from(Arc::new(config))
            .connect(server_name(address)?, tokio::io::join(reader, writer))
            .await?;
        Ok(into_stream(secured, peer, reserve_left_percent))
    }

    /// Makes the [`Acceptor`] that a server needs for its side of handshakes.
    ///
    /// # Errors
    /// Fails if this end has no certificate, or if it is to ask callers for theirs but trusts no
    /// authority.
    pub fn acceptor(&self, client_auth: ClientAuth) -> Result<Acceptor, &'static str> {
        let own = self.own.clone().ok_or("it has no certificate")?;
        let verifier =
            WebPkiClientVerifier::builder_with_provider(self.trusted_roots(), provider());
        let verifier = match client_auth {
            ClientAuth::None => Ok(WebPkiClientVerifier::no_client_auth()),
            ClientAuth::Want => verifier.allow_unauthenticated().build(),
            ClientAuth::Need => verifier.build(),
        };
        let verifier =
            verifier.map_err(|_| "it asks callers for certificates, but trusts no authority")?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|_| "no version of TLS is available")?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(own);
        Ok(Acceptor(Arc::new(config).into()))
    }

    fn trusted_roots(&self) -> Arc<RootCertStore> {
        self.roots.clone().unwrap_or_else(|| RootCertStore::empty().into())
    }
}

/// The output has no fields, so that the private key cannot reach a log.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

/// The server's side of TLS.
#[derive(Clone)]
pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    /// Makes the server's side of the handshake. Returns the encrypted stream, and the caller's
    /// verified certificate if the caller showed one.
    pub async fn accept(&self, stream: Stream) -> io::Result<(Stream, Option<Certificate>)> {
        let Stream { reader, writer, peer, reserve_left_percent } = stream;
        let secured = self.0.accept(tokio::io::join(reader, writer)).await?;
        let (_, connection) = secured.get_ref();
        let shown = connection.peer_certificates().and_then(|chain| chain.first()).cloned();
        Ok((into_stream(secured, peer, reserve_left_percent), shown.map(Certificate)))
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor").finish_non_exhaustive()
    }
}

/// A caller's certificate.
#[derive(Debug)]
pub struct Certificate(CertificateDer<'static>);

impl Certificate {
    /// The certificate's subject, such as `CN=app,O=Example`, or `None` if that is empty.
    pub fn subject(&self) -> Option<String> {
        let subject = x509_cert::Certificate::from_der(&self.0).ok()?.tbs_certificate.subject;
        Some(subject.to_string()).filter(|subject| !subject.is_empty())
    }

    /// Whether the certificate was issued for the host in `address`.
    pub fn names(&self, address: &str) -> bool {
        let Ok(certificate) = ParsedCertificate::try_from(&self.0) else { return false };
        let Ok(name) = server_name(address) else { return false };
        rustls::client::verify_server_name(&certificate, &name).is_ok()
    }
}

/// The cryptography that rustls uses. Every call passes it explicitly, because a library must not
/// install a default for the whole process.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
)]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host_of(address).to_owned()).map_err(io::Error::other)
}
