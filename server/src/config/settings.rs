//! A configuration as the lines of a `zoo.cfg`.

use std::time::Duration;

use super::{Config, server_line};

impl Config {
    /// The effective settings, under `zoo.cfg`'s keys. Secrets, and the files of TLS, are left out.
    pub fn settings(&self) -> Vec<(String, String)> {
        let own = Some(&self.client_address);
        let (plain, secure) = match self.client_tls {
            Some(_) => (self.plain_client_address.as_ref(), own),
            None => (own, None),
        };
        let ports = [
            ("clientPort", plain),
            ("secureClientPort", secure),
            ("httpPort", self.http_address.as_ref()),
        ];
        let ports =
            ports.into_iter().filter_map(|(key, address)| Some((key, address?.rsplit_once(':')?)));
        let ports = ports.flat_map(|(key, (host, port))| {
            [(key.into(), port.into()), (format!("{key}Address"), host.into())]
        });

        let millis = |time: &Duration| time.as_millis().to_string();
        let rest = [
            ("dataDir", self.data_dir.display().to_string()),
            ("dataLogDir", self.log_dir().display().to_string()),
            ("tickTime", millis(&self.tick)),
            ("minSessionTimeout", millis(self.session_timeouts.start())),
            ("maxSessionTimeout", millis(self.session_timeouts.end())),
            ("maxCnxns", self.max_connections.to_string()),
            ("maxClientCnxns", self.connections_per_address.unwrap_or(0).to_string()),
            ("maxTreeBytes", self.max_tree_bytes.to_string()),
            ("maxWatches", self.max_watches.to_string()),
            ("maxWatchesPerConnection", self.max_watches_per_connection.to_string()),
            ("maxBufferedBytes", self.max_buffered_bytes.to_string()),
            ("4lw.commands.whitelist", Vec::from_iter(self.words.clone()).join(",")),
            ("enforce.auth.enabled", self.requires_certificate.to_string()),
            ("sslQuorum", self.peer_tls.is_some().to_string()),
            ("allowUnauthenticatedPeers", self.allows_unauthenticated_peers.to_string()),
            ("quorumListenOnAllIPs", self.hears_peers_everywhere.to_string()),
            ("serverId", self.id.to_string()),
        ];
        let client_auth = self
            .client_tls
            .iter()
            .map(|(_, client_auth)| ("ssl.clientAuth", client_auth.to_string()));
        let rest = rest.into_iter().chain(client_auth).map(|(key, value)| (key.into(), value));
        let servers = self.members.iter().map(|(id, address)| {
            (format!("server.{id}"), server_line(address, self.observers.contains(id)))
        });
        ports.chain(rest).chain(servers).collect()
    }
}
