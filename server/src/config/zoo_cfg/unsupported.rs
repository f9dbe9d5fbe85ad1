//! Decides about the keys of a `zoo.cfg` that nothing has read.
//!
//! Most are ZooKeeper's tuning, which is harmless to ignore. But a server that ignored a request
//! for protection would run less safely than its operator believes, so such a key stops the start.

use super::key::Key;
use super::properties::Properties;
use crate::config::error::ConfigError;

/// Begins the keys that name ZooKeeper's authentication plug-ins.
pub const AUTH_PROVIDER_PREFIX: &str = "authProvider.";

/// The prefixes of keys that ask for protection, or for a kind of quorum, that Paddock does not
/// give. Each prefix comes with the values, in lower case, that ask for nothing more than Paddock
/// does.
///
/// A few keys that Paddock knows are here too. They are left unread only where they would have no
/// effect: after `zookeeper.`, in the dynamic file, or without the port that they belong to.
const UNSUPPORTED: [(&str, &[&str]); 17] = [
    ("audit.enable", &["false"]),
    (AUTH_PROVIDER_PREFIX, &[]),
    ("client.portUnification", &["false"]),
    ("DigestAuthenticationProvider.digestAlg", &["sha1", "sha-1"]),
    ("DigestAuthenticationProvider.enabled", &["true"]),
    (Key::EnforceAuth.into_str(), &["false"]),
    ("enforceQuota", &["false"]),
    ("group.", &[]),
    ("portUnification", &["false"]),
    ("quorum.auth.enableSasl", &["false"]),
    ("quorum.auth.learnerRequireSasl", &["false"]),
    ("quorum.auth.serverRequireSasl", &["false"]),
    ("requireClientAuthScheme", &[]),
    (Key::SecureClientPort.into_str(), &[]),
    ("sessionRequireClientSASLAuth", &["false"]),
    ("ssl", &["false", "need", "x509", "tlsv1.2", "tlsv1.2,tlsv1.3", "tlsv1.3,tlsv1.2"]),
    ("weight.", &[]),
];

/// Refuses the file if an unread key asks for protection, and otherwise logs the unread keys.
pub fn check_unread_keys(file: &Properties) -> Result<(), ConfigError> {
    let Properties { path, unread } = file;
    for (key, value) in unread {
        if is_unsupported(key, value) {
            return Err(ConfigError::Unsupported { path: path.clone(), key: key.clone() });
        }
    }
    if !unread.is_empty() {
        let keys = Vec::from_iter(unread.keys());
        tracing::info!("these keys in {path:?} have no effect here: {keys:?}");
    }
    Ok(())
}

fn is_unsupported(key: &str, value: &str) -> bool {
    // Paddock always verifies host names, so no value of that key can ask for more.
    let key = key.trim_start_matches("zookeeper.");
    if value.is_empty() || key.ends_with(".hostnameVerification") {
        return false;
    }
    let value = value.to_lowercase();
    UNSUPPORTED
        .iter()
        .any(|(prefix, harmless)| key.starts_with(prefix) && !harmless.contains(&value.as_str()))
}
