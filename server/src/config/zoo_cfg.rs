//! Reads ZooKeeper's `zoo.cfg`, a Java properties file, and its `myid` file.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use java_properties::PropertiesIter;

use super::{Config, ConfigError, Secret, ServerId};

const DEFAULT_TICK_MS: u32 = 3000;

/// Keys that begin so ask for protection, or for a quorum, that Paddock does not give.
const UNSUPPORTED: [&str; 14] = [
    "authProvider.",
    "client.portUnification",
    "dynamicConfigFile",
    "enforce.auth.enabled",
    "enforceQuota",
    "group.",
    "peerType",
    "quorum.auth.",
    "requireClientAuthScheme",
    "secureClientPort",
    "sessionRequireClientSASLAuth",
    "ssl.",
    "sslQuorum",
    "weight.",
];

pub fn read(path: &Path) -> Result<Config, ConfigError> {
    let mut file = Properties::read(path)?;
    let data_dir: PathBuf =
        file.take("dataDir", "a directory")?.ok_or_else(|| file.missing("dataDir"))?;
    let servers = file.take_servers()?;
    let id = read_myid(&data_dir.join("myid"), servers.keys().copied().collect())?;

    let host: Option<String> = file.take("clientPortAddress", "a host name or an address")?;
    let port: Option<u16> = file.take("clientPort", "a port number")?;
    let client_address = match (port, servers.get(&id).and_then(|own| own.clients.clone())) {
        (Some(port), _) if host.is_some() => join(host.as_deref(), port),
        (_, Some(address)) => address,
        (Some(port), None) => join(None, port),
        (None, None) => return Err(file.missing("clientPort")),
    };

    let tick = file.take("tickTime", "a number of milliseconds")?.unwrap_or(DEFAULT_TICK_MS);
    let mut timeout = |key, default_ticks| {
        // ZooKeeper reads -1 as "not set".
        let millis =
            file.take::<i32>(key, "a number of milliseconds")?.filter(|millis| *millis != -1);
        let millis = millis.map_or(u64::from(tick) * default_ticks, |millis| millis.max(0) as u64);
        Ok::<_, ConfigError>(Duration::from_millis(millis))
    };
    let session_timeouts = timeout("minSessionTimeout", 2)?..=timeout("maxSessionTimeout", 20)?;

    let super_digest =
        file.take("DigestAuthenticationProvider.superDigest", "user:hash")?.map(Secret);
    file.review_the_rest()?;
    let members = servers.into_iter().map(|(id, server)| (id, server.peers)).collect();
    let config = Config {
        id,
        client_address,
        members,
        session_timeouts,
        super_digest,
        ..Config::new(data_dir)
    };
    config.validate().map(|()| config)
}

/// A server that is alone needs no `myid`.
fn read_myid(path: &Path, listed: Vec<ServerId>) -> Result<ServerId, ConfigError> {
    if listed.len() <= 1 && !path.exists() {
        return Ok(listed.first().copied().unwrap_or(1));
    }
    let text = read_text(path)?;
    text.trim().parse().map_err(|_| ConfigError::BadValue {
        path: path.into(),
        key: "the server's id".into(),
        value: text.trim().chars().take(40).collect(),
        expected: "a number",
    })
}

fn read_text(path: &Path) -> Result<String, ConfigError> {
    let bytes = fs::read(path).map_err(|error| unreadable(path, error))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn unreadable(path: &Path, cause: impl ToString) -> ConfigError {
    ConfigError::Unreadable { path: path.into(), cause: cause.to_string() }
}

/// With no host, ZooKeeper listens on all interfaces.
fn join(host: Option<&str>, port: u16) -> String {
    match host.unwrap_or("0.0.0.0") {
        host if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]:{port}"),
        host => format!("{host}:{port}"),
    }
}

/// The value of a `server.N` line.
struct ServerLine {
    peers: String,
    clients: Option<String>,
}

impl ServerLine {
    const FORM: &str = "host:peerPort:electionPort[:participant][;[host:]clientPort]";

    fn parse(line: &str) -> Option<Self> {
        let (peers, clients) =
            line.split_once(';').map_or((line, None), |(a, b)| (a, Some(b.trim())));
        // Raft needs one port, so the election port goes unused.
        let (peers, election_port) =
            peers.trim().trim_end_matches(":participant").rsplit_once(':')?;
        let (host, port) = peers.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
        election_port.parse::<u16>().ok()?;
        let clients = match clients.map(|clients| clients.rsplit_once(':').ok_or(clients)) {
            None => None,
            Some(Ok((host, port))) => Some(join(Some(host), port.parse().ok()?)),
            Some(Err(port)) => Some(join(None, port.parse().ok()?)),
        };
        Some(Self { peers: join(Some(host), port.parse().ok()?), clients })
    }
}

/// The keys that have not been used yet.
struct Properties<'a> {
    path: &'a Path,
    values: BTreeMap<String, String>,
}

impl<'a> Properties<'a> {
    fn read(path: &'a Path) -> Result<Self, ConfigError> {
        let mut values = BTreeMap::new();
        PropertiesIter::new_with_encoding(read_text(path)?.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| _ = values.insert(key.trim().into(), value.trim().into()))
            .map_err(|error| unreadable(path, error))?;
        Ok(Self { path, values })
    }

    fn take<T: FromStr>(
        &mut self,
        key: &str,
        expected: &'static str,
    ) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.values.remove(key) else { return Ok(None) };
        let parsed = value.parse().ok().filter(|_| !value.is_empty());
        parsed.map(Some).ok_or_else(|| self.bad_value(key.into(), value, expected))
    }

    fn take_servers(&mut self) -> Result<BTreeMap<ServerId, ServerLine>, ConfigError> {
        let lines: Vec<_> =
            self.values.extract_if(.., |key, _| key.starts_with("server.")).collect();
        let parse = |(key, value): (String, String)| match key["server.".len()..].parse() {
            Ok(id) => Ok((
                id,
                ServerLine::parse(&value)
                    .ok_or_else(|| self.bad_value(key, value, ServerLine::FORM))?,
            )),
            Err(_) => Err(self.bad_value("a key".into(), key, "`server.` and a number")),
        };
        lines.into_iter().map(parse).collect()
    }

    fn review_the_rest(&self) -> Result<(), ConfigError> {
        for (key, value) in &self.values {
            let name = key.trim_start_matches("zookeeper.");
            let is_harmless = ["", "false", "participant"].contains(&value.to_lowercase().as_str());
            if !is_harmless && UNSUPPORTED.iter().any(|prefix| name.starts_with(prefix)) {
                return Err(ConfigError::Unsupported { path: self.path.into(), key: key.clone() });
            }
        }
        if !self.values.is_empty() {
            let keys: Vec<_> = self.values.keys().collect();
            tracing::info!("these keys in {:?} have no effect here: {keys:?}", self.path);
        }
        Ok(())
    }

    fn missing(&self, key: &'static str) -> ConfigError {
        ConfigError::Missing { path: self.path.into(), key }
    }

    fn bad_value(&self, key: String, value: String, expected: &'static str) -> ConfigError {
        ConfigError::BadValue { path: self.path.into(), key, value, expected }
    }
}
