//! The words that sum a member up: `envi`, `srvr`, `stat`, `mntr` and `conf`.

use std::env::consts::{ARCH, OS};
use std::time::Duration;

use crate::raft::Membership;
use crate::service::{LatencyMs, Monitor};
use crate::state::{CONFIG_NODE, Tree};
use crate::{Config, Role, Status};

/// Tools read the protocol's version from the front of this, and need a date after it. The build
/// has no date, so that it can be reproduced.
const VERSION: &str =
    concat!("3.9.5-paddock-", env!("CARGO_PKG_VERSION"), ", built on 01/01/1970 00:00 UTC");

/// Lines of `mntr`: a key without its `zk_`, and a value.
pub type Figures = Vec<(&'static str, String)>;

pub fn environment() -> String {
    let host = paddock_platform::host_name();
    format!(
        "Environment:\nzookeeper.version={VERSION}\nhost.name={host}\nos.name={OS}\nos.arch={ARCH}\n"
    )
}

/// The answer to `srvr`, or to `stat` if it is given the list of `clients`.
pub fn server(role: Role, status: &Status, monitor: &Monitor, clients: &str) -> String {
    let Status { connections, outstanding, zxid, .. } = status;
    let LatencyMs { least, mean, most } = monitor.traffic().latency_ms();
    format!(
        "Zookeeper version: {VERSION}\n\
         {clients}\
         Latency min/avg/max: {least}/{mean:.2}/{most}\n\
         Received: {received}\n\
         Sent: {sent}\n\
         Connections: {connections}\n\
         Outstanding: {outstanding}\n\
         Zxid: {zxid}\n\
         Mode: {role}\n\
         Node count: {znodes}\n",
        received = packets_received(status),
        sent = packets_sent(status),
        znodes = znode_count(status),
    )
}

/// The part of `mntr` that every member has.
pub fn member_figures(role: Role, status: &Status, monitor: &Monitor, uptime: Duration) -> Figures {
    let LatencyMs { least, mean, most } = monitor.traffic().latency_ms();
    let (open_files, file_limit) = paddock_platform::file_descriptors();
    vec![
        ("version", VERSION.into()),
        ("server_state", role.to_string()),
        ("avg_latency", format!("{mean:.2}")),
        ("max_latency", most.to_string()),
        ("min_latency", least.to_string()),
        ("packets_received", packets_received(status).to_string()),
        ("packets_sent", packets_sent(status).to_string()),
        ("num_alive_connections", status.connections.to_string()),
        ("outstanding_requests", status.outstanding.to_string()),
        ("znode_count", znode_count(status).to_string()),
        ("watch_count", status.watches.to_string()),
        ("ephemerals_count", status.ephemerals.to_string()),
        ("approximate_data_size", status.tree_bytes.to_string()),
        ("open_file_descriptor_count", open_files.to_string()),
        ("max_file_descriptor_count", file_limit.to_string()),
        ("uptime", uptime.as_millis().to_string()),
        ("global_sessions", status.sessions.to_string()),
    ]
}

/// The part of `mntr` that depends on a member's role in a cluster.
pub fn cluster_figures(role: Role, membership: &Membership, monitor: &Monitor) -> Figures {
    let activity = match role {
        Role::Standalone => return Figures::new(),
        Role::Leader => "leading",
        Role::Follower => "following",
        Role::Observer => "observing",
    };
    let voters = membership.voters();
    let mut figures = vec![
        ("peer_state", format!("{activity} - broadcast")),
        ("quorum_size", voters.len().to_string()),
    ];
    if role == Role::Leader {
        let others = membership.ids().filter(|id| id.server != membership.own_id.server);
        let in_touch: Vec<_> = others.filter(|id| membership.is_in_touch(*id)).collect();
        let caught_up = || in_touch.iter().filter(|id| membership.has_caught_up(**id));
        let followers = caught_up().filter(|id| voters.contains(id)).count();
        let observers = caught_up().count() - followers;
        figures.extend([
            // To ZooKeeper every member but the leader is a learner, whether or not it votes.
            ("learners", in_touch.len().to_string()),
            ("synced_followers", followers.to_string()),
            ("synced_observers", observers.to_string()),
            ("pending_syncs", monitor.waiting_syncs().to_string()),
        ]);
    }
    figures
}

/// The start of `conf`. It leaves out the configured members, since the membership may have
/// changed.
pub fn settings(config: &Config) -> String {
    let settings = config.settings().into_iter().filter(|(key, _)| !key.starts_with("server."));
    settings.map(|(key, value)| format!("{key}={value}\n")).collect()
}

/// The end of `conf`. A single server has none.
pub fn membership(role: Role, tree: &Tree) -> String {
    let members = tree.find(CONFIG_NODE).and_then(|id| tree[id].data()).unwrap_or_default();
    if members.is_empty() {
        return String::new();
    }
    let peer_type = u8::from(role == Role::Observer);
    format!("peerType={peer_type}\nmembership: \n{}", String::from_utf8_lossy(members))
}

fn packets_received(status: &Status) -> u64 {
    status.replies + status.outstanding as u64
}

fn packets_sent(status: &Status) -> u64 {
    status.replies + status.events
}

/// ZooKeeper counts the root twice.
fn znode_count(status: &Status) -> usize {
    status.nodes + 1
}
