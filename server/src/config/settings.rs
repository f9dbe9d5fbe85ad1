//! A configuration as the lines of a `zoo.cfg`.

use super::{Config, server_line};

impl Config {
    /// The effective settings, under `zoo.cfg`'s keys. Secrets are left out.
    pub fn settings(&self) -> Vec<(String, String)> {
        let (host, port) = self.client_address.rsplit_once(':').unwrap_or_default();
        let millis = |time: &std::time::Duration| time.as_millis().to_string();
        let plain = [
            ("clientPort", port.into()),
            ("clientPortAddress", host.into()),
            ("dataDir", self.data_dir.display().to_string()),
            ("dataLogDir", self.log_dir().display().to_string()),
            ("tickTime", millis(&self.tick)),
            ("maxClientCnxns", self.connections_per_address.unwrap_or(0).to_string()),
            ("minSessionTimeout", millis(self.session_timeouts.start())),
            ("maxSessionTimeout", millis(self.session_timeouts.end())),
            ("4lw.commands.whitelist", Vec::from_iter(self.words.clone()).join(",")),
            ("quorumListenOnAllIPs", self.hears_peers_everywhere.to_string()),
            ("serverId", self.id.to_string()),
        ];
        let servers = self.members.iter().map(|(id, address)| {
            (format!("server.{id}"), server_line(address, self.observers.contains(id)))
        });
        plain.into_iter().map(|(key, value)| (key.into(), value)).chain(servers).collect()
    }
}
