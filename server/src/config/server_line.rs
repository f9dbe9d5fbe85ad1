//! The value of a `server.N` line.

use std::net::Ipv6Addr;

pub struct ServerLine {
    pub peers: String,
    pub is_observer: bool,
    pub clients: Option<String>,
}

impl ServerLine {
    pub const FORM: &str = "host:peerPort:electionPort[:participant|:observer][;[host:]clientPort]";

    pub fn parse(line: &str) -> Option<Self> {
        let line: String = line.split_whitespace().collect();
        let (peers, clients) = line.split_once(';').map_or((&*line, None), |(a, b)| (a, Some(b)));
        let (peers, is_observer) = match peers.rsplit_once(':')? {
            (rest, role) if role.eq_ignore_ascii_case("observer") => (rest, true),
            (rest, role) if role.eq_ignore_ascii_case("participant") => (rest, false),
            _ => (peers, false),
        };
        // Raft needs one port, so the election port goes unused.
        let (peers, election_port) = peers.rsplit_once(':')?;
        election_port.parse::<u16>().ok()?;
        let clients = match clients.filter(|clients| !clients.is_empty()) {
            None => None,
            Some(clients) if clients.contains(':') => Some(address(clients)?),
            Some(port) => Some(join(None, port.parse().ok()?)),
        };
        Some(Self { peers: address(peers)?, is_observer, clients })
    }
}

/// The line for a member at `address`. It has no election port, and Java's parser needs some number.
pub fn server_line(address: &str, is_observer: bool) -> String {
    format!("{address}:0:{}", if is_observer { "observer" } else { "participant" })
}

/// With no host, ZooKeeper listens on all interfaces.
pub fn join(host: Option<&str>, port: u16) -> String {
    match host.unwrap_or("0.0.0.0") {
        host if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]:{port}"),
        host => format!("{host}:{port}"),
    }
}

fn address(text: &str) -> Option<String> {
    let (host, port) = text.rsplit_once(':')?;
    let is_ipv6 = host.trim_matches(['[', ']']).parse::<Ipv6Addr>().is_ok();
    let is_host = is_ipv6 || !(host.is_empty() || host.contains([':', '|', '#']));
    Some(join(Some(host), port.parse().ok()?)).filter(|_| is_host)
}
