//! Reads ZooKeeper's `zoo.cfg` and its `myid` file.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::properties::{Properties, read_text};
use super::server_line::{ServerLine, join};
use super::{Config, ConfigError, ServerId};

const DEFAULT_TICK_MS: u32 = 3000;
const MILLISECONDS: &str = "a number of milliseconds";

/// Keys that begin so ask for protection, or for a quorum, that Paddock does not give. Each has the
/// values, in lower case, with which it asks for nothing.
const UNSUPPORTED: [(&str, &[&str]); 17] = [
    ("audit.enable", &["false"]),
    ("authProvider.", &[]),
    ("client.portUnification", &["false"]),
    ("DigestAuthenticationProvider.digestAlg", &["sha1", "sha-1"]),
    ("DigestAuthenticationProvider.enabled", &["true"]),
    ("enforce.auth.enabled", &["false"]),
    ("enforceQuota", &["false"]),
    ("group.", &[]),
    ("portUnification", &["false"]),
    ("quorum.auth.enableSasl", &["false"]),
    ("quorum.auth.learnerRequireSasl", &["false"]),
    ("quorum.auth.serverRequireSasl", &["false"]),
    ("requireClientAuthScheme", &[]),
    ("secureClientPort", &[]),
    ("sessionRequireClientSASLAuth", &["false"]),
    ("ssl", &["false", "need", "x509", "tlsv1.2", "tlsv1.2,tlsv1.3", "tlsv1.3,tlsv1.2"]),
    ("weight.", &[]),
];

pub fn read(path: &Path) -> Result<Config, ConfigError> {
    let mut file = Properties::read(path)?;
    let data_dir: Option<PathBuf> = file.take("dataDir", "a directory")?;
    let servers = match file.take::<PathBuf>("dynamicConfigFile", "a file")? {
        Some(dynamic) => {
            let mut dynamic = Properties::read(&dynamic)?;
            dynamic.values.remove("version");
            let servers = take_servers(&mut dynamic)?;
            review_the_rest(&dynamic).map(|()| servers)?
        }
        None => take_servers(&mut file)?,
    };
    let id = data_dir.as_ref().map(|dir| read_myid(&dir.join("myid"), &servers)).transpose()?;
    let own = id.and_then(|id| servers.get(&id));
    let secure = take_address(&mut file, "secureClientPort", "0.0.0.0")?;
    // Beside a secure port, 0 is how ZooKeeper is told to have no plain one.
    let plain = take_client_address(&mut file, own)?
        .filter(|plain| secure.is_none() || !plain.ends_with(":0"));
    let client_address = plain.or(secure.clone());
    let (Some(id), Some(data_dir), Some(client_address)) = (id, data_dir, client_address.clone())
    else {
        let is_listed = id.is_none() && servers.values().any(|server| server.clients.is_some());
        let needs_port = client_address.is_none() && !is_listed;
        let lines = [(id.is_none(), "dataDir=/var/lib/paddock"), (needs_port, "clientPort=2181")];
        let lines =
            lines.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, line)| line.into());
        return Err(ConfigError::Missing { path: path.into(), lines: lines.collect() });
    };
    // As in ZooKeeper, the `server.N` lines decide who observes.
    file.values.remove("peerType");

    let tick = file.take("tickTime", MILLISECONDS)?.unwrap_or(DEFAULT_TICK_MS);
    let tick = Duration::from_millis(tick.into());
    let default = Config::new(data_dir);
    let config = Config {
        id,
        client_address,
        log_dir: file.take("dataLogDir", "a directory")?,
        observers: servers.iter().filter(|(_, line)| line.is_observer).map(|(id, _)| *id).collect(),
        members: servers.into_iter().map(|(id, line)| (id, line.peers)).collect(),
        hears_peers_everywhere: file.take_flag("quorumListenOnAllIPs")?,
        tick,
        session_timeouts: take_session_timeouts(&mut file, tick)?,
        connections_per_address: file
            .take("maxClientCnxns", "a number")?
            .filter(|limit| *limit > 0),
        http_address: take_address(&mut file, "httpPort", "127.0.0.1")?,
        http_hosts: file.take_list("httpHosts").into_iter().flatten().collect(),
        max_tree_bytes: file.take("maxTreeBytes", "a number")?.unwrap_or(default.max_tree_bytes),
        max_watches: file.take("maxWatches", "a number")?.unwrap_or(default.max_watches),
        max_watches_per_connection: file
            .take("maxWatchesPerConnection", "a number")?
            .unwrap_or(default.max_watches_per_connection),
        max_buffered_bytes: file
            .take("maxBufferedBytes", "a number")?
            .unwrap_or(default.max_buffered_bytes),
        ..default
    };
    let config = file
        .take_list("4lw.commands.whitelist")
        .into_iter()
        .fold(config, Config::four_letter_words);
    let config = file
        .take("maxCnxns", "a number")?
        .and_then(NonZeroU32::new)
        .into_iter()
        .fold(config, Config::max_connections);
    let config = config.secured_by(&mut file, secure)?;
    review_the_rest(&file)?;
    config.validate().map(|()| config)
}

