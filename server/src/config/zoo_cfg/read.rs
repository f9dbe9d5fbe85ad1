//! Reads ZooKeeper's `zoo.cfg`, and the `myid` file that goes with it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use paddock_platform::HostPort;
use strum::VariantArray;

use super::key::{Key, SERVER_PREFIX};
use super::properties::{Properties, read_text};
use super::security::{take_admin_token, take_client_tls, take_peer_tls};
use super::server_line::{ALL_INTERFACES, ServerLine};
use super::unsupported::check_unread_keys;
use crate::config::builder::{Config, Secret, ServerId};
use crate::config::error::ConfigError;

// ZooKeeper's defaults.
const DEFAULT_TICK_MS: u32 = 3000;
const DEFAULT_MIN_SESSION_TICKS: u32 = 2;
const DEFAULT_MAX_SESSION_TICKS: u32 = 20;

/// An error quotes no more than this of a `myid` file, which could hold anything.
const MAX_QUOTED_CHARS: usize = 40;

// What an error says that a value must be.
const DIRECTORY: &str = "a directory";
const HOST: &str = "a host name or an address";
const MILLISECONDS: &str = "a number of milliseconds";
const NUMBER: &str = "a number";
const PORT: &str = "a port number";

type Servers = BTreeMap<ServerId, ServerLine>;

impl Config {
    /// Reads ZooKeeper's `zoo.cfg`, and the `myid` file in the data directory that it names.
    ///
    /// Keys that mean nothing to Paddock are logged and ignored.
    ///
    /// # Errors
    /// Fails if either file cannot be read, if a value is malformed, or if the file asks for
    /// protection that Paddock does not give.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let mut file = Properties::read(path.as_ref())?;

        // These groups of keys depend on each other, so each group is read as a whole.
        let Required { mut config, has_secure_port } = take_required(&mut file)?;
        take_timeouts(&mut file, &mut config)?;
        take_client_tls(&mut file, &mut config, has_secure_port)?;

        for &key in Key::VARIANTS {
            config = take_setting(&mut file, key, config)?;
        }
        check_unread_keys(&file)?;
        config.validate()?;
        Ok(config)
    }
}

/// Applies one key of the file to the configuration. A key that is absent leaves the default.
fn take_setting(
    file: &mut Properties,
    key: Key,
    mut config: Config,
) -> Result<Config, ConfigError> {
    match key {
        Key::HttpPort => {
            config.http_address = take_address(file, key, Key::HttpPortAddress, "127.0.0.1")?;
        }
        Key::HttpHosts => config.http_hosts.extend(file.take_list(key).unwrap_or_default()),
        Key::DataLogDir => config.log_dir = file.take(key, DIRECTORY)?,
        Key::MaxConnections => {
            // In this key and the next, 0 means the same as no line.
            if let Some(limit) = file.take(key, NUMBER)?.and_then(NonZeroU32::new) {
                config = config.max_connections(limit);
            }
        }
        Key::MaxConnectionsPerAddress => {
            config.connections_per_address = file.take(key, NUMBER)?.filter(|limit| *limit > 0);
        }
        Key::MaxTreeBytes => file.take_into(key, NUMBER, &mut config.max_tree_bytes)?,
        Key::MaxWatches => file.take_into(key, NUMBER, &mut config.max_watches)?,
        Key::MaxWatchesPerConnection => {
            file.take_into(key, NUMBER, &mut config.max_watches_per_connection)?;
        }
        Key::MaxBufferedBytes => file.take_into(key, NUMBER, &mut config.max_buffered_bytes)?,
        Key::WorkerThreads => {
            file.take_into(key, "a number of threads", &mut config.worker_threads)?
        }
        Key::FourLetterWords => {
            if let Some(words) = file.take_list(key) {
                config = config.four_letter_words(words);
            }
        }
        Key::PeerTls => config.peer_tls = take_peer_tls(file)?,
        Key::AllowUnauthenticatedPeers => {
            config.allows_unauthenticated_peers = file.take_flag(key)?
        }
        Key::ListenOnAllIps => config.listens_on_all_ips = file.take_flag(key)?,
        Key::SuperSubject => config.super_subject = file.take(key, "a certificate's subject")?,
        Key::SuperDigest => config.super_digest = file.take(key, "user:hash")?.map(Secret),
        Key::AdminTokenFile => config.admin_token = take_admin_token(file)?,

        // As in ZooKeeper, the `server.N` lines decide who observes, so the value is dropped.
        Key::PeerType => _ = file.take_text(key),
        // This key is only printed. The id comes from `myid`.
        Key::ServerId => {}

        // `take_required` reads these keys.
        Key::DataDir
        | Key::DynamicConfigFile
        | Key::ClientPort
        | Key::ClientPortAddress
        | Key::SecureClientPort
        | Key::SecureClientPortAddress => {}
        // `take_timeouts` reads these keys.
        Key::TickTime | Key::MinSessionTimeout | Key::MaxSessionTimeout => {}
        // `take_client_tls` reads these keys.
        Key::ClientAuth
        | Key::EnforceAuth
        | Key::EnforceAuthSchemes
        | Key::ClientKeyStore
        | Key::ClientKeyStoreType
        | Key::ClientKeyFile
        | Key::ClientTrustStore
        | Key::ClientTrustStoreType => {}
        // The arms for `HttpPort` and `PeerTls` read these keys.
        Key::HttpPortAddress
        | Key::PeerKeyStore
        | Key::PeerKeyStoreType
        | Key::PeerKeyFile
        | Key::PeerTrustStore
        | Key::PeerTrustStoreType => {}
    }
    Ok(config)
}

