//! The table of the keys that Paddock knows in a `zoo.cfg`.

/// Begins the key of a `server.N` line. Those keys have a number in them, so [`Key`] lacks them.
pub const SERVER_PREFIX: &str = "server.";

/// A key of a `zoo.cfg`. Keys are printed in this order, and `docs/server.md` says what each means.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(const_into_str)]
pub enum Key {
    #[strum(to_string = "clientPort")]
    ClientPort,
    #[strum(to_string = "clientPortAddress")]
    ClientPortAddress,
    #[strum(to_string = "secureClientPort")]
    SecureClientPort,
    #[strum(to_string = "secureClientPortAddress")]
    SecureClientPortAddress,
    #[strum(to_string = "httpPort")]
    HttpPort,
    #[strum(to_string = "httpPortAddress")]
    HttpPortAddress,
    #[strum(to_string = "httpHosts")]
    HttpHosts,
    #[strum(to_string = "dataDir")]
    DataDir,
    #[strum(to_string = "dataLogDir")]
    DataLogDir,
    #[strum(to_string = "tickTime")]
    TickTime,
    #[strum(to_string = "minSessionTimeout")]
    MinSessionTimeout,
    #[strum(to_string = "maxSessionTimeout")]
    MaxSessionTimeout,
    #[strum(to_string = "maxCnxns")]
    MaxConnections,
    #[strum(to_string = "maxClientCnxns")]
    MaxConnectionsPerAddress,
    #[strum(to_string = "maxTreeBytes")]
    MaxTreeBytes,
    #[strum(to_string = "maxWatches")]
    MaxWatches,
    #[strum(to_string = "maxWatchesPerConnection")]
    MaxWatchesPerConnection,
    #[strum(to_string = "maxBufferedBytes")]
    MaxBufferedBytes,
    #[strum(to_string = "workerThreads")]
    WorkerThreads,
    #[strum(to_string = "4lw.commands.whitelist")]
    FourLetterWords,
    #[strum(to_string = "enforce.auth.enabled")]
    EnforceAuth,
    #[strum(to_string = "enforce.auth.schemes")]
    EnforceAuthSchemes,
    #[strum(to_string = "sslQuorum")]
    PeerTls,
    #[strum(to_string = "allowUnauthenticatedPeers")]
    AllowUnauthenticatedPeers,
    #[strum(to_string = "quorumListenOnAllIPs")]
    ListenOnAllIps,
    #[strum(to_string = "serverId")]
    ServerId,
    #[strum(to_string = "ssl.clientAuth")]
    ClientAuth,
    #[strum(to_string = "X509AuthenticationProvider.superUser")]
    SuperSubject,
    #[strum(to_string = "DigestAuthenticationProvider.superDigest")]
    SuperDigest,
    #[strum(to_string = "adminTokenFile")]
    AdminTokenFile,
    #[strum(to_string = "ssl.keyStore.location")]
    ClientKeyStore,
    #[strum(to_string = "ssl.keyStore.type")]
    ClientKeyStoreType,
    #[strum(to_string = "ssl.keyFile")]
    ClientKeyFile,
    #[strum(to_string = "ssl.trustStore.location")]
    ClientTrustStore,
    #[strum(to_string = "ssl.trustStore.type")]
    ClientTrustStoreType,
    #[strum(to_string = "ssl.quorum.keyStore.location")]
    PeerKeyStore,
    #[strum(to_string = "ssl.quorum.keyStore.type")]
    PeerKeyStoreType,
    #[strum(to_string = "ssl.quorum.keyFile")]
    PeerKeyFile,
    #[strum(to_string = "ssl.quorum.trustStore.location")]
    PeerTrustStore,
    #[strum(to_string = "ssl.quorum.trustStore.type")]
    PeerTrustStoreType,
    #[strum(to_string = "dynamicConfigFile")]
    DynamicConfigFile,
    #[strum(to_string = "peerType")]
    PeerType,
}
