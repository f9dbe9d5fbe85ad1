//! The value of a `server.N` line, which gives one member's addresses and role.

use std::net::Ipv6Addr;

use paddock_platform::HostPort;

/// The host on which ZooKeeper listens for clients when it is given none.
pub const ALL_INTERFACES: &str = "0.0.0.0";

const OBSERVER: &str = "observer";
const VOTER: &str = "participant";

pub struct ServerLine {
    /// The `host:port` on which the member listens for other members.
    pub peers: String,
    pub is_observer: bool,
    /// The `host:port` on which the member listens for clients, if the line gives one.
    pub clients: Option<String>,
}

impl ServerLine {
    pub const FORM: &str = "host:peerPort:electionPort[:participant|:observer][;[host:]clientPort]";

    /// Parses a line, or returns `None` if it does not have the form of [`ServerLine::FORM`].
    pub fn parse(line: &str) -> Option<Self> {
        let line: String = line.split_whitespace().collect();
        let (peers, clients) = line.split_once(';').unwrap_or((&line, ""));
        let (peers, is_observer) = match peers.rsplit_once(':')? {
            (rest, role) if role.eq_ignore_ascii_case(OBSERVER) => (rest, true),
            (rest, role) if role.eq_ignore_ascii_case(VOTER) => (rest, false),
            _ => (peers, false),
        };
        // Raft needs only one port, so the election port is checked and then dropped.
        let (peers, election_port) = peers.rsplit_once(':')?;
        election_port.parse::<u16>().ok()?;
        let clients = match clients {
            "" => None,
            address if address.contains(':') => Some(parse_address(address)?),
            port => Some(HostPort::join(ALL_INTERFACES, port.parse().ok()?)),
        };
        Some(Self { peers: parse_address(peers)?, is_observer, clients })
    }
}

/// Writes the line for a member at `address`. The election port is 0, because Paddock has none and
/// ZooKeeper's parser needs some number there.
pub fn server_line(address: &str, is_observer: bool) -> String {
    format!("{address}:0:{}", if is_observer { OBSERVER } else { VOTER })
}

/// Checks a `host:port`, and puts brackets around an IPv6 host that lacks them.
fn parse_address(text: &str) -> Option<String> {
    let address = HostPort::split(text);
    let host = address.host;
    let port = address.port_number()?;
    let is_ipv6 = host.trim_matches(['[', ']']).parse::<Ipv6Addr>().is_ok();
    // ZooKeeper puts `|` between several addresses of one member, which Paddock does not support.
    let is_name_or_ipv4 = !host.is_empty() && !host.contains([':', '|', '#']);
    (is_ipv6 || is_name_or_ipv4).then(|| HostPort::join(host, port))
}
