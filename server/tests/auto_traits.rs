//! Users move servers and their futures between threads. The test is that this file compiles.

#![expect(dead_code, reason = "these functions only have to compile")]

use std::fmt::Debug;

use paddock_server::*;

fn types_can_be_shared_and_printed() {
    fn shared<T: Debug + Send + Sync + Unpin>() {}

    shared::<(Config, Server, LocalCluster, LocalClusterBuilder, ClientLink)>();
    shared::<(NewCluster, Survivor, Restored, ServerError, ConfigError, StorageError)>();
}

/// Takes what `tokio::spawn` would take, apart from the lifetime.
fn send(_: impl Future + Send) {}

fn a_servers_calls_can_be_spawned(config: &Config, server: Server, order: Order) {
    send(Server::start(config.clone()));
    send(Server::check(config));
    send(server.ready());
    send(server.client());
    send(server.failed());
    send(server.members());
    send(server.manage(order));
    send(server.snapshot());
    send(server.shutdown());
}

fn a_clusters_calls_can_be_spawned(mut cluster: LocalCluster, session: SessionId) {
    send(LocalCluster::start(3));
    send(LocalCluster::in_memory(3));
    send(cluster.client());
    send(cluster.leader());
    send(cluster.link());
    send(cluster.failed());
    send(cluster.expire_session(session));
    send(cluster.kill(1));
    send(cluster.restart(1));
    send(cluster.shutdown());
}
