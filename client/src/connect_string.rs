//! ZooKeeper's connect strings: `host:port,host:port/chroot`.

use std::net::Ipv6Addr;

use paddock_platform::HostPort;
use paddock_proto::path;

use crate::Error;

const DEFAULT_PORT: u16 = 2181;

/// A connect string that has been checked.
pub struct ConnectString {
    /// The servers, each as `host:port`. Names stay as text, so that every attempt to connect
    /// resolves them again.
    pub hosts: Vec<String>,
    /// The path that the client treats as its root, or an empty string if there is none.
    pub chroot: String,
}

impl ConnectString {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let bad = |problem: String| Error::BadConnectString { text: text.into(), problem };
        if text.contains("://") {
            return Err(bad("it takes no scheme".into()));
        }
        let (hosts, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
        let chroot = if chroot.trim_end() == "/" { "" } else { chroot.trim_end() };
        if !chroot.is_empty() {
            path::validate(chroot)
                .map_err(|cause| bad(format!("the chroot is no path, as {cause}")))?;
        }
        let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
        let hosts = hosts.map(parse_server).collect::<Result<Vec<_>, _>>().map_err(bad)?;
        if hosts.is_empty() {
            return Err(bad("it names no server".into()));
        }
        Ok(Self { hosts, chroot: chroot.into() })
    }
}

/// Checks one server's address, and adds the default port if the address has none.
fn parse_server(text: &str) -> Result<String, String> {
    let address = HostPort::split(text);
    let port = match (address.port, address.port_number()) {
        (None, _) => DEFAULT_PORT,
        (Some(port), None | Some(0)) => return Err(format!("{port:?} is not a port number")),
        (Some(_), Some(number)) => number,
    };
    let host = address.host;
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(literal) => literal.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c)),
    };
    if !is_host {
        return Err(format!("{host:?} is not a host name, an IPv4 address or an [IPv6] address"));
    }
    Ok(HostPort::join(host, port))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::ConnectString;

    #[test]
    fn a_server_without_a_port_gets_the_default_one() {
        let parsed = ConnectString::parse("a, b:1,[::1],[::1]:2/app").unwrap();
        assert_eq!(parsed.hosts, ["a:2181", "b:1", "[::1]:2181", "[::1]:2"]);
        assert_eq!(parsed.chroot, "/app");
    }

    #[test]
    fn a_bad_port_or_host_is_named_in_the_error() {
        for (text, problem) in [
            ("a:0", r#""0" is not a port number"#),
            ("a:65536", r#""65536" is not a port number"#),
            ("a:", r#""" is not a port number"#),
            (":2181", r#""" is not a host name"#),
            ("::1:2181", r#""::1" is not a host name"#),
        ] {
            let error = ConnectString::parse(text).err().expect(text).to_string();
            assert!(error.contains(problem), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000,
            rng_seed: RngSeed::Fixed(2181),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_is_refused_or_reads_the_same_when_written_out(text in r"(\[::1\]|[a1é:,/ .\[\]]){0,10}") {
            if let Ok(ConnectString { hosts, chroot }) = ConnectString::parse(&text) {
                let again = ConnectString::parse(&(hosts.join(",") + &chroot)).unwrap();
                prop_assert_eq!((again.hosts, again.chroot), (hosts, chroot));
            }
        }
    }
}