/// What every file must say.
struct Required {
    /// The defaults, with the data directory, the id, the members and the client ports filled in.
    config: Config,
    has_secure_port: bool,
}

fn take_required(file: &mut Properties) -> Result<Required, ConfigError> {
    let data_dir: Option<PathBuf> = file.take(Key::DataDir, DIRECTORY)?;
    let servers = take_servers(file)?;
    let id = data_dir.as_ref().map(|dir| read_myid(&dir.join("myid"), &servers)).transpose()?;

    let secure =
        take_address(file, Key::SecureClientPort, Key::SecureClientPortAddress, ALL_INTERFACES)?;
    let mut plain = take_plain_address(file, id.and_then(|id| servers.get(&id)))?;
    let has_secure_port = secure.is_some();
    if has_secure_port {
        // Beside a secure port, port 0 is how ZooKeeper is told to have no plain one.
        plain = plain.filter(|plain| HostPort::split(plain).port_number() != Some(0));
    }
    let client_address = secure.or_else(|| plain.clone());

    let (Some(id), Some(data_dir), Some(client_address)) = (id, &data_dir, &client_address) else {
        let mut lines = Vec::new();
        if data_dir.is_none() {
            lines.push(format!("{}=/var/lib/paddock", Key::DataDir));
        }
        // Without `myid`, any `server.N` line could be this server's and give it a client port.
        let may_be_listed = id.is_none() && servers.values().any(|line| line.clients.is_some());
        if client_address.is_none() && !may_be_listed {
            lines.push(format!("{}=2181", Key::ClientPort));
        }
        return Err(ConfigError::Missing { path: file.path.clone(), lines });
    };

    let mut config = Config::new(data_dir).id(id).client_address(client_address);
    config.plain_client_address = plain.filter(|plain| plain != client_address);
    for (id, line) in servers {
        config = if line.is_observer {
            config.observer(id, line.peers)
        } else {
            config.member(id, line.peers)
        };
    }
    Ok(Required { config, has_secure_port })
}

/// Takes the `server.N` lines, from the dynamic file if `file` names one.
fn take_servers(file: &mut Properties) -> Result<Servers, ConfigError> {
    let Some(path) = file.take::<PathBuf>(Key::DynamicConfigFile, "a file")? else {
        return take_server_lines(file);
    };
    let mut dynamic = Properties::read(&path)?;
    // ZooKeeper notes here which of its membership changes wrote the file.
    dynamic.unread.remove("version");
    let servers = take_server_lines(&mut dynamic)?;
    check_unread_keys(&dynamic)?;
    Ok(servers)
}

