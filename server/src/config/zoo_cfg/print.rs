//! Prints a configuration as the lines of a `zoo.cfg`.

use std::collections::BTreeSet;

use paddock_platform::HostPort;
use strum::VariantArray;

use super::key::{Key, SERVER_PREFIX};
use super::security::X509_SCHEME;
use super::server_line::server_line;
use crate::config::builder::Config;

impl Config {
    /// Lists the settings that are in effect, as the keys and values of a `zoo.cfg`.
    ///
    /// The list leaves out secrets, and the paths of the credential's file and of the PEM files.
    pub fn settings(&self) -> Vec<(String, String)> {
        let mut settings = Vec::new();
        for &key in Key::VARIANTS {
            if let Some(value) = value_of(key, self) {
                settings.push((key.to_string(), value));
            }
        }
        for (id, address) in &self.members {
            let line = server_line(address, self.observers.contains(id));
            settings.push((format!("{SERVER_PREFIX}{id}"), line));
        }
        settings
    }
}

/// The value to print for a key, or `None` if the key gets no line.
fn value_of(key: Key, config: &Config) -> Option<String> {
    let value = match key {
        Key::ClientPort => plain_address(config)?.port?.into(),
        Key::ClientPortAddress => plain_address(config)?.host.into(),
        Key::SecureClientPort => secure_address(config)?.port?.into(),
        Key::SecureClientPortAddress => secure_address(config)?.host.into(),
        Key::HttpPort => with_port(config.http_address.as_ref()?)?.port?.into(),
        Key::HttpPortAddress => with_port(config.http_address.as_ref()?)?.host.into(),
        Key::HttpHosts => list(&config.http_hosts)?,
        Key::DataDir => config.data_dir.display().to_string(),
        Key::DataLogDir => config.log_dir().display().to_string(),
        Key::TickTime => config.tick_time.as_millis().to_string(),
        Key::MinSessionTimeout => config.session_timeouts.start().as_millis().to_string(),
        Key::MaxSessionTimeout => config.session_timeouts.end().as_millis().to_string(),
        Key::MaxConnections => config.max_connections.to_string(),
        Key::MaxConnectionsPerAddress => config.connections_per_address.unwrap_or(0).to_string(),
        Key::MaxTreeBytes => config.max_tree_bytes.to_string(),
        Key::MaxWatches => config.max_watches.to_string(),
        Key::MaxWatchesPerConnection => config.max_watches_per_connection.to_string(),
        Key::MaxBufferedBytes => config.max_buffered_bytes.to_string(),
        Key::WorkerThreads => config.own_worker_threads()?.to_string(),
        Key::FourLetterWords => list(&config.words)?,
        Key::EnforceAuth => config.requires_certificate.to_string(),
        Key::EnforceAuthSchemes => config.requires_certificate.then_some(X509_SCHEME)?.into(),
        Key::PeerTls => config.peer_tls.is_some().to_string(),
        Key::AllowUnauthenticatedPeers => config.allows_unauthenticated_peers.to_string(),
        Key::ListenOnAllIps => config.listens_on_all_ips.to_string(),
        Key::ServerId => config.id.to_string(),
        Key::ClientAuth => config.client_tls.as_ref().map(|(_, auth)| auth.to_string())?,
        Key::SuperSubject => config.super_subject.clone()?,

        // Secrets must stay out, because the `conf` word shows these lines to any caller.
        Key::SuperDigest | Key::AdminTokenFile => return None,
        // A `Config` keeps what the PEM files hold, but not their paths.
        Key::ClientKeyStore
        | Key::ClientKeyStoreType
        | Key::ClientKeyFile
        | Key::ClientTrustStore
        | Key::ClientTrustStoreType
        | Key::PeerKeyStore
        | Key::PeerKeyStoreType
        | Key::PeerKeyFile
        | Key::PeerTrustStore
        | Key::PeerTrustStoreType => return None,
        // The printed `server.N` lines say all that these keys do.
        Key::DynamicConfigFile | Key::PeerType => return None,
    };
    Some(value)
}

/// The address of the client port without TLS, if there is one.
fn plain_address(config: &Config) -> Option<HostPort<'_>> {
    match config.client_tls {
        Some(_) => with_port(config.plain_client_address.as_ref()?),
        None => with_port(config.client_address.as_ref()?),
    }
}

/// The address of the client port with TLS, if there is one.
fn secure_address(config: &Config) -> Option<HostPort<'_>> {
    config.client_tls.as_ref().and(with_port(config.client_address.as_ref()?))
}

/// Splits an address. A builder method takes any text, so the address may lack its port.
fn with_port(address: &str) -> Option<HostPort<'_>> {
    Some(HostPort::split(address)).filter(|address| address.port.is_some())
}

/// Joins items with commas, unless there are none.
fn list(items: &BTreeSet<String>) -> Option<String> {
    (!items.is_empty()).then(|| Vec::from_iter(items.iter().map(String::as_str)).join(","))
}
