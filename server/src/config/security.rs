//! The settings that decide who may do what: TLS and credentials.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use paddock_platform::{Acceptor, ClientAuth, Tls};

use super::properties::{Properties, read_text};
use super::{Config, ConfigError};

const PEM_FILE: &str = "a PEM file";

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl Config {
    /// Makes the client port take only TLS. A client that shows a certificate has its subject as an
    /// `x509` identity, and with [`ClientAuth::Need`] no other client is served.
    pub fn client_tls(self, tls: Tls, client_auth: ClientAuth) -> Self {
        let requires_certificate = client_auth == ClientAuth::Need;
        Self { client_tls: Some((tls, client_auth)), requires_certificate, ..self }
    }

    /// Makes members prove themselves to each other. Each one's certificate must name the host under
    /// which the others list it.
    pub fn peer_tls(self, tls: Tls) -> Self {
        Self { peer_tls: Some(tls), ..self }
    }

    /// Lets members connect without proving themselves, and their port be off loopback without TLS.
    /// Whoever reaches it can then read and change anything. Set it on all members or on none.
    pub fn allow_unauthenticated_peers(self) -> Self {
        Self { allows_unauthenticated_peers: true, ..self }
    }

    /// Sets the administrator's credential for this member. By default the cluster draws one, which
    /// each member keeps in [`Config::admin_token_path`].
    pub fn admin_token(self, token: impl Into<String>) -> Self {
        Self { admin_token: Some(Secret(token.into())), ..self }
    }

    /// Names the `digest` identity that passes every ACL, as `user:base64(sha1(user:password))`.
    pub fn super_digest(self, id: impl Into<String>) -> Self {
        Self { super_digest: Some(Secret(id.into())), ..self }
    }

    /// Names the certificate's subject that passes every ACL, such as `CN=admin`.
    pub fn super_subject(self, subject: impl Into<String>) -> Self {
        Self { super_subject: Some(subject.into()), ..self }
    }

    /// Whether members prove themselves by reading each other's key files, as they do on loopback.
    pub(crate) fn proves_by_key(&self) -> bool {
        self.peer_address().is_some()
            && self.peer_tls.is_none()
            && !self.allows_unauthenticated_peers
    }

    pub(crate) fn client_acceptor(&self) -> Result<Option<Acceptor>, ConfigError> {
        let acceptor =
            self.client_tls.as_ref().map(|(tls, client_auth)| tls.acceptor(*client_auth));
        acceptor.transpose().map_err(|problem| ConfigError::Tls { whom: "clients", problem })
    }

    pub(crate) fn peer_acceptor(&self) -> Result<Option<Acceptor>, ConfigError> {
        let acceptor = self.peer_tls.as_ref().map(|tls| tls.acceptor(ClientAuth::Need));
        acceptor.transpose().map_err(|problem| ConfigError::Tls { whom: "other members", problem })
    }

    pub(super) fn validate_security(&self) -> Result<(), ConfigError> {
        if self.admin_token.as_ref().is_some_and(|token| !(16..=1024).contains(&token.0.len())) {
            return Err(ConfigError::WeakToken);
        }
        self.client_acceptor().and(self.peer_acceptor()).map(drop)
    }

    /// Takes the keys of a `zoo.cfg`. `secure` is the address that its `secureClientPort` gives.
    pub(super) fn secured_by(
        mut self,
        file: &mut Properties,
        secure: Option<String>,
    ) -> Result<Self, ConfigError> {
        let client_auth =
            file.take("ssl.clientAuth", "need, want or none")?.unwrap_or(ClientAuth::Need);
        self.requires_certificate = file.take_flag("enforce.auth.enabled")?;
        let schemes = file.values.remove("enforce.auth.schemes");
        // Any password at all gives a `digest` identity, so only a certificate proves anything.
        if self.requires_certificate && (secure.is_none() || schemes.as_deref() != Some("x509")) {
            let value = schemes.unwrap_or_default();
            return Err(file.bad_value(
                "enforce.auth.schemes".into(),
                value,
                "`x509`, with a `secureClientPort`",
            ));
        }
        if let Some(secure) = secure {
            let client_auth =
                if self.requires_certificate { ClientAuth::Need } else { client_auth };
            self.client_tls = Some((take_tls(file, "ssl")?, client_auth));
            let plain = std::mem::replace(&mut self.client_address, secure);
            self.plain_client_address = Some(plain).filter(|plain| *plain != self.client_address);
            self.requires_certificate |=
                client_auth == ClientAuth::Need && self.plain_client_address.is_none();
            file.values.retain(|key, class| {
                !(key.starts_with("authProvider.")
                    && class.ends_with(".X509AuthenticationProvider"))
            });
        }
        if file.take_flag("sslQuorum")? {
            self.peer_tls = Some(take_tls(file, "ssl.quorum")?);
        }
        self.allows_unauthenticated_peers = file.take_flag("allowUnauthenticatedPeers")?;
        self.super_digest =
            file.take("DigestAuthenticationProvider.superDigest", "user:hash")?.map(Secret);
        self.super_subject =
            file.take("X509AuthenticationProvider.superUser", "a certificate's subject")?;
        if let Some(path) = file.take::<PathBuf>("adminTokenFile", "a file")? {
            self.admin_token = Some(Secret(read_text(&path)?.trim().into()));
            if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0) {
                return Err(ConfigError::ExposedToken { path });
            }
        }
        Ok(self)
    }
}

/// ZooKeeper's keys for a key store and a trust store. It takes PEM files too.
fn take_tls(file: &mut Properties, prefix: &str) -> Result<Tls, ConfigError> {
    for store in ["keyStore", "trustStore"] {
        // Any other type is left, and so refused.
        file.values.retain(|key, kind| {
            *key != format!("{prefix}.{store}.type") || !kind.eq_ignore_ascii_case("pem")
        });
    }
    let mut take = |key| file.take::<PathBuf>(&format!("{prefix}.{key}"), PEM_FILE);
    let (chain, key, trusted) =
        (take("keyStore.location")?, take("keyFile")?, take("trustStore.location")?);
    let lines = vec![format!("{prefix}.keyStore.location=member.pem")];
    let chain = chain.ok_or_else(|| ConfigError::Missing { path: file.path.clone(), lines })?;
    let tls = Tls::default().certificate(&chain, key.as_ref().unwrap_or(&chain))?;
    Ok(trusted.iter().try_fold(tls, Tls::trust)?)
}
