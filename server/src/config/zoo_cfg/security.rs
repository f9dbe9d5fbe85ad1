//! Reads the keys of a `zoo.cfg` that set up TLS and credentials.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use paddock_platform::{ClientAuth, Tls};

use super::key::Key;
use super::properties::{Properties, read_text};
use super::unsupported::AUTH_PROVIDER_PREFIX;
use crate::config::builder::{Config, Secret};
use crate::config::error::ConfigError;

/// The only scheme that can be enforced. Any password at all gives a `digest` identity, so only a
/// certificate proves anything about a client.
pub const X509_SCHEME: &str = "x509";

const PEM_FILE: &str = "a PEM file";
const READABLE_BY_OTHERS: u32 = 0o004;

/// The keys that name one port's key store and trust store.
struct StoreKeys {
    key_store: Key,
    key_file: Key,
    trust_store: Key,
    store_types: [Key; 2],
}

const CLIENT_STORES: StoreKeys = StoreKeys {
    key_store: Key::ClientKeyStore,
    key_file: Key::ClientKeyFile,
    trust_store: Key::ClientTrustStore,
    store_types: [Key::ClientKeyStoreType, Key::ClientTrustStoreType],
};

const PEER_STORES: StoreKeys = StoreKeys {
    key_store: Key::PeerKeyStore,
    key_file: Key::PeerKeyFile,
    trust_store: Key::PeerTrustStore,
    store_types: [Key::PeerKeyStoreType, Key::PeerTrustStoreType],
};

/// Takes the keys for TLS on the client port. `config` must have its client addresses already.
pub fn take_client_tls(
    file: &mut Properties,
    config: &mut Config,
    has_secure_port: bool,
) -> Result<(), ConfigError> {
    let client_auth = file.take(Key::ClientAuth, "need, want or none")?.unwrap_or(ClientAuth::Need);
    let enforces_auth = file.take_flag(Key::EnforceAuth)?;
    let schemes = file.take_text(Key::EnforceAuthSchemes).unwrap_or_default();
    if enforces_auth && !(has_secure_port && schemes == X509_SCHEME) {
        let expected = "`x509`, with a `secureClientPort`";
        return Err(file.bad_value(Key::EnforceAuthSchemes, schemes, expected));
    }
    if !has_secure_port {
        return Ok(());
    }

    let client_auth = if enforces_auth { ClientAuth::Need } else { client_auth };
    config.client_tls = Some((take_tls(file, &CLIENT_STORES)?, client_auth));
    // A plain port beside the secure one serves clients without certificates, unless the file
    // enforces authentication.
    config.requires_certificate =
        enforces_auth || (client_auth == ClientAuth::Need && config.plain_client_address.is_none());
    // Paddock has ZooKeeper's X.509 plug-in built in. Any other stays unread, and so is refused.
    file.unread.retain(|key, class| {
        !(key.starts_with(AUTH_PROVIDER_PREFIX) && class.ends_with(".X509AuthenticationProvider"))
    });
    Ok(())
}

/// Takes the keys for TLS between members.
pub fn take_peer_tls(file: &mut Properties) -> Result<Option<Tls>, ConfigError> {
    if !file.take_flag(Key::PeerTls)? {
        return Ok(None);
    }
    take_tls(file, &PEER_STORES).map(Some)
}

/// Reads the administrator's credential from the file that the configuration names, if any.
pub fn take_admin_token(file: &mut Properties) -> Result<Option<Secret>, ConfigError> {
    let Some(path) = file.take::<PathBuf>(Key::AdminTokenFile, "a file")? else { return Ok(None) };
    let token = Secret(read_text(&path)?.trim().into());
    if path.metadata().is_ok_and(|file| file.permissions().mode() & READABLE_BY_OTHERS != 0) {
        return Err(ConfigError::ExposedToken { path });
    }
    Ok(Some(token))
}

/// Loads a key store and a trust store. Of ZooKeeper's formats for them, Paddock reads only PEM.
fn take_tls(file: &mut Properties, keys: &StoreKeys) -> Result<Tls, ConfigError> {
    for store_type in keys.store_types {
        // Any other type stays unread, and so is refused.
        file.unread.retain(|key, value| {
            !(key == store_type.into_str() && value.eq_ignore_ascii_case("pem"))
        });
    }
    let chain: Option<PathBuf> = file.take(keys.key_store, PEM_FILE)?;
    let private_key: Option<PathBuf> = file.take(keys.key_file, PEM_FILE)?;
    let authorities: Option<PathBuf> = file.take(keys.trust_store, PEM_FILE)?;
    let Some(chain) = chain else {
        let lines = vec![format!("{}=member.pem", keys.key_store)];
        return Err(ConfigError::Missing { path: file.path.clone(), lines });
    };
    let mut tls = Tls::default().certificate(&chain, private_key.as_ref().unwrap_or(&chain))?;
    if let Some(authorities) = authorities {
        tls = tls.trust(authorities)?;
    }
    Ok(tls)
}
