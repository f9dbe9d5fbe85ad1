//! Addresses as text: `host:port`, where the host is a name, an IPv4 address or an `[IPv6]`
//! address.
//!
//! This module only splits and joins. Callers decide which hosts and ports they accept, because
//! those rules differ: port 0 means "any free port" to a server, and is a mistake in a client.

use std::net::Ipv6Addr;

/// The two parts of a `host:port` address, neither of which has been checked.
///
/// ```
/// # use paddock_platform::HostPort;
/// let address = HostPort::split("[::1]:2181");
/// assert_eq!(address.host, "[::1]");
/// assert_eq!(address.port_number(), Some(2181));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostPort<'a> {
    /// The host as it was written, so an IPv6 address keeps its brackets.
    pub host: &'a str,
    /// The port as it was written, or `None` if the address is a bare host.
    pub port: Option<&'a str>,
}

impl<'a> HostPort<'a> {
    /// Splits an address at its last colon, unless that colon is part of a bare `[IPv6]` host.
    pub fn split(address: &'a str) -> Self {
        match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => Self { host, port: Some(port) },
            _ => Self { host: address, port: None },
        }
    }

    /// Writes `host:port`, with brackets around an IPv6 host that lacks them.
    pub fn join(host: &str, port: u16) -> String {
        if host.parse::<Ipv6Addr>().is_ok() {
            format!("[{host}]:{port}")
        } else {
            format!("{host}:{port}")
        }
    }

    /// The port as a number, or `None` if the port is missing or is not from 0 to 65,535.
    pub fn port_number(&self) -> Option<u16> {
        self.port?.parse().ok()
    }
}

/// The host in `host:port`, or in a bare host, without any brackets.
pub fn host_of(address: &str) -> &str {
    HostPort::split(address).host.trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use super::{HostPort, host_of};

    #[test]
    fn an_address_splits_at_the_last_colon_outside_brackets() {
        for (address, host, port) in [
            ("db.example:2181", "db.example", Some("2181")),
            ("db.example", "db.example", None),
            ("[::1]:2181", "[::1]", Some("2181")),
            ("[::1]", "[::1]", None),
            ("::1:2181", "::1", Some("2181")),
            ("db:", "db", Some("")),
            (":http", "", Some("http")),
            ("", "", None),
        ] {
            assert_eq!(HostPort::split(address), HostPort { host, port });
        }
    }

    #[test]
    fn a_port_number_fits_16_bits() {
        assert_eq!(HostPort::split("db:0").port_number(), Some(0));
        assert_eq!(HostPort::split("db:65535").port_number(), Some(65_535));
        for address in ["db", "db:", "db:65536", "db:-1", "db:http", "[::1]"] {
            assert_eq!(HostPort::split(address).port_number(), None, "{address}");
        }
    }

    #[test]
    fn a_joined_ipv6_host_has_one_pair_of_brackets() {
        assert_eq!(HostPort::join("::1", 2181), "[::1]:2181");
        assert_eq!(HostPort::join("[::1]", 2181), "[::1]:2181");
        assert_eq!(HostPort::join("10.0.0.1", 2181), "10.0.0.1:2181");
    }

    #[test]
    fn the_host_alone_has_no_port_and_no_brackets() {
        assert_eq!(host_of("db:2181"), "db");
        assert_eq!(host_of("[::1]:2181"), "::1");
        assert_eq!(host_of("[::1]"), "::1");
    }
}