/// A server that is alone needs no `myid`.
fn read_myid(
    path: &Path,
    servers: &BTreeMap<ServerId, ServerLine>,
) -> Result<ServerId, ConfigError> {
    if servers.len() <= 1 && !path.exists() {
        return Ok(servers.keys().next().copied().unwrap_or(1));
    }
    let text = read_text(path)?;
    text.trim().parse().map_err(|_| ConfigError::BadValue {
        path: path.into(),
        key: "the server's id".into(),
        value: text.trim().chars().take(40).collect(),
        expected: "a number",
    })
}

fn take_servers(file: &mut Properties) -> Result<BTreeMap<ServerId, ServerLine>, ConfigError> {
    let lines: Vec<_> = file.values.extract_if(.., |key, _| key.starts_with("server.")).collect();
    let parse = |(key, value): (String, String)| match key["server.".len()..].parse() {
        Ok(id) => match ServerLine::parse(&value) {
            Some(line) => Ok((id, line)),
            None => Err(file.bad_value(key, value, ServerLine::FORM)),
        },
        Err(_) => Err(file.bad_value("a key".into(), key, "`server.` and a number")),
    };
    lines.into_iter().map(parse).collect()
}

/// The keys are `port` and `portAddress`.
fn take_address(
    file: &mut Properties,
    port: &str,
    default_host: &str,
) -> Result<Option<String>, ConfigError> {
    let Some(number) = file.take(port, "a port number")? else { return Ok(None) };
    let host: Option<String> = file.take(&format!("{port}Address"), "a host name or an address")?;
    Ok(Some(join(Some(host.as_deref().unwrap_or(default_host)), number)))
}

fn take_client_address(
    file: &mut Properties,
    own: Option<&ServerLine>,
) -> Result<Option<String>, ConfigError> {
    let host: Option<String> = file.take("clientPortAddress", "a host name or an address")?;
    let port: Option<u16> = file.take("clientPort", "a port number")?;
    let listed = own.and_then(|own| own.clients.clone());
    let listed_port = listed.as_ref().and_then(|address| address.rsplit(':').next()?.parse().ok());
    Ok(match host {
        // It may be there to keep clients off the other interfaces, so it always counts.
        Some(host) => port.or(listed_port).map(|port| join(Some(&host), port)),
        None => listed.or(port.map(|port| join(None, port))),
    })
}

fn take_session_timeouts(
    file: &mut Properties,
    tick: Duration,
) -> Result<RangeInclusive<Duration>, ConfigError> {
    let mut timeout = |key, default_ticks| {
        // ZooKeeper reads -1 as "not set".
        let millis = file.take::<i32>(key, MILLISECONDS)?.filter(|millis| *millis != -1);
        let given = millis.map(|millis| Duration::from_millis(millis.max(0) as u64));
        Ok::<_, ConfigError>(given.unwrap_or(tick * default_ticks))
    };
    Ok(timeout("minSessionTimeout", 2)?..=timeout("maxSessionTimeout", 20)?)
}

fn review_the_rest(Properties { path, values }: &Properties) -> Result<(), ConfigError> {
    for (key, value) in values.iter().filter(|(_, value)| !value.is_empty()) {
        let (name, value) = (key.trim_start_matches("zookeeper."), value.to_lowercase());
        let asks = |(prefix, harmless): &(&str, &[&str])| {
            name.starts_with(prefix) && !harmless.contains(&&*value)
        };
        // Names are always verified.
        if UNSUPPORTED.iter().any(asks) && !name.ends_with(".hostnameVerification") {
            return Err(ConfigError::Unsupported { path: path.clone(), key: key.clone() });
        }
    }
    if !values.is_empty() {
        tracing::info!(
            "these keys in {path:?} have no effect here: {:?}",
            Vec::from_iter(values.keys())
        );
    }
    Ok(())
}
