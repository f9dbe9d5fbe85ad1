//! The settings that decide who may do what: TLS and credentials.

#[cfg(feature = "tls")]
use paddock_platform::Tls;
use paddock_platform::{Acceptor, ClientAuth};

use super::builder::{Config, Secret};
use super::error::ConfigError;

impl Config {
    /// Makes the client port accept only TLS connections.
    ///
    /// A client that shows a certificate gets the certificate's subject as its `x509` identity.
    /// With [`ClientAuth::Need`], a client that shows none is not served.
    #[cfg(feature = "tls")]
    pub fn client_tls(self, tls: Tls, client_auth: ClientAuth) -> Self {
        let requires_certificate = client_auth == ClientAuth::Need;
        Self { client_tls: Some((tls, client_auth)), requires_certificate, ..self }
    }

    /// Makes members authenticate each other with mutual TLS.
    ///
    /// Each member's certificate must name the host under which the other members list it.
    #[cfg(feature = "tls")]
    pub fn peer_tls(self, tls: Tls) -> Self {
        Self { peer_tls: Some(tls), ..self }
    }

    /// Lets members connect to each other without authentication, even from other machines.
    ///
    /// Anyone who can reach the port for other members can then read and change anything. Set this
    /// on all members or on none.
    pub fn allow_unauthenticated_peers(self) -> Self {
        Self { allows_unauthenticated_peers: true, ..self }
    }

    /// Sets the credential that this member asks of an administrator.
    ///
    /// By default the cluster generates a random credential, which each member keeps in the file at
    /// [`Config::admin_token_path`].
    pub fn admin_token(self, token: impl Into<String>) -> Self {
        Self { admin_token: Some(Secret(token.into())), ..self }
    }

    /// Sets the `digest` user that bypasses all ACLs, as `user:base64(sha1(user:password))`. By
    /// default there is none.
    pub fn super_digest(self, id: impl Into<String>) -> Self {
        Self { super_digest: Some(Secret(id.into())), ..self }
    }

    /// Sets the certificate subject that bypasses all ACLs, such as `CN=admin`. By default there is
    /// none.
    pub fn super_subject(self, subject: impl Into<String>) -> Self {
        Self { super_subject: Some(subject.into()), ..self }
    }

    /// Whether members authenticate by reading each other's key files, as they do on loopback.
    pub(crate) fn authenticates_by_key_file(&self) -> bool {
        self.peer_address().is_some()
            && self.peer_tls.is_none()
            && !self.allows_unauthenticated_peers
            && !self.is_in_memory
    }

    /// The server's side of TLS for the client port, if that port has TLS.
    pub(crate) fn client_acceptor(&self) -> Result<Option<Acceptor>, ConfigError> {
        let Some((tls, client_auth)) = &self.client_tls else { return Ok(None) };
        let acceptor = tls.acceptor(*client_auth);
        acceptor.map(Some).map_err(|problem| ConfigError::Tls { whom: "clients", problem })
    }

    /// The server's side of TLS for the peer port, if that port has TLS.
    pub(crate) fn peer_acceptor(&self) -> Result<Option<Acceptor>, ConfigError> {
        let Some(tls) = &self.peer_tls else { return Ok(None) };
        let acceptor = tls.acceptor(ClientAuth::Need);
        acceptor.map(Some).map_err(|problem| ConfigError::Tls { whom: "other members", problem })
    }
}
