//! TLS over any [`Stream`], from PEM files.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::der::Decode;

use crate::{Stream, Writer};

/// Why a PEM file cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {path:?} as {purpose} in PEM form: {cause}")]
pub struct TlsError {
    path: PathBuf,
    purpose: &'static str,
    cause: String,
}

/// Whom one end trusts, and how it proves who it is. The default trusts nobody and proves nothing.
#[derive(Clone, Default)]
pub struct Tls {
    roots: Option<Arc<RootCertStore>>,
    own: Option<Arc<SingleCertAndKey>>,
}

/// Whether a server asks its callers for certificates. One that is shown must always be valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum ClientAuth {
    /// It does not ask.
    None,
    /// It asks, and takes callers that have none too.
    Want,
    /// It takes only callers that have one.
    Need,
}

impl Tls {
    /// Trusts the authorities whose certificates are in this file, and no others.
    pub fn trust(self, authorities: impl AsRef<Path>) -> Result<Self, TlsError> {
        let (path, mut roots) = (authorities.as_ref(), RootCertStore::empty());
        for certificate in certificates(path)? {
            roots.add(certificate).map_err(bad(path, "an authority"))?;
        }
        Ok(Self { roots: Some(roots.into()), ..self })
    }

    /// Proves who it is with this chain of certificates and its unencrypted key. They may be one file.
    pub fn certificate(
        self,
        chain: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Result<Self, TlsError> {
        let (chain, path) = (certificates(chain.as_ref())?, key.as_ref());
        // The parser's own messages may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&read(path, "a key")?)
            .map_err(|_| bad(path, "a key")("it holds no unencrypted private key"))?;
        let own = CertifiedKey::from_der(chain, key, &provider())
            .map_err(bad(path, "the certificate's key"))?;
        Ok(Self { own: Some(Arc::new(own.into())), ..self })
    }

    /// Makes the handshake as the caller. The other end must prove that it is the host in `address`.
    pub async fn connect(&self, stream: Stream, address: &str) -> io::Result<Stream> {
        let roots = self.roots.clone().unwrap_or_else(|| RootCertStore::empty().into());
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(io::Error::other)?.with_root_certificates(roots);
        let config = match self.own.clone() {
            Some(own) => builder.with_client_cert_resolver(own),
            None => builder.with_no_client_auth(),
        };
        let Stream { reader, writer, peer, reserve_left_percent } = stream;
        let secured = TlsConnector::from(Arc::new(config))
            .connect(host(address)?, tokio::io::join(reader, writer));
        Ok(split(secured.await?, peer, reserve_left_percent))
    }

    /// What a server needs. It fails without a certificate, or if it is to ask for some and trusts nobody.
    pub fn acceptor(&self, client_auth: ClientAuth) -> Result<Acceptor, &'static str> {
        let own = self.own.clone().ok_or("it has no certificate")?;
        let roots = self.roots.clone().unwrap_or_else(|| RootCertStore::empty().into());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider());
        let verifier = match client_auth {
            ClientAuth::None => Ok(WebPkiClientVerifier::no_client_auth()),
            ClientAuth::Want => verifier.allow_unauthenticated().build(),
            ClientAuth::Need => verifier.build(),
        };
        let verifier =
            verifier.map_err(|_| "it asks callers for certificates, but trusts no authority")?;
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|_| "no version of TLS is available")?;
        Ok(Acceptor(
            Arc::new(builder.with_client_cert_verifier(verifier).with_cert_resolver(own)).into(),
        ))
    }
}

/// Leaves out the key.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

/// The server's side of TLS.
#[derive(Clone)]
pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    /// Makes the handshake. Returns the caller's certificate too, which is valid, if it showed one.
    pub async fn accept(&self, stream: Stream) -> io::Result<(Stream, Option<Certificate>)> {
        let Stream { reader, writer, peer, reserve_left_percent } = stream;
        let secured = self.0.accept(tokio::io::join(reader, writer)).await?;
        let shown = secured.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        Ok((split(secured, peer, reserve_left_percent), shown.map(Certificate)))
    }
}

/// A caller's certificate.
pub struct Certificate(CertificateDer<'static>);

impl Certificate {
    /// Its subject, such as `CN=app,O=Example`, unless that is empty.
    pub fn subject(&self) -> Option<String> {
        let subject = x509_cert::Certificate::from_der(&self.0).ok()?.tbs_certificate.subject;
        Some(subject.to_string()).filter(|subject| !subject.is_empty())
    }

    /// Whether it was issued for the host in `address`.
    pub fn names(&self, address: &str) -> bool {
        let parsed = ParsedCertificate::try_from(&self.0).ok().zip(host(address).ok());
        parsed.is_some_and(|(own, host)| rustls::client::verify_server_name(&own, &host).is_ok())
    }
}

/// Named at each use, since a library must not install a default for the whole process.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
)]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn host(address: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(crate::host_of(address).to_owned()).map_err(io::Error::other)
}

fn bad<E: ToString>(path: &Path, purpose: &'static str) -> impl FnOnce(E) -> TlsError {
    move |cause| TlsError { path: path.into(), purpose, cause: cause.to_string() }
}

fn read(path: &Path, purpose: &'static str) -> Result<Vec<u8>, TlsError> {
    crate::read_text(path).map(String::into_bytes).map_err(bad(path, purpose))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&read(path, "certificates")?).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| bad(path, "certificates")("it holds none, or a broken one"))
}

fn split(
    secured: impl AsyncRead + AsyncWrite + Send + Sync + 'static,
    peer: std::net::SocketAddr,
    reserve_left_percent: u64,
) -> Stream {
    let (reader, writer) = tokio::io::split(secured);
    let writer = Box::new(Flushing { inner: Box::new(writer), accepted: None });
    Stream { reader: Box::new(reader), writer, peer, reserve_left_percent }
}

/// Reports a write only once the socket has it, as a plain stream does, so nobody needs to flush.
/// A write that is dropped must be made again with the same bytes first.
struct Flushing {
    inner: Writer,
    accepted: Option<usize>,
}

impl AsyncWrite for Flushing {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.accepted.is_none() {
            self.accepted = Some(ready!(Pin::new(&mut self.inner).poll_write(cx, bytes))?);
        }
        ready!(self.as_mut().poll_flush(cx))?;
        Poll::Ready(Ok(self.accepted.take().unwrap_or_default()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