fn take_server_lines(file: &mut Properties) -> Result<Servers, ConfigError> {
    let lines = Vec::from_iter(file.unread.extract_if(.., |key, _| key.starts_with(SERVER_PREFIX)));
    let mut servers = Servers::new();
    for (key, value) in lines {
        let Ok(id) = key[SERVER_PREFIX.len()..].parse() else {
            return Err(file.bad_value("a key", key, "`server.` and a number"));
        };
        let Some(line) = ServerLine::parse(&value) else {
            return Err(file.bad_value(key, value, ServerLine::FORM));
        };
        servers.insert(id, line);
    }
    Ok(servers)
}

/// Reads this server's id. A server that is alone needs no `myid` file.
fn read_myid(path: &Path, servers: &Servers) -> Result<ServerId, ConfigError> {
    if servers.len() <= 1 && !path.exists() {
        return Ok(servers.keys().next().copied().unwrap_or(1));
    }
    let text = read_text(path)?;
    text.trim().parse().map_err(|_| ConfigError::BadValue {
        path: path.into(),
        key: "the server's id".into(),
        value: text.trim().chars().take(MAX_QUOTED_CHARS).collect(),
        expected: NUMBER,
    })
}

/// Takes an address that is given as two keys. Without a port, the host's key is left unread.
fn take_address(
    file: &mut Properties,
    port_key: Key,
    host_key: Key,
    default_host: &str,
) -> Result<Option<String>, ConfigError> {
    let Some(port) = file.take(port_key, PORT)? else { return Ok(None) };
    let host: Option<String> = file.take(host_key, HOST)?;
    Ok(Some(HostPort::join(host.as_deref().unwrap_or(default_host), port)))
}

/// Takes the address of the client port without TLS, which this server's own line may give too.
fn take_plain_address(
    file: &mut Properties,
    own_line: Option<&ServerLine>,
) -> Result<Option<String>, ConfigError> {
    let host: Option<String> = file.take(Key::ClientPortAddress, HOST)?;
    let port: Option<u16> = file.take(Key::ClientPort, PORT)?;
    let listed = own_line.and_then(|line| line.clients.clone());
    Ok(match host {
        // The host may be there to keep clients off other interfaces, so it overrides the line.
        Some(host) => {
            let listed_port = listed.and_then(|address| HostPort::split(&address).port_number());
            port.or(listed_port).map(|port| HostPort::join(&host, port))
        }
        None => listed.or(port.map(|port| HostPort::join(ALL_INTERFACES, port))),
    })
}

/// Takes the bounds on session timeouts, and the tick in which their defaults are measured.
fn take_timeouts(file: &mut Properties, config: &mut Config) -> Result<(), ConfigError> {
    let tick_ms = file.take(Key::TickTime, MILLISECONDS)?.unwrap_or(DEFAULT_TICK_MS);
    config.tick_time = Duration::from_millis(tick_ms.into());
    let shortest = take_timeout(file, Key::MinSessionTimeout)?;
    let longest = take_timeout(file, Key::MaxSessionTimeout)?;
    config.session_timeouts = shortest.unwrap_or(config.tick_time * DEFAULT_MIN_SESSION_TICKS)
        ..=longest.unwrap_or(config.tick_time * DEFAULT_MAX_SESSION_TICKS);
    Ok(())
}

fn take_timeout(file: &mut Properties, key: Key) -> Result<Option<Duration>, ConfigError> {
    // ZooKeeper reads -1 as "not set". Any other negative value becomes 0, which is refused later.
    let millis = file.take::<i32>(key, MILLISECONDS)?.filter(|millis| *millis != -1);
    Ok(millis.map(|millis| Duration::from_millis(millis.max(0) as u64)))
}
